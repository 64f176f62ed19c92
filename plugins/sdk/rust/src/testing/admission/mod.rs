//! Runs a request through the plugin's admission webhooks, in the API server's order.

mod matching;
mod submission;

use serde_json::{Value, json};

pub use self::submission::{Admission, Denial, Submission};
use super::{
    TestHost,
    cluster::from_json,
    fake::{decode_json, parse},
    world::Phase,
};
use crate::{Context, Error, Kind, Resource, Result};

impl TestHost {
    /// Calls the defaulters that match a request, and then the validators. An object is converted for a webhook that
    /// reads another version. Nothing is stored, and the CRD's schema plays no part.
    ///
    /// A denial is `Ok`. An `Err` is that of a conversion, or of a webhook whose failure policy is `Fail`.
    #[track_caller]
    pub fn admit<K: Resource>(&self, request: Submission<K>) -> Result<Admission<K>> {
        let served = self.admin("discover", json!({"kind": request.kind}));
        let Some(served) = served.get("bytes").map(decode_json) else {
            panic!(
                "the cluster does not serve {} of {}; give it the CRD",
                request.kind.name(),
                request.kind.api_version()
            )
        };
        let plural = parse(&served["plural"]);
        let mut review =
            Review { host: self, request, plural, denial: None, warnings: Vec::new(), ignored: Vec::new() };
        let webhooks = self.world.borrow().manifest["webhooks"].clone();
        let (mutating, validating): (Vec<_>, Vec<_>) = items(&webhooks).partition(|found| found["type"] == "Mutating");
        review.mutate(&mutating)?;
        if review.denial.is_none() {
            // The API server calls these all at once, so one denial does not spare the others.
            validating.iter().try_for_each(|webhook| review.call(webhook).map(drop))?;
        }
        let object = from_json(review.objects().next().expect("a request has an object"));
        Ok(Admission { object, denial: review.denial, warnings: review.warnings, ignored: review.ignored })
    }
}

/// A request on its way through the webhooks.
struct Review<'a, K> {
    host: &'a TestHost,
    request: Submission<K>,
    plural: String,
    denial: Option<Denial>,
    warnings: Vec<String>,
    ignored: Vec<Error>,
}

impl<K> Review<'_, K> {
    /// The new object and the old one, as far as the operation has them.
    fn objects(&self) -> impl Iterator<Item = &Value> {
        [&self.request.object, &self.request.old].into_iter().filter(|object| !object.is_null())
    }

    fn mutate(&mut self, webhooks: &[&Value]) -> Result<()> {
        // What each webhook left, if it has been called.
        let mut left = vec![None; webhooks.len()];
        for is_repeat in [false, true] {
            for (webhook, left) in webhooks.iter().zip(&mut left) {
                let is_stale = left.as_ref().is_some_and(|left| *left != self.request.object);
                let is_due = !is_repeat || is_stale && webhook["reinvocationPolicy"] == "IfNeeded";
                if is_due && self.denial.is_none() && self.call(webhook)? {
                    *left = Some(self.request.object.clone());
                }
            }
        }
        Ok(())
    }

    /// Calls a webhook if it matches, and says whether it did.
    fn call(&mut self, webhook: &Value) -> Result<bool> {
        let Some(version) = self.version_for(webhook) else { return Ok(false) };
        let name: String = parse(&webhook["name"]);
        let request = self.to_json(&version)?.to_string();
        let admitted = self.host.enter(Phase::Webhook, |manifest| manifest.admit(&name, request.as_bytes()));
        match admitted.with_context(|| format!("the webhook {name} failed")) {
            Ok(admission) => self.accept(name, serde_json::from_slice(&admission)?)?,
            Err(error) if webhook["failurePolicy"] == "Ignore" => self.ignored.push(error),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn accept(&mut self, webhook: String, admission: Value) -> Result<()> {
        for warning in items(&admission["warnings"]).map(parse) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        if admission["allowed"] == false {
            let message = admission["message"].as_str().unwrap_or_default().into();
            self.denial.get_or_insert(Denial {
                webhook,
                message,
                causes: items(&admission["causes"]).map(parse).collect(),
            });
        } else if let Some(object) = admission.get("object") {
            let submitted: String = parse(&self.request.object["apiVersion"]);
            self.request.object = self.host.convert_json(object.clone(), &submitted)?;
        }
        Ok(())
    }

    /// The AdmissionRequest, as far as the SDK reads it.
    fn to_json(&self, version: &str) -> Result<Value> {
        let Submission { operation, key, object, old, subresource, user, dry_run, .. } = &self.request;
        Ok(json!({
            "operation": operation, "namespace": key.namespace, "name": key.name, "subResource": subresource,
            "userInfo": user, "dryRun": dry_run,
            "object": self.in_version(object, version)?, "oldObject": self.in_version(old, version)?,
        }))
    }

    fn in_version(&self, object: &Value, version: &str) -> Result<Value> {
        let kind: &Kind = &self.request.kind;
        // A subresource of another kind, such as a Scale, is the same in every version.
        if version == kind.version() || object["kind"] != kind.name() {
            return Ok(object.clone());
        }
        assert!(
            self.host.converted_versions(kind).is_some(),
            "a webhook reads {} in {version}, and the plugin does not convert that kind; submit it in that version",
            kind.name()
        );
        self.host.convert_json(object.clone(), &format!("{}/{version}", kind.group()))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
