//! The interface `kube`: the host's checks, the test's faults, and then the server.

use serde::Deserialize;
use serde_json::{Value, json};

use super::unsupported;
use crate::{
    ApiError, Key, Kind, Verb,
    host::{self, Error, PatchType, bindings::kubegraft::controller::kube::Page},
    testing::{
        Write,
        server::{Selector, Server, Target, key_of, kind_of},
        world::{Phase, World, with},
    },
};

pub(crate) struct Cluster(Option<String>);

/// Those of a call's options that make a difference here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    dry_run: bool,
    field_manager: Option<String>,
    field_selector: String,
    force: bool,
    label_selector: String,
    metadata_only: bool,
    owner_uid: Option<String>,
    preconditions: Value,
    subresource: Option<String>,
}

impl Options {
    fn parse(json: Option<&[u8]>) -> Self {
        json.map_or_else(Self::default, |json| serde_json::from_slice(json).expect("the SDK sends valid options"))
    }

    fn present(&self, object: Value) -> Vec<u8> {
        let metadata =
            || json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]});
        if self.metadata_only { metadata().to_string() } else { object.to_string() }.into_bytes()
    }
}

/// A write, before it has been checked.
struct Request {
    verb: Verb,
    kind: Kind,
    key: Key,
    body: Value,
    /// Whether it is an update or an apply, which can create an object.
    replaces: bool,
}

impl Cluster {
    pub fn home() -> Self {
        with(|_, _| Self(None))
    }

    pub fn named(name: &str) -> Result<Self, Error> {
        let cluster = Self(Some(name.into()));
        if with(|world, _| world.servers.contains_key(&cluster.0)) {
            return Ok(cluster);
        }
        Err(ApiError::new(403, "Forbidden", format!("no watch or rule of the manifest names the cluster {name:?}"))
            .into())
    }

    pub fn connect(_kubeconfig: &[u8], _options: Option<&[u8]>) -> Result<Self, Error> {
        unsupported("`Client::connect`")
    }

    pub fn discover(&self, kind: &host::Kind) -> Result<Option<Vec<u8>>, Error> {
        let served = with(|world, _| world.server(&self.0).served(&own_kind(kind)));
        Ok(served.ok().map(|served| served.discovery().to_string().into_bytes()))
    }

    pub fn get(&self, kind: &host::Kind, key: &host::Key, options: Option<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let options = Options::parse(options);
        with(|world, _| {
            let target = self.target(world, Verb::Get, &own_kind(kind), &own_key(key), &options)?;
            match self.fault(world, Verb::Get, &target) {
                Some((error, _)) if error.code == 404 => Ok(None),
                Some((error, _)) => Err(error.into()),
                None => Ok(world.server(&self.0).get(&target).map(|object| options.present(object))),
            }
        })
    }

    pub fn list(&self, kind: &host::Kind, namespace: Option<&str>, options: Option<&[u8]>) -> Result<Page, Error> {
        let (kind, options) = (own_kind(kind), Options::parse(options));
        let selector = Selector::parse(&options.label_selector, &options.field_selector)?;
        with(|world, _| {
            let key = Key { namespace: namespace.map(Into::into), name: selector.only_name().into() };
            let target = world.server(&self.0).collection(&kind, key)?;
            world.manifest.authorize(&self.0, Verb::List, &target)?;
            if let Some((error, _)) = self.fault(world, Verb::List, &target) {
                return Err(error.into());
            }
            let is_wanted = |object: &Value| {
                let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
                selector.matches(object)
                    && (target.key.namespace.is_none() || target.key.namespace == key_of(object).namespace)
                    && options.owner_uid.as_ref().is_none_or(|uid| owners.any(|owner| owner["uid"] == **uid))
            };
            let items = world.server(&self.0).list(&kind).into_iter().filter(is_wanted);
            Ok(Page { items: items.map(|object| options.present(object)).collect(), next: None })
        })
    }

    pub fn create(&self, object: &[u8], options: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        let options = Options::parse(options);
        if let Some(subresource) = &options.subresource {
            unsupported(&format!("the subresource {subresource:?}"));
        }
        self.write(Request::of(Verb::Create, object), &options, Server::create)
    }

    pub fn update(&self, object: &[u8], options: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        self.write(Request::of(Verb::Update, object), &Options::parse(options), Server::update)
    }

    pub fn patch(
        &self,
        kind: &host::Kind,
        key: &host::Key,
        how: PatchType,
        patch: &[u8],
        options: Option<&[u8]>,
    ) -> Result<Vec<u8>, Error> {
        let options = Options::parse(options);
        let (kind, key, replaces) = (own_kind(kind), own_key(key), how == PatchType::Apply);
        let request = Request { kind, key, replaces, ..Request::of(Verb::Patch, patch) };
        self.write(request, &options, |server, target, patch, manager| match how {
            PatchType::Apply => server.apply(target, patch, manager, options.force),
            how => server.patch(target, how, patch, manager),
        })
    }

    pub fn delete(&self, kind: &host::Kind, key: &host::Key, options: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        let options = Options::parse(options);
        let request = Request { kind: own_kind(kind), key: own_key(key), ..Request::of(Verb::Delete, b"null") };
        self.write(request, &options, |server, target, _, _| server.delete(target, &options.preconditions))
    }

    fn write(
        &self,
        Request { verb, kind, key, body, replaces }: Request,
        options: &Options,
        send: impl FnOnce(&mut Server, &Target, Value, &str) -> Result<Value, ApiError>,
    ) -> Result<Vec<u8>, Error> {
        with(|world, phase| {
            if phase == Phase::Route {
                return Err(ApiError::new(403, "Forbidden", "a router may read from a cluster, but not write").into());
            }
            let target = self.target(world, verb, &kind, &key, options)?;
            if replaces && target.subresource.is_none() && body["metadata"]["uid"].is_null() {
                world.manifest.authorize(&self.0, Verb::Create, &target)?;
            }
            let fault = self.fault(world, verb, &target);
            if let Some((error, false)) = fault {
                return Err(error.into());
            }
            let manager = options.field_manager.clone().unwrap_or_else(|| world.plugin.clone());
            let server = world.server(&self.0);
            if options.dry_run {
                return Ok(send(&mut server.clone(), &target, body, &manager)?.to_string().into_bytes());
            }
            let reply = send(server, &target, body.clone(), &manager)?;
            world.writes.push((self.0.clone(), Write { verb, resource: target.resource(), key: key_of(&reply), body }));
            fault.map_or_else(|| Ok(reply.to_string().into_bytes()), |(error, _)| Err(error.into()))
        })
    }

    /// What a call is about, if the manifest allows it.
    fn target(
        &self,
        world: &mut World,
        verb: Verb,
        kind: &Kind,
        key: &Key,
        options: &Options,
    ) -> Result<Target, Error> {
        let target = Target { subresource: options.subresource.clone(), ..world.server(&self.0).target(kind, key)? };
        let mut as_rbac_sees_it = target.clone();
        if verb == Verb::Create {
            as_rbac_sees_it.key.name.clear();
        }
        world.manifest.authorize(&self.0, verb, &as_rbac_sees_it)?;
        match target.subresource.as_deref() {
            Some("status") if !target.served.has_status => {
                let message = format!("{} has no subresource \"status\"; enable it in the CRD", kind.name());
                Err(ApiError::new(400, "BadRequest", message).into())
            }
            None | Some("status") => Ok(target),
            Some(other) => unsupported(&format!("the subresource {other:?}")),
        }
    }

    /// The error that the test wants for a request, and whether a write lands all the same.
    fn fault(&self, world: &mut World, verb: Verb, target: &Target) -> Option<(ApiError, bool)> {
        let mut faults = world.faults.iter_mut().filter(|(cluster, _)| *cluster == self.0);
        faults.find_map(|(_, fault)| {
            fault.claim(verb, &target.resource(), &target.key).then(|| (fault.error.clone(), fault.lands))
        })
    }
}

impl Request {
    fn of(verb: Verb, body: &[u8]) -> Self {
        let body = serde_json::from_slice(body).expect("the SDK sends JSON");
        Self { verb, kind: kind_of(&body), key: key_of(&body), body, replaces: verb == Verb::Update }
    }
}

fn own_kind(kind: &host::Kind) -> Kind {
    Kind::new(kind.api_version.clone(), kind.kind.clone())
}

fn own_key(key: &host::Key) -> Key {
    Key { namespace: key.namespace.clone(), name: key.name.clone() }
}
