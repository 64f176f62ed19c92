//! Errors that a test makes a cluster answer with.

use crate::{ApiError, Key, Verb};

/// An error for some requests. By default, the next one that matches gets a 500 and has no effect.
#[derive(Clone, Debug)]
#[must_use = "give it to `inject`"]
pub struct Fault {
    verb: Verb,
    resource: String,
    key: Option<Key>,
    times: usize,
    pub(super) error: ApiError,
    pub(super) lands: bool,
}

impl Fault {
    /// Strikes a verb on a resource as RBAC spells it: `widgets` or `widgets/status`.
    pub fn new(verb: Verb, resource: impl Into<String>) -> Self {
        let error = ApiError::new(500, "InternalError", "a fault that the test injected");
        Self { verb, resource: resource.into(), key: None, times: 1, error, lands: false }
    }

    /// Strikes only requests about this object.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Strikes this many requests. `usize::MAX` is all of them.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Answers with this status, such as 409 and `Conflict`.
    pub fn status(mut self, code: u16, reason: &str) -> Self {
        (self.error.code, self.error.reason) = (code, reason.into());
        self
    }

    /// Answers with this message.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.error.message = message.into();
        self
    }

    /// Lets the write take effect all the same, as when its reply is lost.
    pub fn after_landing(self) -> Self {
        Self { lands: true, ..self }
    }

    /// Whether it strikes this request, which then counts against its times.
    pub(super) fn claim(&mut self, verb: Verb, resource: &str, key: &Key) -> bool {
        let strikes = self.times > 0
            && [Verb::Any, verb].contains(&self.verb)
            && self.resource == resource
            && self.key.as_ref().is_none_or(|only| only == key);
        self.times -= usize::from(strikes);
        strikes
    }
}
