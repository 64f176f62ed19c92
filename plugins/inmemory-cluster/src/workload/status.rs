//! Refusals, as the Kubernetes API words them.

use std::fmt::{self, Display};

use serde_json::{Value, json};

use super::Address;

#[derive(Debug)]
pub struct Status {
    pub code: u16,
    reason: &'static str,
    message: String,
    details: Value,
}

impl Status {
    pub fn new(code: u16, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: format!("{message:#}"), details: json!({}) }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn method_not_allowed(method: impl Display) -> Self {
        Self::new(405, "MethodNotAllowed", format_args!("an in-memory cluster does not take {method} on this path"))
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", message)
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::new(415, "UnsupportedMediaType", message)
    }

    pub fn not_found(address: Address) -> Self {
        Self::new(404, "NotFound", format_args!("{address} not found")).about(address)
    }

    pub fn already_exists(address: Address) -> Self {
        Self::new(409, "AlreadyExists", format_args!("{address} already exists")).about(address)
    }

    pub fn conflict(address: Address, cause: impl Display) -> Self {
        Self::new(409, "Conflict", format_args!("Operation cannot be fulfilled on {address}: {cause}")).about(address)
    }

    /// kubectl shows only the details of this one.
    pub fn invalid(Address { resource, name, .. }: Address, field: &str, problem: impl Display) -> Self {
        let cause = json!({"reason": "FieldValueInvalid", "field": field, "message": problem.to_string()});
        Self {
            details: json!({"group": resource.group(), "kind": resource.kind, "name": name, "causes": [cause]}),
            ..Self::new(422, "Invalid", format_args!("{} {name:?} is invalid: {field}: {problem}", resource.kind))
        }
    }

    fn about(self, Address { resource, name, .. }: Address) -> Self {
        Self { details: json!({"group": resource.group(), "kind": resource.plural, "name": name}), ..self }
    }

    pub fn to_json(&self) -> Value {
        let Self { code, reason, message, details } = self;
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message, "details": details,
        })
    }
}

/// For what the server itself stored. A client's JSON is a bad request instead.
impl From<serde_json::Error> for Status {
    fn from(error: serde_json::Error) -> Self {
        Self::new(500, "InternalError", format_args!("the resource group is damaged: {error}"))
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Status {}
