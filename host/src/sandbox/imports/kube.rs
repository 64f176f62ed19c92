//! `kubegraft:controller/kube`.

use wasmtime::component::Resource;

use super::{Reply, reply};
use crate::{
    api::{self, PatchType},
    capabilities::Cluster,
    sandbox::{
        bindings::{
            kube,
            types::{Json, Key, Kind},
        },
        guest::Guest,
    },
};

type Handle = Resource<Cluster>;

impl Guest {
    fn handle_to(&mut self, cluster: Cluster) -> wasmtime::Result<Handle> {
        self.clusters += 1;
        Ok(self.table.push(cluster)?)
    }

    fn hand_out(&mut self, cluster: Result<Cluster, api::Error>) -> Reply<Handle> {
        match cluster {
            Ok(cluster) => self.handle_to(cluster).map(Ok),
            Err(error) => reply(Err(error)),
        }
    }
}

impl kube::Host for Guest {}

impl kube::HostCluster for Guest {
    async fn home(&mut self) -> wasmtime::Result<Handle> {
        self.handle_to(self.call.context()?.cluster(None)?)
    }

    async fn named(&mut self, name: String) -> Reply<Handle> {
        self.hand_out(self.call.context().and_then(|context| context.cluster(Some(&name))))
    }

    async fn connect(&mut self, kubeconfig: Vec<u8>, options: Option<Json>) -> Reply<Handle> {
        let cluster = self.call.connect(&kubeconfig, options.as_deref()).await;
        self.hand_out(cluster)
    }

    async fn discover(&mut self, cluster: Handle, kind: Kind) -> Reply<Option<Json>> {
        reply(self.call.discover(self.table.get(&cluster)?, &kind.into()).await)
    }

    async fn get(&mut self, cluster: Handle, kind: Kind, key: Key, options: Option<Json>) -> Reply<Option<Json>> {
        let cluster = self.table.get(&cluster)?;
        reply(self.call.get(cluster, &kind.into(), key.namespace.as_deref(), &key.name, options.as_deref()).await)
    }

    async fn list(
        &mut self,
        cluster: Handle,
        kind: Kind,
        namespace: Option<String>,
        options: Option<Json>,
    ) -> Reply<kube::Page> {
        let page =
            self.call.list(self.table.get(&cluster)?, &kind.into(), namespace.as_deref(), options.as_deref()).await;
        reply(page.map(|page| kube::Page { items: page.items, next: page.next }))
    }

    async fn create(&mut self, cluster: Handle, object: Json, options: Option<Json>) -> Reply<Json> {
        reply(self.call.create(self.table.get(&cluster)?, object, options.as_deref()).await)
    }

    async fn update(&mut self, cluster: Handle, object: Json, options: Option<Json>) -> Reply<Json> {
        reply(self.call.update(self.table.get(&cluster)?, object, options.as_deref()).await)
    }

    async fn patch(
        &mut self,
        cluster: Handle,
        kind: Kind,
        key: Key,
        how: kube::PatchType,
        patch: Json,
        options: Option<Json>,
    ) -> Reply<Json> {
        let how = match how {
            kube::PatchType::Merge => PatchType::Merge,
            kube::PatchType::Json => PatchType::Json,
            kube::PatchType::Strategic => PatchType::Strategic,
            kube::PatchType::Apply => PatchType::Apply,
        };
        let (cluster, key) = (self.table.get(&cluster)?, (key.namespace.as_deref(), key.name.as_str()));
        reply(self.call.patch(cluster, kind.into(), key, how, patch, options.as_deref()).await)
    }

    async fn delete(&mut self, cluster: Handle, kind: Kind, key: Key, options: Option<Json>) -> Reply<Json> {
        let cluster = self.table.get(&cluster)?;
        reply(self.call.delete(cluster, kind.into(), key.namespace.as_deref(), &key.name, options.as_deref()).await)
    }

    async fn drop(&mut self, cluster: Handle) -> wasmtime::Result<()> {
        self.table.delete(cluster)?;
        self.clusters -= 1;
        Ok(())
    }
}
