//! Helm's record of a revision: a Secret that holds gzipped JSON, in base64 twice over.
//!
//! Reading it directly makes `status` a pair of requests instead of a process. And Helm has no
//! command that releases a pending revision.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    api::Error,
    capabilities::{Call, Cluster},
    interface::Release,
    model::{Key, Kind},
};

const MAX_UNZIPPED_BYTES: u64 = 32 << 20;
/// Of each part that is read. A plugin can write a record, and a tree takes many times its text.
const MAX_PART_BYTES: usize = 2 << 20;

/// Labels the revisions that a host made. Helm copies labels to the next one, so it holds the number.
pub(super) const OWN_REVISION: &str = "kubegraft.io/revision";
/// Three times what Helm waits unless it is told otherwise.
const OTHERS_GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(15);

fn secrets() -> Kind {
    Kind::new("v1", "Secret")
}

pub(super) struct Record {
    pub release: Release,
    secret: Value,
    content: String,
}

/// What is read of a record. Most of it is the chart's files, which are skipped.
#[derive(Deserialize)]
struct Content<'a> {
    version: u64,
    #[serde(borrow)]
    info: &'a RawValue,
    #[serde(borrow)]
    config: Option<&'a RawValue>,
    #[serde(borrow)]
    chart: Option<ChartContent<'a>>,
}

#[derive(Deserialize)]
struct ChartContent<'a> {
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

/// An absent part is empty.
fn object(part: Option<&RawValue>) -> Option<Map<String, Value>> {
    let text = part.map_or("{}", RawValue::get);
    (text.len() <= MAX_PART_BYTES).then(|| serde_json::from_str(text).ok())?
}

impl Record {
    fn decode(secret: &[u8]) -> Option<Self> {
        let secret: Value = serde_json::from_slice(secret).ok()?;
        let zipped = BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?).ok()?;
        let mut content = String::new();
        GzDecoder::new(&zipped[..]).take(MAX_UNZIPPED_BYTES).read_to_string(&mut content).ok()?;

        let parts: Content = serde_json::from_str(&content).ok()?;
        let (info, chart) = (object(Some(parts.info))?, object(parts.chart.and_then(|chart| chart.metadata))?);
        let text = |part: &Map<String, Value>, key| part.get(key).and_then(Value::as_str).unwrap_or("").to_owned();
        let release = Release {
            revision: parts.version,
            status: text(&info, "status"),
            chart: text(&chart, "name"),
            version: text(&chart, "version"),
            app_version: text(&chart, "appVersion"),
            description: text(&info, "description"),
            values: object(parts.config)?,
        };
        secret["metadata"]["labels"].is_object().then_some(Self { release, secret, content })
    }

    /// Of a pending revision that no call is working on: whether nobody else can be either.
    pub fn is_abandoned(&self) -> bool {
        let metadata = &self.secret["metadata"];
        let created = metadata["creationTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        metadata["labels"][OWN_REVISION].as_str().and_then(|label| label.parse().ok()) == Some(self.release.revision)
            || created.is_none_or(|created| Timestamp::now().duration_since(created) > OTHERS_GIVE_UP_AFTER)
    }

    /// The Secret, with the revision given up as failed.
    fn into_failed(mut self) -> std::io::Result<Vec<u8>> {
        let old = serde_json::from_str::<Content>(&self.content)?.info.get();
        let mut info: Value = serde_json::from_str(old)?;
        (info["status"], info["description"]) = ("failed".into(), "Abandoned while pending".into());
        let mut zipper = GzEncoder::new(Vec::new(), Compression::default());
        zipper.write_all(self.content.replacen(old, &info.to_string(), 1).as_bytes())?;
        self.secret["data"]["release"] = BASE64_STANDARD.encode(BASE64_STANDARD.encode(zipper.finish()?)).into();
        self.secret["metadata"]["labels"]["status"] = "failed".into();
        Ok(self.secret.to_string().into())
    }
}

impl Call {
    /// Read live, since a person's own `helm` may have written it.
    pub(super) async fn latest_record(&mut self, cluster: &Cluster, release: &Key) -> Result<Option<Record>, Error> {
        let namespace = release.namespace.as_deref();
        let mut options =
            json!({"labelSelector": format!("owner=helm,name={}", release.name), "metadataOnly": true, "live": true});
        let mut latest = None;
        loop {
            let page = self.list(cluster, &secrets(), namespace, Some(options.to_string().as_bytes())).await?;
            let revisions = page.items.iter().filter_map(|item| {
                let metadata = &serde_json::from_slice::<Value>(item).ok()?["metadata"];
                Some((
                    metadata["labels"]["version"].as_str()?.parse::<u64>().ok()?,
                    metadata["name"].as_str()?.to_owned(),
                ))
            });
            latest = latest.max(revisions.max());
            let Some(next) = page.next else { break };
            options["continue"] = next.into();
        }

        let Some((_, name)) = latest else { return Ok(None) };
        let secret = self.get(cluster, &secrets(), namespace, &name, Some(br#"{"live": true}"#)).await?;
        let secret = secret.ok_or_else(|| {
            Error::new(409, "Conflict", format_args!("the release {release} changed while it was being read"))
        })?;
        let damaged = || {
            Error::new(
                422,
                "DamagedRelease",
                format_args!("the Secret {name} is not a record that Helm wrote; delete it"),
            )
        };
        Record::decode(&secret).map(Some).ok_or_else(damaged)
    }

    /// Keeps the revision, so that the next one can clean up whatever it made.
    pub(super) async fn mark_failed(&mut self, cluster: &Cluster, record: Record) -> Result<(), Error> {
        self.update(cluster, record.into_failed().map_err(super::internal)?.into(), None).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(content: Value) -> Option<Record> {
        let mut zipper = GzEncoder::new(Vec::new(), Compression::fast());
        zipper.write_all(content.to_string().as_bytes()).unwrap();
        let release = BASE64_STANDARD.encode(BASE64_STANDARD.encode(zipper.finish().unwrap()));
        Record::decode(json!({"metadata": {"labels": {}}, "data": {"release": release}}).to_string().as_bytes())
    }

    #[test]
    fn someone_elses_revision_is_abandoned_only_when_it_is_old() {
        let is_abandoned = |label: &str, minutes| {
            let mut record = decode(json!({"version": 3, "info": {}})).unwrap();
            let created = (Timestamp::now() - SignedDuration::from_mins(minutes)).to_string();
            record.secret["metadata"] = json!({"labels": {OWN_REVISION: label}, "creationTimestamp": created});
            record.is_abandoned()
        };
        assert_eq!([is_abandoned("3", 0), is_abandoned("2", 14), is_abandoned("2", 16)], [true, false, true]);
    }

    #[test]
    fn only_a_part_that_is_read_has_to_be_small() {
        let large = json!({"a": "a".repeat(MAX_PART_BYTES)});
        let record = decode(json!({"version": 3, "info": {"status": "pending-install"}, "hooks": large})).unwrap();
        let failed = Record::decode(&record.into_failed().unwrap()).unwrap();
        assert_eq!((failed.release.revision, &*failed.release.status), (3, "failed"));
        assert_eq!(serde_json::from_str::<Value>(&failed.content).unwrap()["hooks"], large);
        assert!(decode(json!({"version": 3, "info": {}, "config": large})).is_none());
        assert!(decode(json!({"version": 3, "info": []})).is_none());
    }
}
