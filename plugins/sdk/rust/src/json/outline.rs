//! A JSON object of which only the top level is parsed.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use super::decode;
use crate::Result;

/// The fields of an object, each of which keeps its very text until it is set.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Outline<'a>(BTreeMap<String, Cow<'a, RawValue>>);

impl<'de: 'a, 'a> Deserialize<'de> for Outline<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut outline = Self::default();
        for (name, json) in BTreeMap::<String, &RawValue>::deserialize(deserializer)? {
            outline.0.insert(name, Cow::Borrowed(json));
        }
        Ok(outline)
    }
}

impl<'a> Outline<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self> {
        Ok(serde_json::from_slice(json)?)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A field's JSON, which is `null` if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("null", |json| json.get())
    }

    /// Decodes a field. An absent or null one gives the type's default.
    pub fn get<'s, T: Default + Deserialize<'s>>(&'s self, name: &str) -> Result<T> {
        match self.text(name) {
            "null" => Ok(T::default()),
            json => Ok(serde_json::from_slice(json.as_bytes())?),
        }
    }

    pub fn set(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.0.insert(name.into(), Cow::Owned(to_raw_value(value)?));
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Takes a field over from another object, or its absence.
    pub fn copy(&mut self, name: &str, source: &'a Outline) {
        match source.0.get(name) {
            Some(json) => drop(self.0.insert(name.into(), Cow::Borrowed(json))),
            None => self.remove(name),
        }
    }

    /// Decodes a Kubernetes object without `metadata.managedFields`, as a read gives it. They are often most of the
    /// object, and would be decoded as a tree.
    pub fn decode_object<K: DeserializeOwned>(&self) -> Result<K> {
        decode(&self.without_managed_fields(self.get("metadata")?)?)
    }

    /// `metadata` is the object's own.
    pub fn without_managed_fields(&self, mut metadata: Outline) -> Result<Vec<u8>> {
        if metadata.0.remove("managedFields").is_none() {
            return self.to_json();
        }
        let mut object = self.clone();
        object.set("metadata", &metadata)?;
        object.to_json()
    }

    /// Its size is known, so the buffer never grows.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        let size: usize = self.0.iter().map(|(name, json)| name.len() + json.get().len() + r#""":,"#.len()).sum();
        let mut json = Vec::with_capacity(size + 1);
        serde_json::to_writer(&mut json, self)?;
        Ok(json)
    }
}
