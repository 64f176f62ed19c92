//! What the API server asks a webhook about.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    Context, Result,
    json::{self, Outline},
};

/// What a request does, in the terms of admission.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// It creates an object, by any verb.
    Create,
    /// It updates or patches an object.
    Update,
    /// It deletes an object.
    Delete,
    /// It opens a subresource such as `pods/exec`.
    Connect,
}

/// Who made a request.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UserInfo {
    /// Such as `system:serviceaccount:default:builder`.
    pub username: String,
    /// It tells apart users who had the same name, and may be empty.
    pub uid: String,
    /// Such as `system:authenticated`.
    pub groups: Vec<String>,
    /// Whatever else the authenticator says.
    pub extra: BTreeMap<String, Vec<String>>,
}

/// The circumstances of a request.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    /// What it does.
    pub operation: Operation,
    /// The object's namespace, unless it is cluster-scoped. The request for a Namespace may have its name here.
    pub namespace: Option<String>,
    /// The object's name, which is empty until the server has acted on a `generateName`.
    #[serde(default)]
    pub name: String,
    /// Such as `status`.
    #[serde(rename = "subResource")]
    pub subresource: Option<String>,
    /// Who made it.
    #[serde(default)]
    pub user_info: UserInfo,
    /// Whether the server will store nothing.
    #[serde(default)]
    pub dry_run: bool,
    #[serde(borrow)]
    object: Option<Outline<'a>>,
    #[serde(borrow)]
    old_object: Option<Outline<'a>>,
    #[serde(borrow)]
    options: Option<&'a RawValue>,
}

impl<'a> Request<'a> {
    pub(super) fn parse(json: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(json).context("decoding the AdmissionRequest")
    }

    /// Decodes the stored object of an update or a delete, for a defaulter that needs it.
    pub fn old_object<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        self.old_object.as_ref().map(Outline::decode_object).transpose().context("decoding the old object")
    }

    /// Decodes the client's `CreateOptions`, `UpdateOptions` or `DeleteOptions`.
    pub fn options<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.options.map(|json| json::decode(json.get().as_bytes())).transpose().context("decoding the options")
    }

    pub(super) fn outline(&self) -> Result<&Outline<'a>> {
        self.object.as_ref().context("the request has no object")
    }

    pub(super) fn object<K: DeserializeOwned>(&self) -> Result<K> {
        self.outline()?.decode_object().context("decoding the object")
    }

    pub(super) fn attempt<K: DeserializeOwned>(&self) -> Result<Attempt<K>> {
        let old = || self.old_object()?.context("the request has no old object");
        Ok(match self.operation {
            Operation::Create => Attempt::Create(self.object()?),
            Operation::Update => Attempt::Update { old: old()?, new: self.object()? },
            Operation::Delete => Attempt::Delete(old()?),
            Operation::Connect => Attempt::Connect(self.object()?),
        })
    }
}

/// The change that a validator decides on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attempt<K> {
    /// The object would be created.
    Create(K),
    /// The object would change.
    Update {
        /// What is stored.
        old: K,
        /// What would be stored.
        new: K,
    },
    /// The stored object would be deleted.
    Delete(K),
    /// A connection would be opened with these options, such as a `PodExecOptions`.
    Connect(K),
}

impl<K> Attempt<K> {
    /// The new object, or the one that would be deleted.
    pub fn object(&self) -> &K {
        match self {
            Self::Create(object) | Self::Update { new: object, .. } | Self::Delete(object) | Self::Connect(object) => {
                object
            }
        }
    }

    /// What an update would replace.
    pub fn old(&self) -> Option<&K> {
        if let Self::Update { old, .. } = self { Some(old) } else { None }
    }
}
