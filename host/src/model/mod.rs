//! The vocabulary that every other part shares: objects, their names, and ways to select them.

mod digest;
mod event;
mod head;
mod key;
mod object;
mod outline;
mod plural;
mod query;
mod selector;
mod text;
mod yaml;

pub(crate) use digest::{digest_of, is_digest};
pub(crate) use event::Event;
pub(crate) use head::{Head, Names};
pub(crate) use key::{Key, Kind, check_segment};
pub(crate) use object::Object;
pub(crate) use outline::Outline;
pub(crate) use plural::usual_plural;
pub(crate) use query::Query;
pub(crate) use selector::{FieldSelector, LabelSelector};
pub(crate) use text::clip;
pub(crate) use yaml::safe_as_yaml;

/// The `type` of a Kubernetes Event.
#[derive(Clone, Copy, Debug, serde::Deserialize, Eq, Hash, PartialEq, serde::Serialize)]
pub(crate) enum Severity {
    Normal,
    Warning,
}

/// Stands in for a value in an index, where a collision would cost no more than a spare reconcile.
pub(crate) fn fingerprint(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The conversions that `#[serde(try_from = "String", into = "String")]` needs, and a schema.
macro_rules! serialized_as_text {
    ($type:ident, $description:literal) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"description": $description, "type": "string"})
            }
        }

        impl TryFrom<String> for $type {
            type Error = <Self as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    };
}
pub(crate) use serialized_as_text;
