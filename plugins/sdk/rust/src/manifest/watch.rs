//! Which objects to cache, and which keys their changes wake.

use serde::{Serialize, de::DeserializeOwned};

use super::{Rule, Verb};
use crate::{Context, Key, Kind, Result, json};

type Router<'a> = Box<dyn Fn(WatchEvent<Vec<u8>>) -> Result<Vec<Key>> + 'a>;

/// Objects for the host to cache: by default all of a kind, in the home cluster.
///
/// A change wakes the keys whose last reconcile read that object, and the keys that it maps to. A
/// controller's primary watch maps to the object's own key, and the others to none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Watch<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(flatten)]
    kind: Kind,
    #[serde(skip)]
    plural: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label_selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field_selector: Option<String>,
    metadata_only: bool,
    optional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    map: Option<Mapping<'a>>,
    filters: Vec<Filter>,
    track_reads: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Mapping<'a> {
    None,
    #[serde(rename = "self")]
    Itself,
    Owner {
        any_owner: bool,
    },
    Label(LabelMapping),
    Router {
        name: String,
        #[serde(skip)]
        route: Router<'a>,
    },
}

impl<'a> Watch<'a> {
    /// Watches the kind of a Rust type.
    pub fn of<K: k8s_openapi::Resource>() -> Self {
        Self { plural: Some(K::URL_PATH_SEGMENT), ..Self::kind(Kind::of::<K>()) }
    }

    /// Watches a kind that is known only at run time.
    pub fn kind(kind: Kind) -> Self {
        Self {
            cluster: None,
            kind,
            plural: None,
            namespace: None,
            label_selector: None,
            field_selector: None,
            metadata_only: false,
            optional: false,
            map: None,
            filters: Vec::new(),
            track_reads: true,
        }
    }

    /// Watches another cluster, which the operator must grant under this name.
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Watches one namespace of a namespaced kind. `None` means all.
    pub fn namespace<'n>(self, namespace: impl Into<Option<&'n str>>) -> Self {
        Self { namespace: namespace.into().map(Into::into), ..self }
    }

    /// Caches only objects that match a label selector, such as `app=web,tier in (a,b)`.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { label_selector: Some(selector.into()), ..self }
    }

    /// Caches only objects that match a field selector, such as `metadata.name=settings`.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { field_selector: Some(selector.into()), ..self }
    }

    /// Caches only metadata. Reads of whole objects then go to the API server.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Lets the plugin run while the cluster does not serve the kind.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Lets an event wake keys only if it passes this filter too. The cache is updated either way.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// Wakes only the keys that an event maps to, and not those that merely read the object.
    pub fn untracked(self) -> Self {
        Self { track_reads: false, ..self }
    }

    /// Maps an event to no key.
    pub fn map_to_nothing(self) -> Self {
        self.map(Mapping::None)
    }

    /// Maps an event to the object's own namespace and name.
    pub fn map_to_self(self) -> Self {
        self.map(Mapping::Itself)
    }

    /// Maps an event to the object's controller, if that is of the primary kind.
    pub fn map_to_controller(self) -> Self {
        self.map(Mapping::Owner { any_owner: false })
    }

    /// Maps an event to each of the object's owners that is of the primary kind.
    pub fn map_to_owners(self) -> Self {
        self.map(Mapping::Owner { any_owner: true })
    }

    /// Maps an event to the key that the object's labels spell.
    pub fn map_by_label(self, mapping: LabelMapping) -> Self {
        self.map(Mapping::Label(mapping))
    }

    /// Maps an event to the keys that `route` returns. It may read from clusters, but not write.
    /// This costs a call for each event, which the other mappings do not. `name` must be unique in
    /// the plugin.
    pub fn route<K: DeserializeOwned>(
        self,
        name: impl Into<String>,
        route: impl Fn(WatchEvent<K>) -> Result<Vec<Key>> + 'a,
    ) -> Self {
        let route = move |event: WatchEvent<Vec<u8>>| {
            route(event.try_map(|json| json::decode(&json)).context("decoding the event's object")?)
        };
        self.map(Mapping::Router { name: name.into(), route: Box::new(route) })
    }

    fn map(self, mapping: Mapping<'a>) -> Self {
        Self { map: Some(mapping), ..self }
    }

    pub(super) fn is_mapped(&self) -> bool {
        !matches!(self.map, None | Some(Mapping::None))
    }

    pub(super) fn router(&self, wanted: &str) -> Option<&Router<'a>> {
        match &self.map {
            Some(Mapping::Router { name, route }) if name == wanted => Some(route),
            _ => None,
        }
    }

    /// The right to watch these objects and to read them.
    pub(super) fn rule(&self) -> Rule {
        let verbs = [Verb::Get, Verb::List, Verb::Watch];
        let mut rule = match self.plural {
            Some(plural) => Rule::resources(self.kind.group(), [plural], verbs),
            None => Rule::kind(&self.kind, verbs),
        };
        rule.cluster.clone_from(&self.cluster);
        rule.namespace(self.namespace.as_deref())
    }
}

/// The labels that name an object's owner where an owner reference cannot: in another namespace or
/// cluster. An object that lacks one of them maps to nothing.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct LabelMapping {
    name_label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selector: Option<String>,
}

impl LabelMapping {
    /// Takes the key's name from this label.
    pub fn name(label: impl Into<String>) -> Self {
        Self { name_label: label.into(), namespace_label: None, selector: None }
    }

    /// Takes the key's namespace from this label. Default: the object's own namespace.
    pub fn namespace(self, label: impl Into<String>) -> Self {
        Self { namespace_label: Some(label.into()), ..self }
    }

    /// Maps only objects that match a label selector.
    pub fn selector(self, selector: impl Into<String>) -> Self {
        Self { selector: Some(selector.into()), ..self }
    }
}

/// A test of an event. Those on the object look at the new one, or at the last one after a delete.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Filter {
    /// Drops updates that leave `metadata.generation` as it was. It passes every update of a kind that
    /// has no generation.
    GenerationChanged,
    /// Drops updates that leave the labels as they were.
    LabelsChanged,
    /// Drops updates that leave the annotations as they were.
    AnnotationsChanged,
    /// Passes objects with an annotation, whatever its value.
    HasAnnotation {
        /// The annotation's key.
        key: String,
    },
    /// Passes objects without an annotation.
    LacksAnnotation {
        /// The annotation's key.
        key: String,
    },
    /// Passes objects with certain labels.
    MatchesLabels {
        /// A label selector.
        selector: String,
    },
    /// Passes events that pass at least one of several filters.
    AnyOf {
        /// The alternatives.
        filters: Vec<Filter>,
    },
}

/// What a watch saw, as given to [`Watch::route`].
#[derive(Clone, Debug, PartialEq)]
pub enum WatchEvent<K> {
    /// The object already existed when this version of the plugin began.
    Listed(K),
    /// The object was created.
    Added(K),
    /// The object was updated.
    Changed {
        /// What it was.
        old: K,
        /// What it is.
        new: K,
    },
    /// The object is gone. This is its last known state.
    Deleted(K),
}

impl<K> WatchEvent<K> {
    /// The object's latest state.
    pub fn object(&self) -> &K {
        let (Self::Listed(object) | Self::Added(object) | Self::Changed { new: object, .. } | Self::Deleted(object)) =
            self;
        object
    }

    /// The old object, if this is an update, and then the latest. A router that maps both also wakes
    /// the key that the object no longer belongs to.
    pub fn objects(&self) -> impl Iterator<Item = &K> {
        let old = if let Self::Changed { old, .. } = self { Some(old) } else { None };
        old.into_iter().chain([self.object()])
    }

    pub(crate) fn try_map<T>(self, convert: impl Fn(K) -> Result<T>) -> Result<WatchEvent<T>> {
        Ok(match self {
            Self::Listed(object) => WatchEvent::Listed(convert(object)?),
            Self::Added(object) => WatchEvent::Added(convert(object)?),
            Self::Changed { old, new } => WatchEvent::Changed { old: convert(old)?, new: convert(new)? },
            Self::Deleted(object) => WatchEvent::Deleted(convert(object)?),
        })
    }
}
