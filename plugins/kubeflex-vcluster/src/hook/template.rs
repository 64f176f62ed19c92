//! The language of hooks: Go's `text/template`, cut down to references such as `{{.Name}}`.
//!
//! Each string and key of the object is rendered by itself, once. So a value is only ever text: it
//! can neither add a field nor refer to another variable. A template may be a Secret's, so errors say
//! where a problem is and quote nothing but a variable's name.

use std::collections::BTreeMap;

use kubegraft_sdk::prelude::*;
use serde_json::{Map, Value};

/// The API server takes no larger object. Without a limit, many references to a long value would
/// exhaust the sandbox's memory.
const MAX_SUBSTITUTED_BYTES: usize = 3 << 20;

/// What references stand for, by name.
pub type Variables = BTreeMap<String, String>;

/// Replaces the references in every string and key.
pub fn render(template: &Value, variables: &Variables) -> Result<Value> {
    Renderer { variables, substituted_bytes: 0, path: Vec::new() }.value(template)
}

struct Renderer<'a> {
    variables: &'a Variables,
    substituted_bytes: usize,
    /// The steps from the object's root to the value at hand, such as `.spec` and `[0]`.
    path: Vec<String>,
}

impl Renderer<'_> {
    fn value(&mut self, template: &Value) -> Result<Value> {
        match template {
            Value::String(text) => self.text(text).map(Value::String),
            Value::Array(items) => {
                let item = |(index, item)| self.within(format!("[{index}]"), |this| this.value(item));
                items.iter().enumerate().map(item).collect()
            }
            Value::Object(fields) => self.fields(fields).map(Value::Object),
            other => Ok(other.clone()),
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>) -> Result<Map<String, Value>> {
        let mut rendered = Map::new();
        for (key, value) in fields {
            self.within(format!(".{key}"), |this| {
                let is_new = rendered.insert(this.text(key)?, this.value(value)?).is_none();
                ensure!(is_new, "{}: another key renders to the same text; rename one", this.path.concat());
                Ok(())
            })?;
        }
        Ok(rendered)
    }

    fn within<T>(&mut self, step: String, render: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.path.push(step);
        let rendered = render(self);
        self.path.pop();
        rendered
    }

    fn text(&mut self, template: &str) -> Result<String> {
        self.substitute(template).with_context(|| self.path.concat())
    }

    fn substitute(&mut self, template: &str) -> Result<String> {
        let (mut rendered, mut rest) = (String::new(), template);
        while let Some((literal, opened)) = rest.split_once("{{") {
            let Some((name, after)) = split_reference(opened) else {
                let offset = template.len() - opened.len() - "{{".len();
                bail!("the action at byte {offset} is not supported; write only references such as {{{{.Namespace}}}}");
            };
            let value = self.variables.get(name).with_context(|| {
                format!("the variable {name} is not defined; add it to the ControlPlane's spec.postCreateHookVars")
            })?;
            self.substituted_bytes += value.len();
            ensure!(
                self.substituted_bytes <= MAX_SUBSTITUTED_BYTES,
                "the object grows past 3 MiB; use shorter variables, or fewer references to them"
            );
            rendered.extend([literal, value]);
            rest = after;
        }
        Ok(rendered + rest)
    }
}

/// Splits what follows a `{{` into the name that it refers to, and what follows the `}}`.
fn split_reference(opened: &str) -> Option<(&str, &str)> {
    let (action, after) = opened.split_once("}}")?;
    let name = action.trim_matches([' ', '\t', '\r', '\n']).strip_prefix('.')?;
    let is_identifier = name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|character| character.is_alphanumeric() || character == '_');
    is_identifier.then_some((name, after))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn with(a: &str, template: Value) -> Result<Value> {
        render(&template, &Variables::from([("A".into(), a.into()), ("b_2".into(), "two".into())]))
    }

    fn error(template: Value) -> String {
        format!("{:#}", with("one", template).unwrap_err())
    }

    #[test]
    fn references_are_replaced_in_strings_and_keys_at_any_depth() {
        let template = json!({"{{.A}}": [{"k": "{{.A}}-{{ .b_2\t}}{{\n.A}}}"}, 9007199254740993_u64, null, "}} {"]});
        let expected = json!({"one": [{"k": "one-twoone}"}, 9007199254740993_u64, null, "}} {"]});
        assert_eq!(with("one", template).unwrap(), expected);
    }

    #[test]
    fn any_other_action_is_an_error_that_says_where() {
        let actions = ["{{", "{{.A", "{{.A}", "{{}}", "{{.}}", "{{A}}", "{{. A}}", "{{.A.B}}", "{{.2}}", "{{{.A}}}"];
        let of_go = ["{{.A | upper}}", "{{if .A}}x{{end}}", "{{- .A}}", "{{/* c */}}", "{{\"x\"}}", "{{$.A}}"];
        for action in actions.into_iter().chain(of_go) {
            assert_eq!(
                error(json!({"spec": {"args": ["", format!("{{{{.A}}}} {action}")]}})),
                ".spec.args[1]: the action at byte 7 is not supported; write only references such as {{.Namespace}}",
                "{action}"
            );
        }
    }

    #[test]
    fn an_unknown_variable_is_named() {
        assert!(error(json!({"data": "{{.a}}"})).starts_with(".data: the variable a is not defined; add it to"));
    }

    #[test]
    fn keys_that_collide_are_an_error() {
        assert!(error(json!({"one": 1, "{{.A}}": 2})).contains("another key renders to the same text"));
    }

    #[test]
    fn growth_is_bounded_over_the_whole_object() {
        let references = |count| with(&"x".repeat(1 << 20), json!(vec!["{{.A}}"; count]));
        assert!(references(3).is_ok());
        assert!(format!("{:#}", references(4).unwrap_err()).starts_with("[3]: the object grows past 3 MiB"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_is_only_ever_text(
            value in r#"(\{\{\.b_2\}\}|\{\{|["\\\n]|\PC){0,8}"#,
            literals in prop::collection::vec("[^{]{0,6}", 1..5),
            spaces in "[ \t]{0,2}",
        ) {
            let (template, text) = (literals.join(&format!("{{{{{spaces}.A{spaces}}}}}")), literals.join(&value));
            prop_assert_eq!(with(&value, json!({&template: [&template]})).unwrap(), json!({&text: [&text]}));
        }

        #[test]
        fn any_text_renders_whole_or_fails_without_being_quoted(text in r"(\{\{|\}\}|\{\{\.A\}\}|[{}. é]|hunter-2){0,10}") {
            match with("one", json!(text)) {
                Ok(rendered) => prop_assert!(!rendered.to_string().contains("{{"), "{rendered}"),
                Err(error) => prop_assert!(!format!("{error:#}").contains("hunter"), "{error:#}"),
            }
        }
    }
}
