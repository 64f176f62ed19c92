//! The defaulter and the validator. The API server converts a v1 Gadget to v2 for them.

use kubegraft_sdk::{
    prelude::*,
    webhook::{Attempt, FieldError, Verdict},
};

use crate::{
    Config,
    v2::{Gadget, Spec},
};

pub fn default(gadget: &mut Gadget, config: &Config) -> Result<Verdict> {
    let spec = gadget.spec.get_or_insert_default();
    spec.port.get_or_insert(config.default_port);
    spec.replicas.get_or_insert(1);
    Ok(Verdict::allow())
}

pub fn validate(attempt: &Attempt<Gadget>, config: &Config) -> Result<Verdict> {
    if cfg!(feature = "crash") {
        panic!("this build is broken");
    }
    let empty = Spec::default();
    let spec = attempt.object().spec.as_ref().unwrap_or(&empty);
    let old = attempt.old().map(|old| old.spec.as_ref().unwrap_or(&empty));
    if let Attempt::Delete(_) = attempt {
        let is_protected = spec.protected == Some(true);
        return Ok(if is_protected {
            Verdict::deny("it is protected; unset spec.protected first")
        } else {
            Verdict::allow()
        });
    }

    let mut verdict = Verdict::allow();
    if spec.host.as_ref().is_none_or(String::is_empty) {
        verdict.reject(FieldError::required("spec.host", "give a host"));
    }
    match spec.port {
        Some(1..=1023) => verdict.warn("spec.port: ports below 1024 need privileges"),
        Some(1024..=65535) | None => {}
        Some(_) => verdict.reject(FieldError::invalid("spec.port", "must be from 1 to 65535")),
    }
    if spec.replicas.is_some_and(|replicas| !(0..=config.max_replicas).contains(&replicas)) {
        verdict.reject(FieldError::invalid("spec.replicas", format!("must be from 0 to {}", config.max_replicas)));
    }
    if old.is_some_and(|old| old.host != spec.host) {
        verdict.reject(FieldError::forbidden("spec.host", "cannot change"));
    }
    // An unchanged parent is not checked, or deleting it would freeze its children.
    if let Some(parent) = &spec.parent
        && old.is_none_or(|old| old.parent != spec.parent)
        && !exists(&attempt.object().key().sibling(parent))?
    {
        verdict.reject(FieldError::not_found("spec.parent", "there is no such Gadget"));
    }
    Ok(verdict)
}

fn exists(key: &Key) -> Result<bool> {
    match Api::<Gadget>::home().get_opt(key) {
        // No Gadget can have a name such as `a/b`.
        Err(error) if error.is_bad_request() => Ok(false),
        found => Ok(found.context("getting the parent")?.is_some()),
    }
}
