//! The whole record of a reconcile or of a webhook's call, as a file.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kubegraft_api::{
    interface::{ByteSize, Limits, document},
    model::{Key, clip, decode_text, decode_text_lossy},
};
use kubegraft_sandbox::{Discovered, RecordedEnv};
use kubegraft_telemetry::PluginLog;
use serde::{Deserialize, Serialize};

use super::{Blob, CallResult, JournalContents, RecordedReview, Redactor, Step};

pub const MAX_TRACE: ByteSize = ByteSize(256 << 20);
const FORMAT: &str = "kubegraft-trace";
const VERSION: u64 = 1;
const NOT_A_TRACE: &str =
    "it is not a kubegraft trace; give a file that --record or `kubegraft why --save-trace` wrote";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    format: String,
    version: u64,
    /// The version of kubegraft.
    #[serde(default)]
    written_by: String,
    pub subject: Subject,
    /// It is None for a reconcile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<RecordedReview>,
    pub began: String,
    /// Whether secrets have been replaced by placeholders.
    pub is_redacted: bool,
    /// In hex. None if a secret may have been made from it.
    seed: Option<String>,
    pub steps: Vec<Step>,
    #[serde(rename = "ending")]
    pub result: CallResult,
    /// Each reading of a clock, in nanoseconds since `began`.
    clock: Vec<u64>,
}

/// Which call it was, and what it was given.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub plugin: String,
    pub digest: String,
    pub module_version: String,
    pub controller: String,
    pub key: Key,
    pub namespace: String,
    pub config: Blob,
    pub limits: Limits,
    /// What the instance was told of the cluster when it started.
    #[serde(default, skip_serializing_if = "Discovered::is_empty")]
    pub discovered: Discovered,
}

impl Trace {
    /// Fails unless the journal is whole.
    pub fn new(subject: Subject, contents: &JournalContents, result: CallResult) -> Result<Self> {
        let env = contents.env.as_ref().filter(|_| contents.is_whole());
        let env = env.context("it read or wrote more than a trace holds")?;
        Ok(Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            written_by: RELEASE.to_owned(),
            subject,
            review: None,
            began: env.began.to_string(),
            is_redacted: false,
            seed: Some(hex::encode(env.seed)),
            steps: contents.steps.clone(),
            result,
            clock: env.readings(),
        })
    }

    pub fn redacted(mut self, log: Arc<PluginLog>) -> Self {
        let config = self.subject.config.clone();
        let mut redactor = Redactor::of(Some(log), &self.documents(), &self.steps);
        if let Some(RecordedReview { asked, returned }) = &mut self.review {
            asked.documents_mut().iter_mut().chain(returned).for_each(|document| redactor.blob(document));
        }
        redactor.blob(&mut self.subject.config);
        self.subject.discovered.values_mut().for_each(|answer| redactor.value(answer));
        self.steps.iter_mut().for_each(|step| redactor.step(step));
        redactor.result(&mut self.result);
        self.seed.take_if(|_| redactor.saw_generated_secret);
        Self { is_redacted: redactor.has_hidden_any() || self.subject.config != config, ..self }
    }

    /// The config, and whatever else the call was given or returned.
    pub fn documents(&self) -> Vec<&Blob> {
        let reviewed = self.review.iter().flat_map(|review| review.asked.documents().iter().chain(&review.returned));
        [&self.subject.config].into_iter().chain(reviewed).collect()
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(self).expect("a Trace is plain data");
        json.push(b'\n');
        json
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Label {
            format: String,
            version: u64,
            written_by: Option<String>,
        }

        let text = decode_text_lossy(bytes);
        // A cut may have gone through the last character.
        let text = text.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(&text);
        let opening = format!(r#"{{"format":"{FORMAT}""#);
        let looks_like_one = text.chars().filter(|c| !c.is_whitespace()).zip(opening.chars()).all(|(a, b)| a == b);
        let label = match serde_json::from_str::<Label>(text) {
            Ok(label) if label.format == FORMAT => label,
            Err(error) if looks_like_one && error.is_eof() => bail!("it is cut short; copy or record it again"),
            Err(error) if looks_like_one => bail!("it is damaged at line {}; copy or record it again", error.line()),
            _ => bail!(NOT_A_TRACE),
        };
        ensure!(
            label.version == VERSION,
            "it is in version {} of the format, and this kubegraft reads version {VERSION}; upgrade kubegraft",
            label.version
        );
        let json = decode_text(bytes).ok().context("it is damaged; copy or record it again")?;
        let trace: Self = document::from_secret_json(json.as_bytes()).map_err(|problem| {
            match label.written_by.filter(|release| release != RELEASE) {
                Some(release) => anyhow!(
                    "it is damaged, or needs kubegraft {}, which wrote it: {problem}; use that, or record it again",
                    clip(&release, 32)
                ),
                None => anyhow!("it is damaged: {problem}; record it again"),
            }
        })?;
        trace.env().and(trace.subject.limits.check()).context("it is damaged; record it again")?;
        Ok(trace)
    }

    /// The clocks and random values that the call had.
    pub fn env(&self) -> Result<RecordedEnv> {
        let mut seed = [0; 32];
        self.seed.iter().try_for_each(|text| hex::decode_to_slice(text, &mut seed)).context("seed")?;
        let began = self.began.parse().map_err(|_| anyhow!("began: it is not a time"))?;
        let env = RecordedEnv::recorded(seed, began, self.clock.clone());
        // A single instance's readings are not recorded. The start of the call is the nearest that is known.
        Ok(if self.clock.is_empty() { env.freeze() } else { env })
    }
}

#[cfg(test)]
mod tests {
    use kubegraft_api::model::ClusterRef;
    use serde_json::json;

    use super::*;
    use crate::{
        capabilities::kube::KubeRequest,
        journal::{HostResponse, Journal},
    };

    fn trace(written: &serde_json::Value) -> Trace {
        let journal = Journal::whole(RecordedEnv::real());
        let request = KubeRequest::Create { cluster: ClusterRef::Home, object: written.into(), options: None }.into();
        journal.end(journal.begin(&request), &HostResponse::Bytes(written.into()));
        let text = || "a".to_owned();
        let subject = Subject {
            discovered: Discovered::new(),
            plugin: text(),
            digest: text(),
            module_version: text(),
            controller: text(),
            key: Key::new(None, "a"),
            namespace: text(),
            config: (&json!({})).into(),
            limits: Limits::default(),
        };
        Trace::new(subject, &journal.close(), CallResult::Done).unwrap().redacted(Arc::default())
    }

    #[test]
    fn every_truncation_is_called_one() {
        let json = trace(&json!({"kind": "ConfigMap", "data": {"a": "é"}})).to_json();
        assert_eq!(Trace::parse(&json).unwrap().to_json(), json);
        for length in 0..json.len() - 1 {
            let error = Trace::parse(&json[..length]).err().unwrap().to_string();
            assert!(error.contains("cut short"), "{length}: {error}");
        }
    }

    #[test]
    fn a_foreign_newer_or_damaged_file_is_called_that() {
        let good = String::from_utf8(trace(&json!({})).to_json()).unwrap();
        for (text, problem) in [
            ("\0asm".to_owned(), "not a kubegraft trace"),
            (r#"{"traceEvents": []}"#.to_owned(), "not a kubegraft trace"),
            (good.replace(r#""version": 1"#, r#""version": 2"#), "version 2 of the format"),
            (good.replace(r#""create""#, r#""crate""#), "did you mean `create`?"),
            (good.replace(r#""create""#, r#""new""#).replace(RELEASE, "99.0.0"), "needs kubegraft 99.0.0"),
            (good.replace("64Mi", "900Gi"), "damaged"),
            (good.replace(r#""seed": ""#, r#""seed": "x"#), "damaged"),
        ] {
            let error = format!("{:#}", Trace::parse(text.as_bytes()).err().unwrap());
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn invalid_bytes_are_damage_only_in_a_trace() {
        let error = |bytes: &[u8]| format!("{:#}", Trace::parse(bytes).err().unwrap());
        assert_eq!(error(b"\0asm\xff\x01"), NOT_A_TRACE);
        let mut json = trace(&json!({"a": "é"})).to_json();
        json.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = 0xff);
        assert_eq!(error(&json), "it is damaged; copy or record it again");
    }

    #[test]
    fn the_seed_goes_when_the_plugin_made_up_a_secret() {
        let plain = trace(&json!({"kind": "ConfigMap", "data": {"a": "b"}}));
        assert!(plain.seed.is_some() && !plain.is_redacted);
        let secret = trace(&json!({"kind": "Secret", "stringData": {"a": "b"}}));
        assert!(secret.seed.is_none() && secret.is_redacted);
    }
}
