//! `kubegraft:controller/kube`.

use wasmtime::component::Resource;

use super::Reply;
use crate::{
    api::PatchType,
    journal::{Ask, Blob, Place},
    sandbox::{
        bindings::{
            kube,
            types::{Json, Key, Kind},
        },
        guest::Guest,
    },
};

type Handle = Resource<Place>;

impl Guest {
    fn handle_to(&mut self, place: Place) -> wasmtime::Result<Handle> {
        self.clusters += 1;
        Ok(self.table.push(place)?)
    }

    async fn open_cluster(&mut self, ask: Ask) -> Reply<Handle> {
        match self.ask(ask).await? {
            Ok(place) => self.handle_to(place).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }
}

impl kube::Host for Guest {}

impl kube::HostCluster for Guest {
    async fn home(&mut self) -> wasmtime::Result<Handle> {
        // `info` and `describe` have no settings, and no cluster either.
        self.call.settings()?;
        self.handle_to(Place::Home)
    }

    async fn named(&mut self, name: String) -> Reply<Handle> {
        self.open_cluster(Ask::Named { name }).await
    }

    async fn connect(&mut self, kubeconfig: Vec<u8>, options: Option<Json>) -> Reply<Handle> {
        self.open_cluster(Ask::Connect { kubeconfig: kubeconfig.into(), options: options.map(Blob::from) }).await
    }

    async fn discover(&mut self, cluster: Handle, kind: Kind) -> Reply<Option<Json>> {
        self.ask(Ask::Discover { cluster: self.place(&cluster)?, kind: kind.into() }).await
    }

    async fn get(&mut self, cluster: Handle, kind: Kind, key: Key, options: Option<Json>) -> Reply<Option<Json>> {
        let (cluster, options) = (self.place(&cluster)?, options.map(Blob::from));
        self.ask(Ask::Get { cluster, kind: kind.into(), key: key.into(), options }).await
    }

    async fn list(
        &mut self,
        cluster: Handle,
        kind: Kind,
        namespace: Option<String>,
        options: Option<Json>,
    ) -> Reply<kube::Page> {
        let (cluster, options) = (self.place(&cluster)?, options.map(Blob::from));
        self.ask(Ask::List { cluster, kind: kind.into(), namespace, options }).await
    }

    async fn create(&mut self, cluster: Handle, object: Json, options: Option<Json>) -> Reply<Json> {
        let (cluster, options) = (self.place(&cluster)?, options.map(Blob::from));
        self.ask(Ask::Create { cluster, object: object.into(), options }).await
    }

    async fn update(&mut self, cluster: Handle, object: Json, options: Option<Json>) -> Reply<Json> {
        let (cluster, options) = (self.place(&cluster)?, options.map(Blob::from));
        self.ask(Ask::Update { cluster, object: object.into(), options }).await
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
        let (cluster, options) = (self.place(&cluster)?, options.map(Blob::from));
        self.ask(Ask::Patch { cluster, kind: kind.into(), key: key.into(), how, patch: patch.into(), options }).await
    }

    async fn delete(&mut self, cluster: Handle, kind: Kind, key: Key, options: Option<Json>) -> Reply<Json> {
        let (cluster, options) = (self.place(&cluster)?, options.map(Blob::from));
        self.ask(Ask::Delete { cluster, kind: kind.into(), key: key.into(), options }).await
    }

    async fn drop(&mut self, cluster: Handle) -> wasmtime::Result<()> {
        self.table.delete(cluster)?;
        self.clusters -= 1;
        Ok(())
    }
}
