//! The JSON Schema of a plugin's config, against which the host checks it.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use serde_json::Value;

/// The config of a plugin that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

pub(crate) fn schema<C: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<C>().to_value();
    refuse_unknown_keys(&mut schema);
    schema
}

/// Closes every struct, so that a misspelt key is an error even without `deny_unknown_fields`.
fn refuse_unknown_keys(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    // A flattened enum lists more keys in these, which `additionalProperties` would not see.
    let lists_every_key = !["allOf", "anyOf", "oneOf", "$ref"].iter().any(|keyword| schema.contains_key(*keyword));
    if lists_every_key && schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(schemas)) => schemas.values_mut().for_each(refuse_unknown_keys),
            ("items" | "additionalProperties", schema) => refuse_unknown_keys(schema),
            _ => {}
        }
    }
}

#[cfg(test)]
#[expect(dead_code, reason = "only the types' schemas are used")]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(JsonSchema)]
    struct Endpoint {
        port: u16,
    }

    #[test]
    fn structs_are_closed_at_any_depth_and_maps_stay_open() {
        #[derive(JsonSchema)]
        struct Config {
            one: Option<Endpoint>,
            many: Vec<Endpoint>,
            named: BTreeMap<String, Endpoint>,
        }
        let schema = schema::<Config>();
        for path in ["", "/properties/one", "/properties/many/items", "/properties/named/additionalProperties"] {
            assert_eq!(schema.pointer(path).unwrap()["additionalProperties"], false, "{path}");
        }
    }

    #[test]
    fn a_flattened_enum_keeps_its_keys() {
        #[derive(JsonSchema)]
        enum Source {
            Url(String),
            Local(Endpoint),
        }
        #[derive(JsonSchema)]
        struct Config {
            name: String,
            #[serde(flatten)]
            source: Source,
        }
        assert_eq!(schema::<Config>().get("additionalProperties"), None);
    }
}
