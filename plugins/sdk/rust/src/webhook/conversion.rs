//! Converts between the versions of a kind, through a hub.

use std::{collections::BTreeMap, mem};

use serde_json::{Value, json};

use crate::{
    Context, Kind, Object, ObjectMeta, Resource, Result, ensure,
    json::{Outline, decode},
};

/// What a manifest needs of a [`Conversion`], whatever its hub's type.
pub(crate) trait Convert {
    fn declaration(&self) -> Result<Value>;
    /// Gives none for objects of another kind.
    fn convert(&self, objects: &[Vec<u8>], api_version: &str) -> Result<Option<Vec<Vec<u8>>>>;
}

/// The conversion webhook of a kind whose CRD the plugin brings. `H` is the hub: the version that each other one, a
/// spoke, is converted to and from.
#[must_use]
pub struct Conversion<'a, H> {
    spokes: Vec<Spoke<'a, H>>,
}

struct Spoke<'a, H> {
    kind: Kind,
    to_hub: ToHub<'a, H>,
    from_hub: FromHub<'a, H>,
}

type ToHub<'a, H> = Box<dyn Fn(&[u8]) -> Result<H> + 'a>;
type FromHub<'a, H> = Box<dyn Fn(H) -> Result<Converted> + 'a>;

impl<'a, H: Resource + k8s_openapi::Resource + Default> Conversion<'a, H> {
    /// Begins with the hub. Every other version of the CRD needs a [`spoke`](Self::spoke).
    pub fn hub() -> Self {
        Self { spokes: Vec::new() }
    }

    /// Adds a version. Each function fills in its second argument, which begins as the type's default with the
    /// metadata of the first. Of that metadata, it may change only labels and annotations.
    ///
    /// Whatever a function does not copy is lost, so the types must have every field of their versions.
    pub fn spoke<S: Resource + k8s_openapi::Resource + Default>(
        mut self,
        to_hub: impl Fn(S, &mut H) -> Result<()> + 'a,
        from_hub: impl Fn(H, &mut S) -> Result<()> + 'a,
    ) -> Self {
        self.spokes.push(Spoke {
            kind: Kind::of::<S>(),
            to_hub: Box::new(move |json| step(decode(json)?, &to_hub)),
            from_hub: Box::new(move |hub| Converted::new(step(hub, &from_hub)?)),
        });
        self
    }

    /// Gives none for the hub.
    fn spoke_of(&self, api_version: &str) -> Result<Option<&Spoke<'a, H>>> {
        let spoke = self.spokes.iter().find(|spoke| spoke.kind.api_version() == api_version);
        ensure!(spoke.is_some() || api_version == H::API_VERSION, "{api_version} is neither the hub nor a spoke");
        Ok(spoke)
    }

    fn convert_one(&self, object: &Outline, from: &str, to: &str) -> Result<Vec<u8>> {
        let metadata: Outline = object.get("metadata")?;
        let json = object.without_managed_fields(metadata.clone())?;
        let hub = match self.spoke_of(from)? {
            Some(spoke) => (spoke.to_hub)(&json)?,
            None => decode(&json)?,
        };
        let converted = match self.spoke_of(to)? {
            Some(spoke) => (spoke.from_hub)(hub)?,
            None => Converted::new(hub)?,
        };
        converted.in_place_of(object, metadata, to)
    }
}

impl<H: Resource + k8s_openapi::Resource + Default> Convert for Conversion<'_, H> {
    fn declaration(&self) -> Result<Value> {
        let mut versions = vec![H::VERSION];
        for Spoke { kind, .. } in &self.spokes {
            let (api_version, name) = (kind.api_version(), kind.name());
            ensure!(
                Kind::of::<H>().matches(api_version, name),
                "{name} of {api_version} cannot be a spoke of {} of {}; give them one group and one name",
                H::KIND,
                H::API_VERSION
            );
            ensure!(!versions.contains(&kind.version()), "the conversion of {name} has {api_version} twice");
            versions.push(kind.version());
        }
        Ok(json!({"group": H::GROUP, "kind": H::KIND, "versions": versions}))
    }

    fn convert(&self, objects: &[Vec<u8>], api_version: &str) -> Result<Option<Vec<Vec<u8>>>> {
        let mut converted = Vec::with_capacity(objects.len());
        for json in objects {
            let object = Outline::parse(json)?;
            let (from, kind): (String, String) = (object.get("apiVersion")?, object.get("kind")?);
            if !Kind::of::<H>().matches(&from, &kind) {
                return Ok(None);
            }
            let doing = || format!("converting {kind} {} from {from} to {api_version}", name_of(&object));
            converted.push(self.convert_one(&object, &from, api_version).with_context(doing)?);
        }
        Ok(Some(converted))
    }
}

/// In a list, nothing else would say which object failed.
fn name_of(object: &Outline) -> String {
    object.get::<Outline>("metadata").unwrap_or_default().text("name").into()
}

/// Runs one of a spoke's functions.
fn step<A: Object, B: Object + Default>(source: A, convert: impl Fn(A, &mut B) -> Result<()>) -> Result<B> {
    let mut expected = source.meta().clone();
    let mut target = B::default();
    *target.meta_mut() = expected.clone();
    convert(source, &mut target)?;
    expected.labels.clone_from(&target.meta().labels);
    expected.annotations.clone_from(&target.meta().annotations);
    // A function that assigned a whole new object would otherwise wipe the labels and annotations unnoticed.
    ensure!(
        *target.meta() == expected,
        "of the metadata, only labels and annotations may change; set the fields of the target, and do not replace it"
    );
    Ok(target)
}

/// An object in its new version, apart from its metadata.
struct Converted {
    json: Vec<u8>,
    metadata: ObjectMeta,
}

impl Converted {
    fn new(mut object: impl Resource) -> Result<Self> {
        let metadata = mem::take(object.meta_mut());
        Ok(Self { json: serde_json::to_vec(&object)?, metadata })
    }

    /// Gives it the kind and the very metadata of `original`, apart from changed labels and annotations.
    fn in_place_of(self, original: &Outline, mut metadata: Outline, api_version: &str) -> Result<Vec<u8>> {
        let mut object = Outline::parse(&self.json)?;
        object.set("apiVersion", &api_version)?;
        object.copy("kind", original);
        object.copy("metadata", original);
        for (name, new) in [("labels", self.metadata.labels), ("annotations", self.metadata.annotations)] {
            let new = new.unwrap_or_default();
            if metadata.get::<BTreeMap<String, String>>(name)? != new {
                if new.is_empty() {
                    metadata.remove(name)
                } else {
                    metadata.set(name, &new)?
                }
                object.set("metadata", &metadata)?;
            }
        }
        object.to_json()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bail;

    macro_rules! version {
        ($module:ident, $kind:ident, $version:literal, $field:ident) => {
            mod $module {
                #[derive(Clone, Default, PartialEq, serde::Deserialize, serde::Serialize)]
                pub struct $kind {
                    pub metadata: crate::ObjectMeta,
                    pub $field: i64,
                }
                crate::custom_resource!($kind, group = "a.io", version = $version, plural = "timers", scope = Cluster);
            }
        };
    }
    version!(v1, Timer, "v1", minutes);
    version!(v2, Timer, "v2", seconds);
    version!(v3, Timer, "v3", millis);
    version!(other, Clock, "v1", hours);

    fn timers() -> Conversion<'static, v2::Timer> {
        let from_minutes = |old: v1::Timer, hub: &mut v2::Timer| {
            hub.seconds = old.minutes * 60 + hub.remove_annotation("rest").map_or(Ok(0), |rest| rest.parse())?;
            Ok(())
        };
        let to_minutes = |hub: v2::Timer, old: &mut v1::Timer| {
            old.minutes = hub.seconds / 60;
            if hub.seconds % 60 != 0 {
                old.set_annotation("rest", (hub.seconds % 60).to_string());
            }
            Ok(())
        };
        let to_millis = |hub: v2::Timer, new: &mut v3::Timer| {
            new.millis = hub.seconds * 1000;
            Ok(())
        };
        Conversion::hub().spoke(from_minutes, to_minutes).spoke(|_, _| bail!("it is too new"), to_millis)
    }

    fn timer(version: &str, metadata: &str, field: &str) -> String {
        format!(r#"{{"apiVersion":"a.io/{version}","kind":"Timer","metadata":{metadata},{field}}}"#)
    }

    fn convert(conversion: &impl Convert, objects: &[String], version: &str) -> Result<Vec<String>, String> {
        let objects = Vec::from_iter(objects.iter().map(|object| object.clone().into_bytes()));
        let converted = conversion.convert(&objects, &format!("a.io/{version}")).map_err(|error| format!("{error:#}"));
        Ok(converted?.unwrap().into_iter().map(|json| String::from_utf8(json).unwrap()).collect())
    }

    #[test]
    fn a_spoke_reaches_another_through_the_hub_with_the_very_same_metadata() {
        let metadata = r#"{"name":"a","labels":{},"future":1.50,"managedFields":[{"fieldsV1":{"f:a":{}}}]}"#;
        let objects = [timer("v1", metadata, r#""minutes":2"#), timer("v2", "{}", r#""seconds":3"#)];
        let expected = [timer("v3", metadata, r#""millis":120000"#), timer("v3", "{}", r#""millis":3000"#)];
        assert_eq!(convert(&timers(), &objects, "v3").unwrap(), expected);
    }

    #[test]
    fn an_annotation_can_hold_what_a_version_cannot() {
        let hub = [timer("v2", r#"{"managedFields":[{}]}"#, r#""seconds":61"#)];
        let spoke = [timer("v1", r#"{"annotations":{"rest":"1"},"managedFields":[{}]}"#, r#""minutes":1"#)];
        assert_eq!(convert(&timers(), &hub, "v1").unwrap(), spoke);
        assert_eq!(convert(&timers(), &spoke, "v2").unwrap(), hub);
    }

    #[test]
    fn an_error_names_the_object_and_the_versions() {
        let objects = [timer("v3", r#"{"name":"a"}"#, r#""millis":1"#)];
        let error = convert(&timers(), &objects, "v2").unwrap_err();
        assert_eq!(error, "converting Timer \"a\" from a.io/v3 to a.io/v2: it is too new");
        let error = convert(&timers(), &[timer("v2", "{}", r#""seconds":1"#)], "v9").unwrap_err();
        assert!(error.ends_with("a.io/v9 is neither the hub nor a spoke"), "{error}");
    }

    #[test]
    fn replacing_the_target_is_an_error_and_wipes_no_label() {
        let replace = |_: v1::Timer, hub: &mut v2::Timer| {
            *hub = v2::Timer::default();
            Ok(())
        };
        let objects = [timer("v1", r#"{"name":"a","labels":{"a":"b"}}"#, r#""minutes":1"#)];
        let error = convert(&Conversion::hub().spoke(replace, |_, _| Ok(())), &objects, "v2").unwrap_err();
        assert!(error.contains("only labels and annotations may change"), "{error}");
    }

    #[test]
    fn another_kind_is_left_to_its_own_conversion() {
        let clock = br#"{"apiVersion":"a.io/v1","kind":"Clock"}"#.to_vec();
        assert_eq!(timers().convert(&[clock], "a.io/v2").unwrap(), None);
    }

    #[test]
    fn a_spoke_must_be_a_new_version_of_the_hubs_kind() {
        let declared = json!({"group": "a.io", "kind": "Timer", "versions": ["v2", "v1", "v3"]});
        assert_eq!(timers().declaration().unwrap(), declared);
        let problem = |conversion: Conversion<v2::Timer>| conversion.declaration().unwrap_err().to_string();
        assert!(problem(timers().spoke::<other::Clock>(|_, _| Ok(()), |_, _| Ok(()))).contains("cannot be a spoke"));
        assert!(problem(timers().spoke::<v2::Timer>(|_, _| Ok(()), |_, _| Ok(()))).contains("a.io/v2 twice"));
    }
}
