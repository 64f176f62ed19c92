//! Decoding whose errors are safe to log.

use anyhow::anyhow;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Decodes JSON. An error names the path and what belongs there, but never the value, which may be
/// a Secret's.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    // Tracking the path allocates for every key, so only a failure pays for it.
    serde_json::from_slice(json).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        explain(traced.err().as_ref().map(|traced| traced.path()), &error)
    })
}

fn explain(path: Option<&serde_path_to_error::Path>, error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(text.as_str(), |(text, _)| text);
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    // Only wordings known to hold no value pass: a type's own message may quote anything.
    let problem = if !error.is_data() || starts_with_any(&["missing field", "unknown field", "duplicate field"]) {
        text
    } else if starts_with_any(&["invalid type", "invalid value", "invalid length", "unknown variant"])
        && let Some(comma) = text.rfind(", expected ")
    {
        &text[comma + 2..]
    } else {
        "the value is not valid"
    };
    match path.filter(|path| path.iter().next().is_some()) {
        Some(path) => anyhow!("{path}: {problem}"),
        None => anyhow!("{problem}"),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde::Deserialize;

    use super::*;

    fn error<T: DeserializeOwned + std::fmt::Debug>(json: &str) -> String {
        format!("{:#}", decode::<T>(json.as_bytes()).unwrap_err())
    }

    #[test]
    fn an_error_names_the_path_and_never_the_value() {
        #[derive(Debug, Deserialize)]
        enum Mode {
            Fast,
        }
        assert_eq!(error::<Secret>(r#"{"immutable": "a, expected hunter2"}"#), "immutable: expected a boolean");
        assert_eq!(error::<Secret>(r#"{"data": {"key": "hunter2!"}}"#), "data.key: the value is not valid");
        assert_eq!(
            error::<Secret>(r#"{"metadata": {"creationTimestamp": "hunter2"}}"#),
            "metadata.creationTimestamp: the value is not valid"
        );
        assert_eq!(error::<Vec<Mode>>(r#"["Fast", "hunter2"]"#), "[1]: expected `Fast`");
        assert_eq!(error::<u8>("31337"), "expected u8");
    }

    #[test]
    fn a_missing_field_is_named() {
        #[derive(Debug, Deserialize)]
        struct Spec {
            #[serde(rename = "size")]
            _size: u8,
        }
        assert_eq!(error::<Vec<Spec>>("[{}]"), "[0]: missing field `size`");
    }
}
