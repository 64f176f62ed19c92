//! Errors are `anyhow`'s. These are the questions that a controller asks of one.

use std::fmt;

use serde_json::Value;

use crate::{Error, Key, Kind, Result, host, sealed::Sealed};

/// A refusal by the API server or the host: a Kubernetes Status.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ApiError {
    /// The HTTP status, or 0 if no server answered. A write may then still have landed.
    pub code: u16,
    /// One word for the cause, such as `NotFound`.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// The Status's `details`.
    pub details: Option<Value>,
}

impl ApiError {
    /// A refusal with no details.
    pub fn new(code: u16, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), details: None }
    }

    pub(crate) fn not_found(kind: &Kind, key: &Key) -> Self {
        Self::new(404, "NotFound", format!("{} \"{key}\" not found", kind.name()))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

pub(crate) fn from_host(error: host::Error) -> Error {
    let host::Error { code, reason, message, details } = error;
    let details = details.and_then(|json| serde_json::from_slice(&json).ok());
    ApiError { code, reason, message, details }.into()
}

/// Marks the error within, and reads just as it does.
#[derive(Debug)]
struct Terminal(Error);

impl fmt::Display for Terminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl std::error::Error for Terminal {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

/// Tells errors apart, through any context that was added to them.
pub trait ErrorExt: Sealed {
    /// The refusal that caused this error, if one did.
    fn api(&self) -> Option<&ApiError>;

    /// Makes the error one that retrying cannot fix: the key then waits until something changes.
    #[must_use]
    fn terminal(self) -> Self;

    /// Whether [`terminal`](Self::terminal) marked it.
    fn is_terminal(&self) -> bool;

    /// The object does not exist. A kind that the cluster lacks is another matter: see
    /// [`is_kind_not_served`](Self::is_kind_not_served).
    fn is_not_found(&self) -> bool {
        self.api().is_some_and(|error| error.code == 404) && !self.is_kind_not_served()
    }

    /// The cluster does not serve the kind, as when its CRD is missing.
    fn is_kind_not_served(&self) -> bool {
        self.api().is_some_and(|error| error.reason == "KindNotServed")
    }

    /// The object changed since it was read, or another manager owns an applied field.
    fn is_conflict(&self) -> bool {
        self.api().is_some_and(|error| error.code == 409) && !self.is_already_exists()
    }

    /// The name to create is taken.
    fn is_already_exists(&self) -> bool {
        self.api().is_some_and(|error| error.reason == "AlreadyExists")
    }

    /// The manifest, RBAC or an admission check does not allow it.
    fn is_forbidden(&self) -> bool {
        self.api().is_some_and(|error| error.code == 403)
    }

    /// The request itself is malformed, as with a selector that does not parse.
    fn is_bad_request(&self) -> bool {
        self.api().is_some_and(|error| error.code == 400)
    }

    /// The object failed validation.
    fn is_invalid(&self) -> bool {
        self.api().is_some_and(|error| error.code == 422)
    }
}

impl Sealed for Error {}

impl ErrorExt for Error {
    fn api(&self) -> Option<&ApiError> {
        self.chain().find_map(|cause| cause.downcast_ref().or_else(|| cause.downcast_ref::<Terminal>()?.0.api()))
    }

    fn terminal(self) -> Self {
        Terminal(self).into()
    }

    fn is_terminal(&self) -> bool {
        self.chain().any(|cause| cause.is::<Terminal>())
    }
}

/// Shorthands for [`ErrorExt`] on a result.
pub trait ResultExt<T>: Sealed {
    /// Makes a failure one that is not retried.
    fn terminal(self) -> Result<T>;
    /// Turns "not found" into `None`.
    fn ignore_not_found(self) -> Result<Option<T>>;
    /// Turns "already exists" into `None`.
    fn ignore_already_exists(self) -> Result<Option<T>>;
}

impl<T, E> Sealed for Result<T, E> {}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn terminal(self) -> Result<T> {
        self.map_err(|error| error.into().terminal())
    }

    fn ignore_not_found(self) -> Result<Option<T>> {
        ignore(self.map_err(E::into), Error::is_not_found)
    }

    fn ignore_already_exists(self) -> Result<Option<T>> {
        ignore(self.map_err(E::into), Error::is_already_exists)
    }
}

fn ignore<T>(result: Result<T>, expected: fn(&Error) -> bool) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if expected(&error) { Ok(None) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(code: u16, reason: &str) -> Error {
        from_host(host::Error { code, reason: reason.into(), message: "cause".into(), details: None })
    }

    #[test]
    fn context_and_the_terminal_mark_hide_nothing() {
        let inner_mark = refusal(409, "Conflict").terminal().context("b").context("a");
        let outer_mark = refusal(409, "Conflict").context("b").context("a").terminal();
        for error in [inner_mark, outer_mark] {
            assert_eq!(format!("{error:#}"), "a: b: cause");
            assert!(error.is_terminal() && error.is_conflict());
        }
        assert!(!refusal(409, "Conflict").is_terminal());
    }

    #[test]
    fn a_missing_kind_is_not_a_missing_object() {
        assert_eq!(Err::<(), _>(refusal(404, "NotFound")).ignore_not_found().unwrap(), None);
        assert!(Err::<(), _>(refusal(404, "KindNotServed")).ignore_not_found().unwrap_err().is_kind_not_served());
    }

    #[test]
    fn a_taken_name_is_not_a_conflict() {
        let taken = refusal(409, "AlreadyExists");
        assert!(taken.is_already_exists() && !taken.is_conflict());
    }
}
