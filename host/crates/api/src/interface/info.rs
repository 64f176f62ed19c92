//! What a plugin says of itself before it has a config.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Process, document, is_default, schema_cost};

/// This limits one compiled pattern.
const MAX_PATTERN_BYTES: usize = 256 << 10;

/// What a plugin is.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Info {
    /// The author's name for it.
    pub name: String,
    /// Its version, shown to operators and never compared.
    pub version: String,
    /// What it does, in a sentence.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema that a config must satisfy. Default: any object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_schema: Option<Value>,
    /// The CustomResourceDefinitions that it brings. Each is an object, or a string of YAML that
    /// holds one or more.
    #[serde(default)]
    pub crds: Vec<Value>,
    /// Its arguments, variables and files. Default: it has none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub process: Option<Process>,
}

#[doc(hidden)]
impl Info {
    /// Parses what `info` returned. Every entry of `crds` is then a named CRD object.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let mut info: Self = document::from_json(json)?;
        info.config_schema.as_ref().map_or(Ok(()), schema_cost::check).context("configSchema")?;
        let mut crds = Vec::new();
        for (index, entry) in info.crds.into_iter().enumerate() {
            let documents = match entry {
                Value::String(yaml) => {
                    document::from_crd_yaml(yaml.as_bytes()).with_context(|| format!("crds[{index}]"))?
                }
                object => vec![object],
            };
            for crd in documents {
                ensure!(
                    crd["apiVersion"] == "apiextensions.k8s.io/v1"
                        && crd["kind"] == "CustomResourceDefinition"
                        && crd["metadata"]["name"].is_string(),
                    "crds[{index}] must be a named apiextensions.k8s.io/v1 CustomResourceDefinition"
                );
                crds.push(crd);
            }
        }
        info.crds = crds;
        Ok(info)
    }

    pub fn crd_names(&self) -> impl Iterator<Item = &str> {
        self.crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str())
    }

    pub fn crd_of(&self, group: &str, kind: &str) -> Option<&Value> {
        self.crds.iter().find(|crd| crd["spec"]["group"] == group && crd["spec"]["names"]["kind"] == kind)
    }

    /// The top-level keys that the config schema lists.
    pub fn config_keys(&self) -> Vec<&str> {
        let properties = self.config_schema.as_ref().and_then(|schema| schema["properties"].as_object());
        properties.into_iter().flatten().map(|(key, _)| key.as_str()).collect()
    }

    /// Checks a config against the schema. The error names keys but no value, as one may be secret.
    pub fn check_config(&self, config: &Value) -> Result<()> {
        use jsonschema::error::ValidationErrorKind::AdditionalProperties;

        let Some(schema) = &self.config_schema else { return Ok(()) };
        // Backtracking patterns would let a plugin's schema hold up the host.
        let validator = jsonschema::options()
            .with_pattern_options(jsonschema::PatternOptions::regex().size_limit(MAX_PATTERN_BYTES))
            .build(schema)
            .context("the plugin's config schema is invalid; tell its author")?;
        let mut problems = Vec::new();
        for error in validator.iter_errors(config).take(10) {
            let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
            let place = if path.is_empty() { path } else { format!("{path}: ") };
            if let AdditionalProperties { unexpected } = error.kind() {
                let sibling = error.schema_path().as_str().replace("/additionalProperties", "/properties");
                let known = schema.pointer(&sibling).and_then(Value::as_object);
                let known: Vec<&str> = known.into_iter().flatten().map(|(key, _)| key.as_str()).collect();
                let unknown = |key: &String| format!("{place}unknown key `{key}`{}", document::suggest(key, &known));
                problems.splice(0..0, unexpected.iter().map(unknown));
            } else {
                problems.push(format!("{place}{}", error.masked()));
            }
        }
        ensure!(problems.is_empty(), problems.join("; "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(extra: Value) -> Result<Info> {
        let mut info = json!({"name": "a", "version": "1"});
        info.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        Info::parse(info.to_string().as_bytes())
    }

    #[test]
    fn yaml_crds_become_objects() {
        let crd = |name| {
            format!("apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: {name}}}\n")
        };
        let info = parse(json!({"crds": [format!("{}---\n{}", crd("a.x"), crd("b.x"))]})).unwrap();
        assert_eq!(info.crd_names().collect::<Vec<_>>(), ["a.x", "b.x"]);
    }

    #[test]
    fn nothing_but_a_crd_can_be_brought() {
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "a"}});
        assert!(parse(json!({"crds": [binding]})).unwrap_err().to_string().contains("crds[0] must be"));
    }

    #[test]
    fn a_config_error_names_keys_and_no_value() {
        let properties = json!({"minPort": {"type": "integer"}, "host": {"type": "string"}});
        let info = parse(json!({"configSchema": {"properties": properties, "additionalProperties": false}})).unwrap();
        info.check_config(&json!({"minPort": 1})).unwrap();
        let error = info.check_config(&json!({"minPort": "hunter2", "hots": "hunter2"})).unwrap_err();
        assert_eq!(
            error.to_string(),
            "unknown key `hots`: did you mean `host`?; minPort: value is not of type \"integer\""
        );
    }
}
