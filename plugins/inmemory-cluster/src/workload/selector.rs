//! Label and field selectors.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Resource, Status};

/// Beside `metadata.name` and `metadata.namespace`: a kind, a field, and its value when it is unset.
const FIELDS: [(&str, &str, &str); 9] = [
    ("Event", "involvedObject.kind", ""),
    ("Event", "involvedObject.name", ""),
    ("Event", "involvedObject.namespace", ""),
    ("Event", "involvedObject.uid", ""),
    ("Namespace", "status.phase", ""),
    ("Node", "spec.unschedulable", "false"),
    ("Pod", "spec.nodeName", ""),
    ("Pod", "status.phase", ""),
    ("Secret", "type", ""),
];

#[derive(Deserialize, Serialize)]
pub struct Selector(Vec<Requirement>);

#[derive(Deserialize, Serialize)]
struct Requirement {
    pointer: String,
    /// What an absent value counts as, if anything.
    default: Option<String>,
    /// With none, any value will do.
    values: Vec<String>,
    is_negated: bool,
}

impl Selector {
    pub fn parse(resource: &Resource, labels: &str, fields: &str) -> Result<Self, Status> {
        let label = |term: &str| {
            let advice = "write key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)";
            label(term)
                .ok_or_else(|| Status::bad_request(format_args!("labelSelector: {term:?} is malformed; {advice}")))
        };
        let requirements = terms(labels).map(label).chain(terms(fields).map(|term| field(resource, term)));
        requirements.collect::<Result<_, _>>().map(Self)
    }

    /// Also requires a value of a field of the metadata, if one is given.
    pub fn and_metadata(mut self, field: &str, value: Option<&str>) -> Self {
        self.0.extend(value.map(|value| Requirement {
            pointer: format!("/metadata/{field}"),
            default: None,
            values: vec![value.into()],
            is_negated: false,
        }));
        self
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { pointer, default, values, is_negated }| {
            let found = match object.pointer(pointer) {
                None | Some(Value::Null) => default.clone(),
                Some(Value::String(text)) => Some(text.clone()),
                Some(other) => Some(other.to_string()),
            };
            found.is_some_and(|found| values.is_empty() || values.contains(&found)) != *is_negated
        })
    }
}

/// Splits at the commas outside parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_in_set = false;
    let is_separator = move |c| {
        is_in_set = c == '(' || is_in_set && c != ')';
        c == ',' && !is_in_set
    };
    selector.trim().split_terminator(is_separator).map(str::trim)
}

/// The key, the value, and whether they must differ.
fn comparison(term: &str) -> Option<(&str, &str, bool)> {
    ["!=", "==", "="]
        .into_iter()
        .find_map(|operator| term.split_once(operator).map(|(key, value)| (key.trim(), value.trim(), operator == "!=")))
}

fn label(term: &str) -> Option<Requirement> {
    let (key, values, is_negated) = if let Some((key, value, is_negated)) = comparison(term) {
        (key, vec![value], is_negated)
    } else if let Some((head, set)) = term.split_once('(') {
        let (key, operator) = head.trim().split_once(' ')?;
        let operator = Some(operator.trim()).filter(|operator| matches!(*operator, "in" | "notin"))?;
        (key, set.strip_suffix(')')?.split(',').map(str::trim).collect(), operator == "notin")
    } else {
        term.strip_prefix('!').map_or((term, Vec::new(), false), |key| (key.trim(), Vec::new(), true))
    };
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
    (key.splitn(2, '/').all(|part| !part.is_empty() && is_word(part)) && values.iter().copied().all(is_word)).then(
        || Requirement {
            pointer: format!("/metadata/labels/{}", key.replace('/', "~1")),
            default: None,
            values: values.into_iter().map(String::from).collect(),
            is_negated,
        },
    )
}

fn field(resource: &Resource, term: &str) -> Result<Requirement, Status> {
    let malformed = || Status::bad_request(format_args!("fieldSelector: {term:?} is malformed; write field=value"));
    let (key, value, is_negated) = comparison(term).ok_or_else(malformed)?;
    let default = match FIELDS.iter().find(|(kind, field, _)| (*kind, *field) == (resource.kind, key)) {
        Some((.., default)) => *default,
        None if matches!(key, "metadata.name" | "metadata.namespace") => "",
        None => return Err(Status::bad_request(format_args!("field label not supported: {key}"))),
    };
    let pointer = format!("/{}", key.replace('.', "/"));
    Ok(Requirement { pointer, default: Some(default.into()), values: vec![value.into()], is_negated })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn matches(labels: &str, fields: &str) -> Option<bool> {
        let pod = json!({"metadata": {"name": "p", "labels": {"a.io/b": "1", "empty": ""}}, "spec": {"nodeName": "n"}});
        Selector::parse(Resource::named("pods").unwrap(), labels, fields).ok().map(|selector| selector.matches(&pod))
    }

    #[test]
    fn labels_select_as_in_kubernetes() {
        for selector in ["", "a.io/b", "!x", "a.io/b == 1, empty=", "x!=1", "a.io/b in (2, 1),x notin (1)"] {
            assert_eq!(matches(selector, ""), Some(true), "{selector}");
        }
        for selector in ["x", "!empty", "x=", "a.io/b!=1", "a.io/b notin (1,2)", "empty,x in (1)"] {
            assert_eq!(matches(selector, ""), Some(false), "{selector}");
        }
        for selector in ["=1", "a b", "a in (1", "a on (1)", "a,,b", "a=b=c", "a/b/c"] {
            assert_eq!(matches(selector, ""), None, "{selector}");
        }
    }

    #[test]
    fn an_unset_field_is_empty_and_an_unknown_one_is_refused() {
        assert_eq!(matches("", "spec.nodeName=n,status.phase=,metadata.name!=q"), Some(true));
        assert_eq!(matches("", "spec.nodeName!=n"), Some(false));
        assert_eq!([matches("", "type=a"), matches("", "spec.nodeName")], [None, None]);
    }
}
