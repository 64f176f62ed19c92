//! Objects of a kind that has no Rust type.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Key, Kind, Object};
use crate::ObjectMeta;

/// An object of any kind.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DynamicObject {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// Every other top-level field, such as `spec` and `status`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl DynamicObject {
    /// An object with nothing but a kind and a name.
    pub fn new(kind: &Kind, key: &Key) -> Self {
        let metadata = key.metadata();
        Self { api_version: kind.api_version().into(), kind: kind.name().into(), metadata, fields: Map::new() }
    }
}

impl Object for DynamicObject {
    fn kind(&self) -> Kind {
        Kind::new(self.api_version.clone(), self.kind.clone())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_survive_a_round_trip() {
        let json = r#"{"apiVersion":"a/v1","kind":"A","metadata":{},"spec":[9007199254740993,-9223372036854775807,0.21291890726713458]}"#;
        let object: DynamicObject = crate::json::decode(json.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&object).unwrap(), json);
    }
}
