//! Access reviews and token reviews. They are sent as creates and store nothing, so they count as reads.

use bytes::Bytes;
use http::Method;
use kubegraft_api::{Error, interface::Verb};
use kubegraft_informer::client::Request;

use super::{Cluster, Operation, options, write::head_of};
use crate::{call::CallContext, journal::HostResponse};

/// The API server serves these itself, and every kind in them is a review.
const API_VERSIONS: [&str; 2] = ["authentication.k8s.io/v1", "authorization.k8s.io/v1"];

pub(super) fn is_review(object: &[u8]) -> bool {
    // Most creates are thus not parsed once more.
    memchr::memmem::find(object, b"Review\"").is_some()
        && head_of(object).is_ok_and(|head| API_VERSIONS.contains(&&*head.api_version))
}

impl CallContext {
    pub(super) async fn review(
        &self,
        cluster: &Cluster,
        object: Bytes,
        json: Option<&[u8]>,
    ) -> Result<HostResponse, Error> {
        let head = head_of(&object)?;
        let operation =
            Operation::new(self.revision.clone(), cluster, &head.kind(), options(json, Verb::Create)?).await?;
        let namespace = operation.required_namespace(head.metadata.namespace.as_deref())?;
        operation.authorize(Verb::Create, namespace, None)?;
        let request = Request::to(&operation.resource, namespace, None, None)?.with_body(Method::POST, object);
        // The reply's `managedFields` have the time, which would differ between two dry runs.
        let reply = operation.parse(&cluster.client.send_to(&operation.resource, &request).await?)?;
        Ok(HostResponse::Bytes(reply.to_json(false).into()))
    }
}
