//! The interface `kube`: the manifest's rules, the test's faults, and then the cluster.

use serde_json::{Value, json};

use super::unsupported;
use crate::{
    ApiError, Verb,
    host::{Error, Key, Kind, Page, PatchType},
    testing::{
        Write,
        fake::{cluster_ref, decode, decode_json, encode, parse},
        records::verb_name,
        world::{Phase, with},
    },
};

pub(crate) struct Cluster(Option<String>);

impl Cluster {
    pub fn home() -> Self {
        with(|_, _| Self(None))
    }

    pub fn named(name: &str) -> Result<Self, Error> {
        super::call(json!({"named": {"name": name}}))?;
        Ok(Self(Some(name.into())))
    }

    pub fn connect(_kubeconfig: &[u8], _options: Option<&[u8]>) -> Result<Self, Error> {
        unsupported("`Client::connect`")
    }

    pub fn discover(&self, kind: &Kind) -> Result<Option<Vec<u8>>, Error> {
        let response = super::call(json!({"discover": {"cluster": cluster_ref(&self.0), "kind": kind_json(kind)}}))?;
        Ok(response.get("bytes").map(decode))
    }

    pub fn get(&self, kind: &Kind, key: &Key, options: Option<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.send(Verb::Get, about(kind, key), None, options)?.get("bytes").map(decode))
    }

    pub fn list(&self, kind: &Kind, namespace: Option<&str>, options: Option<&[u8]>) -> Result<Page, Error> {
        let response =
            self.send(Verb::List, json!({"kind": kind_json(kind), "namespace": namespace}), None, options)?;
        let items = response["page"]["items"].as_array().into_iter().flatten().map(decode).collect();
        Ok(Page { items, next: parse(&response["page"]["next"]) })
    }

    pub fn create(&self, object: &[u8], options: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        Ok(decode(&self.send(Verb::Create, json!({"object": encode(object)}), Some(object), options)?["bytes"]))
    }

    pub fn update(&self, object: &[u8], options: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        Ok(decode(&self.send(Verb::Update, json!({"object": encode(object)}), Some(object), options)?["bytes"]))
    }

    pub fn patch(
        &self,
        kind: &Kind,
        key: &Key,
        how: PatchType,
        patch: &[u8],
        options: Option<&[u8]>,
    ) -> Result<Vec<u8>, Error> {
        let mut fields = about(kind, key);
        fields["patch"] = encode(patch);
        fields["how"] = json!(match how {
            PatchType::Merge => "merge",
            PatchType::Json => "json",
            PatchType::Strategic => "strategic",
            PatchType::Apply => "apply",
        });
        Ok(decode(&self.send(Verb::Patch, fields, Some(patch), options)?["bytes"]))
    }

    pub fn delete(&self, kind: &Kind, key: &Key, options: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        Ok(decode(&self.send(Verb::Delete, about(kind, key), Some(b"null"), options)?["bytes"]))
    }

    /// Every write has a `body`, and no read has.
    fn send(&self, verb: Verb, mut fields: Value, body: Option<&[u8]>, options: Option<&[u8]>) -> Result<Value, Error> {
        let from_sdk = |json: &[u8]| serde_json::from_slice::<Value>(json).expect("the SDK sends JSON");
        fields["cluster"] = cluster_ref(&self.0);
        fields["options"] = json!(options.map(encode));
        let request = json!({verb_name(verb): fields});
        with(|world, phase| {
            if body.is_some() && phase == Phase::Route {
                return Err(ApiError::new(403, "Forbidden", "a router may read from a cluster, but not write").into());
            }
            if body.is_some() && phase == Phase::Webhook {
                // The host refuses it before a rule or a fault could.
                return Ok(world.fake.send(phase.command(&request))?);
            }
            let target = decode_json(&world.fake.send(json!({"review": request}))?["bytes"]);
            let resource: String = parse(&target["resource"]);
            let mut faults = world.faults.iter_mut().filter(|(cluster, _)| *cluster == self.0);
            let fault =
                faults.find_map(|(_, fault)| fault.claim(verb, &resource, &parse(&target["key"])).then_some(fault));
            match &fault {
                Some(fault) if verb == Verb::Get && fault.error.code == 404 => return Ok(json!("absent")),
                Some(fault) if !fault.lands || body.is_none() => return Err(fault.error.clone().into()),
                _ => {}
            }
            let response = world.fake.send(phase.command(&request))?;
            if options.is_some_and(|options| from_sdk(options)["dryRun"] == true) {
                return Ok(response);
            }
            if let Some(body) = body.map(from_sdk) {
                let key = crate::Key::of_json(&decode_json(&response["bytes"]));
                world.writes.push((self.0.clone(), Write { verb, resource, key, body }));
            }
            fault.map_or(Ok(response), |fault| Err(fault.error.clone().into()))
        })
    }
}

fn kind_json(kind: &Kind) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind})
}

fn about(kind: &Kind, key: &Key) -> Value {
    json!({"kind": kind_json(kind), "key": {"namespace": key.namespace, "name": key.name}})
}
