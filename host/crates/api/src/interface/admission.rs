//! What a plugin's `admit` returns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::is_default;

/// A webhook's verdict on one request.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Admission {
    /// Whether the request may go on.
    pub allowed: bool,
    /// The whole object as a mutating webhook wants it, of which the host makes a patch. Default: as it came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub object: Option<Box<RawValue>>,
    /// Why it is denied. The client is told this, with 403 `Forbidden`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// What is wrong with the object's fields. With any, a denial is 422 `Invalid`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub causes: Vec<FieldError>,
    /// What the client is warned of, whether or not the request is allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

/// One cause in a Kubernetes Status.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FieldError {
    /// The field's path, such as `spec.ports[0].name`.
    pub field: String,
    /// What is wrong with it.
    pub message: String,
    /// One of Kubernetes' reasons, such as `FieldValueRequired` or `FieldValueForbidden`. Default: `FieldValueInvalid`.
    #[serde(default = "invalid")]
    pub reason: String,
}

fn invalid() -> String {
    "FieldValueInvalid".to_owned()
}

impl Admission {
    pub fn allow() -> Self {
        Self { allowed: true, ..Self::default() }
    }

    /// Why it is denied, on one line.
    pub fn reasons(&self) -> String {
        let causes = self.causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message));
        let message = Some(self.message.clone()).filter(|message| !message.is_empty());
        Vec::from_iter(message.into_iter().chain(causes)).join("; ")
    }
}
