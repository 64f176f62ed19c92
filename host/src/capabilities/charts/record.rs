//! Helm's record of a revision: a Secret that holds gzipped JSON, in base64 twice over.
//!
//! Reading it directly makes `status` a pair of requests instead of a process. And Helm has no
//! command that releases a pending revision.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};

use crate::{
    api::Error,
    capabilities::{Call, Cluster},
    interface::Release,
    model::{Key, Kind},
};

const MAX_UNZIPPED_BYTES: u64 = 32 << 20;

fn secrets() -> Kind {
    Kind::new("v1", "Secret")
}

pub(super) struct Record {
    secret: Value,
    content: Value,
}

impl Record {
    fn decode(secret: &[u8]) -> Option<Self> {
        let secret: Value = serde_json::from_slice(secret).ok()?;
        let zipped = BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?).ok()?;
        let mut content = Vec::new();
        GzDecoder::new(&zipped[..]).take(MAX_UNZIPPED_BYTES).read_to_end(&mut content).ok()?;
        let content: Value = serde_json::from_slice(&content).ok()?;
        (content["info"].is_object() && secret["metadata"]["labels"].is_object()).then_some(Self { secret, content })
    }

    fn encode(mut self) -> std::io::Result<Vec<u8>> {
        let mut zipper = GzEncoder::new(Vec::new(), Compression::default());
        zipper.write_all(self.content.to_string().as_bytes())?;
        self.secret["data"]["release"] = BASE64_STANDARD.encode(BASE64_STANDARD.encode(zipper.finish()?)).into();
        Ok(self.secret.to_string().into())
    }

    pub fn release(&self) -> Release {
        let text = |pointer| self.content.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        Release {
            revision: self.content["version"].as_u64().unwrap_or_default(),
            status: text("/info/status"),
            chart: text("/chart/metadata/name"),
            version: text("/chart/metadata/version"),
            app_version: text("/chart/metadata/appVersion"),
            description: text("/info/description"),
            values: self.content["config"].as_object().cloned().unwrap_or_default(),
        }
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
    pub(super) async fn mark_failed(&mut self, cluster: &Cluster, mut record: Record) -> Result<(), Error> {
        record.content["info"]["status"] = "failed".into();
        record.content["info"]["description"] = "Abandoned while pending".into();
        record.secret["metadata"]["labels"]["status"] = "failed".into();
        self.update(cluster, record.encode().map_err(super::internal)?, None).await.map(drop)
    }
}
