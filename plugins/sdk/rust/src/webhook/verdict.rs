//! What a webhook decides.

use serde::{Deserialize, Serialize};

use crate::{Result, json::Outline};

/// Whether a request may go on, and what its client is told. It is not an error, so that `?` never denies a request.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[must_use]
pub struct Verdict {
    allowed: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    causes: Vec<FieldError>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl Verdict {
    /// Allows the request, unless a field is then [rejected](Self::reject).
    pub fn allow() -> Self {
        Self { allowed: true, message: String::new(), causes: Vec::new(), warnings: Vec::new() }
    }

    /// Denies the request, with 403 `Forbidden`.
    pub fn deny(message: impl Into<String>) -> Self {
        Self { allowed: false, message: message.into(), ..Self::allow() }
    }

    /// Denies the request, with 422 `Invalid`. The client is told of every rejected field.
    pub fn reject(&mut self, error: FieldError) {
        self.allowed = false;
        self.causes.push(error);
    }

    /// Warns the client, whether or not the request is allowed.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Whether the request may go on.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// What `admit` returns, with the object if a defaulter changed it.
    pub(super) fn to_json(&self, object: Option<&Outline>) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Admission<'a> {
            #[serde(flatten)]
            verdict: &'a Verdict,
            #[serde(skip_serializing_if = "Option::is_none")]
            object: Option<&'a Outline<'a>>,
        }
        Ok(serde_json::to_vec(&Admission { verdict: self, object })?)
    }
}

/// What is wrong with one field.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "pass it to `Verdict::reject`"]
pub struct FieldError {
    /// One of Kubernetes' reasons, such as `FieldValueRequired`.
    pub reason: String,
    /// The field's path, such as `spec.ports[0].name`.
    pub field: String,
    /// What is wrong, for people.
    pub message: String,
}

impl FieldError {
    /// An error with any of Kubernetes' reasons, such as `FieldValueTooLong`.
    pub fn new(reason: impl Into<String>, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), field: field.into(), message: message.into() }
    }

    /// The value is malformed or out of range.
    pub fn invalid(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("FieldValueInvalid", field, message)
    }

    /// The field is absent or empty.
    pub fn required(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("FieldValueRequired", field, message)
    }

    /// The value is well formed, but may not be set or changed now.
    pub fn forbidden(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("FieldValueForbidden", field, message)
    }

    /// The value names something that does not exist.
    pub fn not_found(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("FieldValueNotFound", field, message)
    }

    /// The value must be unique, and is not.
    pub fn duplicate(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("FieldValueDuplicate", field, message)
    }

    /// The value is none of those that the field takes.
    pub fn not_supported(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("FieldValueNotSupported", field, message)
    }
}
