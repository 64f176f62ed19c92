//! Label and field selectors.

use serde_json::Value;

use super::Result;
use crate::ApiError;

/// Requirements, all of which must hold.
pub(in crate::testing) struct Selector(Vec<Requirement>);

struct Requirement {
    /// A JSON pointer into the object.
    pointer: String,
    /// None asks only that there be a value.
    values: Option<Vec<String>>,
    is_negated: bool,
    /// A field that is absent counts as empty, and a label does not.
    when_absent: Option<&'static str>,
}

impl Selector {
    pub fn parse(labels: &str, fields: &str) -> Result<Self> {
        let labels = terms(labels).into_iter().map(|term| label_requirement(term).ok_or(term));
        let fields = terms(fields).into_iter().map(|term| field_requirement(term).ok_or(term));
        let requirements = labels.chain(fields).collect::<std::result::Result<_, _>>();
        requirements.map(Self).map_err(|term| ApiError::new(400, "BadRequest", format!("{term:?} is not a selector")))
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { pointer, values, is_negated, when_absent }| {
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
            let found = object.pointer(pointer).map(text).or(when_absent.map(String::from));
            found.is_some_and(|found| values.as_ref().is_none_or(|values| values.contains(&found))) != *is_negated
        })
    }

    /// The one name that it allows, which RBAC compares with a rule's names, or else nothing.
    pub fn only_name(&self) -> &str {
        let by_name =
            self.0.iter().find(|requirement| requirement.pointer == "/metadata/name" && !requirement.is_negated);
        by_name.and_then(|requirement| requirement.values.as_ref()?.first()).map_or("", String::as_str)
    }
}

/// Splits at the commas outside parentheses.
fn terms(selector: &str) -> Vec<&str> {
    if selector.trim().is_empty() {
        return Vec::new();
    }
    let mut depth = 0;
    let terms = selector.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    terms.map(str::trim).collect()
}

/// The sides of `a=b`, `a==b` or `a!=b`, and whether it is the last.
fn comparison(term: &str) -> Option<(&str, &str, bool)> {
    ["!=", "==", "="]
        .into_iter()
        .find_map(|sign| term.split_once(sign).map(|(left, right)| (left, right, sign == "!=")))
}

fn field_requirement(term: &str) -> Option<Requirement> {
    let (field, value, is_negated) = comparison(term)?;
    let pointer = format!("/{}", field.replace('.', "/"));
    Some(Requirement { pointer, values: Some(vec![value.into()]), is_negated, when_absent: Some("") })
}

fn label_requirement(term: &str) -> Option<Requirement> {
    let (key, values, is_negated) = if let Some((key, value, is_negated)) = comparison(term) {
        (key, Some(value), is_negated)
    } else if let Some((start, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (key, operator) = start.trim_end().rsplit_once(' ').filter(|(_, word)| ["in", "notin"].contains(word))?;
        (key, Some(values), operator == "notin")
    } else {
        (term.strip_prefix('!').unwrap_or(term), None, term.starts_with('!'))
    };
    let values: Option<Vec<String>> = values.map(|list| list.split(',').map(|value| value.trim().into()).collect());
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let key = key.trim();
    let is_valid = key.splitn(2, '/').all(|part| !part.is_empty() && is_plain(part))
        && values.iter().flatten().all(|value| is_plain(value));
    let pointer = format!("/metadata/labels/{}", key.replace('/', "~1"));
    is_valid.then_some(Requirement { pointer, values, is_negated, when_absent: None })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_selects_as_in_kubernetes() {
        let pod = json!({"metadata": {"name": "p", "labels": {"a.io/b": "1"}}, "spec": {"hostPID": true}});
        let selects = |labels, fields| Selector::parse(labels, fields).unwrap().matches(&pod);
        for labels in ["", "a.io/b", "!c", "a.io/b == 1, c!=2", "a.io/b in (0, 1),c notin (1)"] {
            assert!(selects(labels, "metadata.name=p,spec.hostPID=true,spec.nodeName="), "{labels}");
        }
        for labels in ["c", "!a.io/b", "a.io/b!=1", "a.io/b notin (1)", "c=", "a.io/b,c in (1)"] {
            assert!(!selects(labels, ""), "{labels}");
        }
        assert!(!selects("", "metadata.name!=p"));
        for malformed in ["a b", "a,", "a in (b", "=b", "a among (b)"] {
            assert!(Selector::parse(malformed, "").is_err(), "{malformed}");
        }
    }
}
