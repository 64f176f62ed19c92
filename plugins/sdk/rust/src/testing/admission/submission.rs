//! A request that a test puts to the plugin's webhooks, and what becomes of it.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde_json::Value;

use crate::{
    Error, Key, Kind, Resource,
    testing::cluster::to_json,
    webhook::{FieldError, Operation, UserInfo},
};

/// A client's request, for [`TestHost::admit`](crate::testing::TestHost::admit).
#[must_use]
pub struct Submission<K> {
    pub(super) operation: Operation,
    /// The kind whose resource the request addresses.
    pub(super) kind: Kind,
    pub(super) key: Key,
    /// Null where the operation has none.
    pub(super) object: Value,
    pub(super) old: Value,
    pub(super) subresource: Option<String>,
    pub(super) user: UserInfo,
    pub(super) dry_run: bool,
    pub(super) conditions: BTreeMap<String, bool>,
    typed: PhantomData<K>,
}

impl<K: Resource> Submission<K> {
    /// Creates an object.
    pub fn create(object: &K) -> Self {
        Self {
            operation: Operation::Create,
            kind: object.kind(),
            key: object.key(),
            object: to_json(object),
            old: Value::Null,
            subresource: None,
            user: UserInfo { username: "test".into(), ..UserInfo::default() },
            dry_run: false,
            conditions: BTreeMap::new(),
            typed: PhantomData,
        }
    }

    /// Replaces `old` with `new`.
    pub fn update(old: &K, new: &K) -> Self {
        Self { operation: Operation::Update, old: to_json(old), ..Self::create(new) }
    }

    /// Deletes an object.
    pub fn delete(object: &K) -> Self {
        Self { operation: Operation::Delete, object: Value::Null, old: to_json(object), ..Self::create(object) }
    }

    /// Opens a [subresource](Self::subresource_of) of the object that the metadata of `options` names.
    pub fn connect(options: &K) -> Self {
        Self { operation: Operation::Connect, ..Self::create(options) }
    }

    /// Addresses a subresource that takes the object itself, such as `status`.
    pub fn subresource(self, name: &str) -> Self {
        Self { subresource: Some(name.into()), ..self }
    }

    /// Addresses a subresource of another kind, as when the object is the `Scale` of a Deployment.
    pub fn subresource_of(self, kind: Kind, name: &str) -> Self {
        Self { kind, ..self.subresource(name) }
    }

    /// Who makes the request. Default: `test`, in no group.
    pub fn user(self, name: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().copied().map(String::from).collect();
        Self { user: UserInfo { username: name.into(), groups, ..UserInfo::default() }, ..self }
    }

    /// Makes it a dry run.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Says what a match condition of that name comes to, since the kit evaluates no CEL.
    pub fn match_condition(mut self, name: &str, holds: bool) -> Self {
        self.conditions.insert(name.into(), holds);
        self
    }
}

/// What the webhooks made of a [`Submission`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Admission<K> {
    /// The object after the defaulters, in the version that it was submitted in. For a delete, the old object.
    pub object: K,
    /// Why the request was denied, if it was.
    pub denial: Option<Denial>,
    /// What the client is warned of.
    pub warnings: Vec<String>,
    /// The errors of the webhooks whose failure policy is `Ignore`.
    pub ignored: Vec<Error>,
}

/// The first denial of a request. It prints as its message and each `field: message`, with `; ` between them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Denial {
    /// The name of the webhook.
    pub webhook: String,
    /// What [`Verdict::deny`](crate::webhook::Verdict::deny) was given, or else nothing.
    pub message: String,
    /// The rejected fields.
    pub causes: Vec<FieldError>,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::from_iter((!self.message.is_empty()).then(|| self.message.clone()));
        parts.extend(self.causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)));
        f.write_str(&parts.join("; "))
    }
}
