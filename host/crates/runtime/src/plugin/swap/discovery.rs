//! Describes a revision again with what the cluster serves and holds, if its manifest depends on that.

use kubegraft_api::{
    Error,
    interface::{ByteSize, Read, Verb},
    model::Query,
};
use kubegraft_informer::client::Request;
use kubegraft_sandbox::Discovered;
use serde_json::{Value, json};

use super::Candidate;
use crate::plugin::revision::{ActivationError, Cause, Revision};

/// A program asks one question after another, and each takes a `describe`.
const MAX_ROUNDS: usize = 64;
/// Each instance and each trace has a copy of the answers.
const MAX_ANSWERS: ByteSize = ByteSize(8 << 20);

impl Candidate {
    /// Each attempt to load a revision asks afresh, since it may be waiting for a CRD.
    pub(in crate::plugin) async fn discover(&mut self) -> Result<(), ActivationError> {
        let mut discovered = Discovered::new();
        let mut revision = self.revision.clone();
        for _ in 0..MAX_ROUNDS {
            for path in &revision.manifest.discovery {
                if !discovered.contains_key(path) {
                    keep(&mut discovered, path, self.document(path).await)?;
                }
            }
            for (name, read) in &revision.manifest.reads {
                if !discovered.contains_key(name) {
                    keep(&mut discovered, name, self.read(&revision, read).await)?;
                }
            }
            if discovered.is_empty() || discovered == revision.module.discovered() {
                self.revision = revision;
                return Ok(());
            }
            let Revision { module, config, namespace, grants, .. } = revision;
            let described = async {
                Revision::new(module.configured(&config, discovered.clone())?, config, &namespace, &grants).await
            };
            // The cluster may come to have what it lacks.
            let retry = |error| ActivationError::retry_soon(Cause::InvalidConfig, format_args!("{error:#}"));
            revision = described.await.map_err(retry)?;
        }
        let problem = format_args!("its manifest still asks for more after {MAX_ROUNDS} answers");
        Err(ActivationError::permanent(Cause::InvalidModule, problem))
    }

    async fn document(&self, path: &str) -> Result<Value, Error> {
        self.home.discovery_document(path).await?.map_or(Ok(Value::Null), |json| self.home.decode(&json))
    }

    /// A read that no rule allows is answered with a Status, as RBAC would answer the program.
    async fn read(&self, Revision { manifest, grants, .. }: &Revision, read: &Read) -> Result<Value, Error> {
        let resource = self.home.resolve(&read.kind()).await?;
        let namespace = read.namespace.as_deref().filter(|_| resource.namespaced);
        let access = match read.name.as_deref() {
            Some(name) => resource.access(None, Verb::Get, namespace, Some(name)),
            None => resource.access(None, Verb::List, namespace, read.field_selector.only_name()),
        };
        if !access.is_allowed_by(&manifest.rules) {
            let message = format!("the plugin's manifest does not allow it to {access}");
            return Ok(json!({"kind": "Status", "code": 403, "reason": "Forbidden", "message": message}));
        }
        // Which namespaces a selector selects is not known yet.
        if !grants.confinement.allows(&access) || (resource.namespaced && grants.confinement.selector.is_some()) {
            return Err(Error::forbidden(format_args!("the plugin is confined, so it cannot {access}")));
        }
        let request = match read.name.as_deref() {
            Some(name) => Request::to(&resource, namespace, Some(name), None)?.metadata_only(read.metadata_only),
            None => {
                let (labels, fields) = (read.label_selector.clone(), read.field_selector.clone());
                let query = Query { namespace: namespace.map(str::to_owned), labels, fields, ..Query::default() };
                Request::select(&resource, &query)?.metadata_list_only(read.metadata_only)
            }
        };
        match self.home.get_for_call(&resource, &request).await {
            Err(error) if error.is_not_found() => Ok(Value::Null),
            Ok(json) if json.len() as u64 > MAX_ANSWERS.0 => Err(too_much()),
            json => self.home.decode(&json?),
        }
    }
}

fn too_much() -> Error {
    Error::too_large(format_args!("the answers are over {MAX_ANSWERS} in all"))
}

fn keep(discovered: &mut Discovered, name: &str, answer: Result<Value, Error>) -> Result<(), ActivationError> {
    let kept = answer.and_then(|answer| {
        discovered.insert(name.to_owned(), answer);
        if json!(discovered).to_string().len() as u64 > MAX_ANSWERS.0 { Err(too_much()) } else { Ok(()) }
    });
    kept.map_err(|error| {
        let cause = match error.code {
            _ if error.is_not_served() => Cause::MissingKind,
            403 => Cause::MissingRights,
            400 | 413 => Cause::InvalidConfig,
            _ => Cause::ClusterUnavailable,
        };
        ActivationError::retry_soon(cause, format_args!("cannot read {name:.200}, which it needs to set up: {error}"))
    })
}
