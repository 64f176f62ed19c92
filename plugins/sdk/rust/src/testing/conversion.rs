//! Converts objects with the plugin's conversion webhook.

use serde_json::Value;

use super::{
    TestHost,
    cluster::{from_json, to_json},
    world::Phase,
};
use crate::{Context, Kind, Resource, Result, ensure, json};

impl TestHost {
    /// Converts an object to the version of `K`.
    pub fn convert<K: Resource + k8s_openapi::Resource>(&self, object: &impl Resource) -> Result<K> {
        Ok(from_json(&self.convert_json(to_json(object), K::API_VERSION)?))
    }

    /// As [`convert`](Self::convert), for an object with its `apiVersion` and `kind`.
    pub fn convert_json(&self, object: Value, api_version: &str) -> Result<Value> {
        if object["apiVersion"] == api_version {
            return Ok(object);
        }
        let objects = [object.to_string().into_bytes()];
        let converted = self.enter(Phase::Webhook, |manifest| manifest.convert(&objects, api_version))?;
        Ok(serde_json::from_slice(&converted[0])?)
    }

    /// Converts an object to each other version and back, and fails if it has then changed. A null counts as absent.
    /// Give it a [`DynamicObject`](crate::DynamicObject) to find the fields that your types lack too.
    pub fn round_trip(&self, object: &impl Resource) -> Result<()> {
        let kind = object.kind();
        let versions = self.converted_versions(&kind);
        let mut original = to_json(object);
        json::remove_nulls(&mut original);
        for version in versions.with_context(|| format!("the manifest has no conversion of {}", kind.name()))? {
            let there = self.convert_json(original.clone(), &format!("{}/{version}", kind.group()))?;
            let mut back = self.convert_json(there, kind.api_version())?;
            json::remove_nulls(&mut back);
            let patch = Value::from(json::merge_patch::diff(&original, &back));
            ensure!(back == original, "a round trip through {version} changes the object by the merge patch {patch}");
        }
        Ok(())
    }

    /// The versions of a kind, if the plugin converts it.
    pub(super) fn converted_versions(&self, kind: &Kind) -> Option<Vec<String>> {
        let world = self.world.borrow();
        let mut conversions = world.manifest["conversions"].as_array().into_iter().flatten();
        let conversion = conversions.find(|found| found["group"] == kind.group() && found["kind"] == kind.name())?;
        Some(super::fake::parse(&conversion["versions"]))
    }
}
