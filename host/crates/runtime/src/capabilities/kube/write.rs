//! Creates, updates, patches and deletes, for real or as a dry run.

use bytes::Bytes;
use http::Method;
use kubegraft_api::{
    Error,
    interface::{ByteSize, Propagation, Verb},
    model::{Head, Key, Kind, Names, Object},
};
use kubegraft_informer::{
    cache::Target,
    client::{PatchType, Request},
};
use serde::Deserialize;
use serde_json::json;

use super::{Cluster, Operation, options};
use crate::{
    call::CallContext,
    journal::{AffectedObject, Blob, DryRunWrite, HostResponse},
};

/// The API server's own limit.
pub(super) const MAX_BODY: ByteSize = ByteSize(3 << 20);
/// Someone else's write between a dry run's two requests would look like the plugin's.
const DRY_RUN_ATTEMPTS: usize = 3;

/// The error quotes nothing, as the body may be a Secret.
pub(super) fn head_of(body: &[u8]) -> Result<Head, Error> {
    check_size(body)?;
    let head: Head = serde_json::from_slice(body).map_err(|error| {
        Error::bad_request(format_args!("the object is malformed at line {}, column {}", error.line(), error.column()))
    })?;
    if !head.has_kind() {
        return Err(Error::bad_request("the object needs an apiVersion and a kind"));
    }
    Ok(head)
}

fn check_size(body: &[u8]) -> Result<(), Error> {
    let length = body.len() as u64;
    if length > MAX_BODY.0 {
        return Err(Error::too_large(format_args!("the body is {length} bytes long, and the limit is {MAX_BODY}")));
    }
    Ok(())
}

/// A write that is authorized, and ready to be sent or to be tried as a dry run.
pub(in crate::capabilities) struct Write {
    operation: Operation,
    verb: Verb,
    target: Target,
    /// Only the path; `to_request` adds the options and the body.
    request: Request,
    body: Body,
}

enum Body {
    Object(Method, Bytes),
    Patch(PatchType, Bytes),
    DeleteOptions,
}

impl CallContext {
    pub(super) async fn prepare_create(
        &self,
        cluster: &Cluster,
        object: Bytes,
        json: Option<&[u8]>,
    ) -> Result<Write, Error> {
        let head = head_of(&object)?;
        let operation = self.begin_write(cluster, &head.kind(), json, Verb::Create).await?;
        let namespace = operation.required_namespace(head.metadata.namespace.as_deref())?;
        let (target, name) = match (head.name(), &operation.options.subresource) {
            (None, None) => (Target::Unnamed(namespace.map(Into::into)), None),
            (name, subresource) => {
                let name = name.unwrap_or_default();
                (Target::Object(operation.key(namespace, name)?), subresource.as_ref().map(|_| name))
            }
        };
        operation.authorize(Verb::Create, namespace, name)?;
        let request = operation.path(namespace, name)?;
        Ok(Write { operation, verb: Verb::Create, target, request, body: Body::Object(Method::POST, object) })
    }

    pub(in crate::capabilities) async fn prepare_update(
        &self,
        cluster: &Cluster,
        object: Bytes,
        json: Option<&[u8]>,
    ) -> Result<Write, Error> {
        let head = head_of(&object)?;
        let operation = self.begin_write(cluster, &head.kind(), json, Verb::Update).await?;
        let key = operation.key(head.metadata.namespace.as_deref(), head.name().unwrap_or_default())?;
        operation.authorize(Verb::Update, key.namespace.as_deref(), Some(&key.name))?;
        operation.authorize_upsert(&key, &head)?;
        operation.write_to(key, Verb::Update, Body::Object(Method::PUT, object))
    }

    pub(super) async fn prepare_patch(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        key: &Key,
        how: PatchType,
        patch: Bytes,
        json: Option<&[u8]>,
    ) -> Result<Write, Error> {
        check_size(&patch)?;
        let operation = self.begin_write(cluster, kind, json, Verb::Patch).await?;
        let key = operation.key(key.namespace.as_deref(), &key.name)?;
        operation.authorize(Verb::Patch, key.namespace.as_deref(), Some(&key.name))?;
        if how == PatchType::Apply {
            operation.authorize_upsert(&key, &head_of(&patch)?)?;
        }
        operation.write_to(key, Verb::Patch, Body::Patch(how, patch))
    }

    pub(in crate::capabilities) async fn prepare_delete(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        key: &Key,
        json: Option<&[u8]>,
    ) -> Result<Write, Error> {
        let operation = self.begin_write(cluster, kind, json, Verb::Delete).await?;
        let key = operation.key(key.namespace.as_deref(), &key.name)?;
        operation.authorize(Verb::Delete, key.namespace.as_deref(), Some(&key.name))?;
        operation.write_to(key, Verb::Delete, Body::DeleteOptions)
    }

    async fn begin_write(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        json: Option<&[u8]>,
        verb: Verb,
    ) -> Result<Operation, Error> {
        let options = options(json, verb)?;
        let parent = options.parent.as_ref().map(|parent| Kind::new(&parent.api_version, &parent.kind));
        Operation::new(self.revision.clone(), cluster, parent.as_ref().unwrap_or(kind), options).await
    }
}

impl Write {
    pub async fn send(self, call: &CallContext) -> Result<HostResponse, Error> {
        let filter = call.states.kube.delete_filter.lock().clone();
        if let (Some(filter), Verb::Delete, Target::Object(key)) = (filter, self.verb, &self.target) {
            filter.check(&self.operation, key).await?;
        }
        let request = self.to_request();
        let written = self.operation.write(self.verb, self.target.clone(), &request).await?;
        call.states.kube.note_changes(written.change);
        if let Some(stored) = written.object.as_ref().filter(|_| !written.is_removed) {
            self.check_status(call, &request, stored);
        }
        let reply = written.object.map_or(Blob(written.reply), |object| object.to_plugins_json(false).into());
        Ok(HostResponse::Bytes(reply))
    }

    /// Has the API server check the write without storing it, and gets the stored object to compare its reply with.
    pub(super) async fn dry_run(mut self, call: &CallContext) -> Result<HostResponse, Error> {
        // A plugin that asks for a dry run itself expects nothing to change.
        if std::mem::replace(&mut self.operation.options.dry_run, true) {
            return self.send(call).await;
        }
        let request = self.to_request();
        let Self { operation, verb, target, .. } = self;
        let tried = |reply, object| Ok(HostResponse::DryRunWrite(Box::new(DryRunWrite { reply, object })));
        for _ in 0..DRY_RUN_ATTEMPTS {
            let written = operation.write(verb, target.clone(), &request).await?;
            let key = match (&target, &written.object) {
                _ if !operation.is_about_the_object() => return tried(written.into_reply(), None),
                (Target::Object(key), _) => key.clone(),
                (Target::Unnamed(_), object) => object.as_ref().ok_or_else(|| operation.malformed_reply())?.key.clone(),
            };
            let tried_on = written.object.as_ref().map(|object| object.version);
            let (stored, version) = match (verb, tried_on) {
                // An object that only a dry run has made has no version.
                (Verb::Create, _) | (Verb::Update | Verb::Patch, Some(None)) => (None, None),
                _ => operation.stored(&key).await?,
            };
            if version.zip(tried_on.flatten()).is_none_or(|(stored, tried_on)| stored == tried_on) {
                let kind = operation.resource.kind.clone();
                let is_generated = matches!(target, Target::Unnamed(_));
                let affected = AffectedObject { kind, key, stored, is_removed: written.is_removed, is_generated };
                return tried(written.into_reply(), Some(affected));
            }
        }
        Err(Error::new(409, "Conflict", "the object keeps changing"))
    }

    fn to_request(&self) -> Request {
        let Operation { context, options, .. } = &self.operation;
        let with_options = || {
            self.request
                .clone()
                .param("fieldManager", options.field_manager.as_ref().unwrap_or(&context.settings.plugin))
                .param_if("fieldValidation", options.field_validation.map(|level| format!("{level:?}")))
                .param_if("dryRun", options.dry_run.then_some("All"))
        };
        match &self.body {
            Body::Object(method, object) => with_options().with_body(method.clone(), object.clone()),
            Body::Patch(how, patch) => {
                with_options().param_if("force", options.force.then_some(true)).with_patch(*how, patch.clone())
            }
            Body::DeleteOptions => {
                // With a body, the API server ignores the query string, dryRun included.
                let body = json!({
                    "apiVersion": "v1",
                    "kind": "DeleteOptions",
                    "dryRun": options.dry_run.then_some(["All"]),
                    "gracePeriodSeconds": options.grace_period_seconds,
                    "preconditions": options.preconditions,
                    // As in kubectl. The API server's own default would orphan the Pods of a Job.
                    "propagationPolicy": match options.propagation_policy {
                        Some(Propagation::Unset) => None,
                        given => Some(given.unwrap_or(Propagation::Background)),
                    },
                });
                self.request.clone().with_body(Method::DELETE, body.to_string())
            }
        }
    }

    /// The API server gives no warning when it ignores a status.
    fn check_status(&self, call: &CallContext, request: &Request, stored: &Object) {
        let Operation { resource, options, .. } = &self.operation;
        let mut unstored = call.states.kube.unstored_statuses.lock();
        if options.subresource.is_some() {
            unstored.forget(&resource.kind, &stored.key);
        } else if resource.subresources.iter().any(|name| name == "status") {
            unstored.check(&resource.kind, &stored.key, request.body(), || stored.to_json(false));
        }
    }
}

/// The outcome of a write.
pub(super) struct Written {
    pub reply: Bytes,
    /// The reply, if it is an object of the kind.
    object: Option<Object>,
    is_removed: bool,
    /// None for a dry run.
    pub change: Option<u64>,
}

impl Written {
    /// Without `managedFields`, whose times would differ between any two dry runs.
    fn into_reply(self) -> Blob {
        self.object.map_or(Blob(self.reply), |object| object.to_json(false).into())
    }
}

/// The UID that a delete removed at once, if it did, and whether its reply is a Status.
fn removed_uid(reply: &[u8], object: &Object) -> (Option<String>, bool) {
    #[derive(Deserialize)]
    struct Status {
        details: Names,
    }

    let head: Head = serde_json::from_slice(reply).unwrap_or_default();
    if head.kind == "Status" && head.api_version == "v1" {
        return (serde_json::from_slice::<Status>(reply).ok().and_then(|status| status.details.uid), true);
    }
    ((object.is_finalized || head.metadata.deletion_timestamp.is_none()).then(|| object.uid.to_string()), false)
}

impl Operation {
    /// Sends a write and records it, so that later reads wait for the cache to show it.
    pub(super) async fn write(&self, verb: Verb, target: Target, request: &Request) -> Result<Written, Error> {
        let Self { context, cluster, resource, options, .. } = self;
        context.wait_for_write_budget().await;
        let pending = (!options.dry_run).then(|| context.resources.writes.begin(self.kind_id(), target));
        let reply = match cluster.client.send_to(resource, request).await {
            Ok(reply) => reply,
            Err(error) => {
                if let Some(pending) = pending.filter(|_| !error.is_inconclusive()) {
                    pending.refused();
                }
                return Err(error);
            }
        };

        let object = self.parse(&reply)?;
        let (removed, is_status) = match verb {
            Verb::Delete => removed_uid(&reply, &object),
            // A write that removes the last finalizer deletes the object, and the reply still has the old
            // resourceVersion.
            _ => (object.is_finalized.then(|| object.uid.to_string()), false),
        };
        let is_removed = removed.is_some();
        let change = pending.map(|pending| match removed {
            Some(uid) => {
                pending.removed(&uid);
                Object::removal_id(&uid)
            }
            None => {
                pending.stored(&object);
                if self.is_about_the_object() {
                    self.expect(&object);
                }
                object.write_id()
            }
        });
        Ok(Written { reply, object: (self.is_about_the_object() && !is_status).then_some(object), is_removed, change })
    }

    /// Gets the object and its version. An account that may only write it gets just its name.
    pub(super) async fn stored(&self, key: &Key) -> Result<(Option<Blob>, Option<u64>), Error> {
        let kind = &self.resource.kind;
        let request = Request::to(&self.resource, key.namespace.as_deref(), Some(&key.name), None)?;
        match self.cluster.client.send_to(&self.resource, &request).await {
            Ok(reply) => {
                let object = Object::parse(kind, &reply).map_err(|_| self.malformed_reply())?;
                Ok((Some(object.to_json(false).into()), object.version))
            }
            Err(error) if error.code == 403 => {
                let named = json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": key.name}});
                Ok((Some((&named).into()), None))
            }
            Err(error) if error.is_not_found() => Ok((None, None)),
            Err(error) => Err(error),
        }
    }

    /// An update or an apply can create its object, unless a UID ties it to an existing one. The API
    /// server then checks `create` against the name, and so does this.
    fn authorize_upsert(&self, key: &Key, head: &Head) -> Result<(), Error> {
        if self.options.subresource.is_some() || head.metadata.uid.as_ref().is_some_and(|uid| !uid.is_empty()) {
            return Ok(());
        }
        self.authorize(Verb::Create, key.namespace.as_deref(), Some(&key.name)).map_err(|error| Error {
            message: format!("{error}, or send metadata.uid so that this write cannot create"),
            ..error
        })
    }

    fn path(&self, namespace: Option<&str>, name: Option<&str>) -> Result<Request, Error> {
        Request::to(&self.resource, namespace, name, self.options.subresource.as_deref())
    }

    fn write_to(self, key: Key, verb: Verb, body: Body) -> Result<Write, Error> {
        let request = self.path(key.namespace.as_deref(), Some(&key.name))?;
        Ok(Write { operation: self, verb, target: Target::Object(key), request, body })
    }
}
