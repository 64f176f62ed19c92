//! Describes a revision again with what the cluster serves, if its manifest depends on that.

use kubegraft_sandbox::Discovered;
use serde_json::Value;

use super::{Candidate, review::unanswered};
use crate::plugin::revision::{ActivationError, Cause, Revision};

/// A program asks one question after another, and each takes a `describe`.
const MAX_ROUNDS: usize = 64;

impl Candidate {
    /// Each attempt to load a revision asks afresh, since it may be waiting for a CRD.
    pub(in crate::plugin) async fn discover(&mut self) -> Result<(), ActivationError> {
        let mut discovered = Discovered::new();
        let mut revision = self.revision.clone();
        for _ in 0..MAX_ROUNDS {
            for path in &revision.manifest.discovery {
                if !discovered.contains_key(path) {
                    discovered.insert(path.clone(), self.document(path).await?);
                }
            }
            if revision.manifest.discovery.is_empty() || discovered == revision.module.discovered() {
                self.revision = revision;
                return Ok(());
            }
            let Revision { module, config, namespace, grants, .. } = revision;
            let described = async {
                Revision::new(module.configured(&config, discovered.clone())?, config, &namespace, &grants).await
            };
            // The cluster may come to serve what it lacks.
            let retry = |error| ActivationError::retry_soon(Cause::InvalidConfig, format_args!("{error:#}"));
            revision = described.await.map_err(retry)?;
        }
        let problem = format_args!("its manifest still asks for more discovery after {MAX_ROUNDS} answers");
        Err(ActivationError::permanent(Cause::InvalidModule, problem))
    }

    async fn document(&self, path: &str) -> Result<Value, ActivationError> {
        match self.home.discovery_document(path).await {
            Ok(None) => Ok(Value::Null),
            Ok(Some(json)) => self.home.decode(&json).map_err(unanswered),
            Err(error) if error.code == 403 => Err(ActivationError::retry_soon(Cause::MissingRights, error)),
            Err(error) => Err(unanswered(error)),
        }
    }
}
