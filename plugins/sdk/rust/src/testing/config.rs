//! The part of the host's check of a config that serde does not repeat.

use serde_json::Value;

use crate::{Result, bail};

/// Fails on the first key that a closed object of the schema lacks.
pub(super) fn refuse_unknown_keys(schema: &Value, value: &Value, path: &str) -> Result<()> {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        refuse_unknown_keys(&schema["items"], item, &format!("{path}/{index}"))?;
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]) {
            Value::Bool(false) => bail!("the config has the unknown key {path}/{key}"),
            schema => refuse_unknown_keys(schema, field, &format!("{path}/{key}"))?,
        }
    }
    Ok(())
}
