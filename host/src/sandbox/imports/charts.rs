//! `kubegraft:controller/charts`.

use wasmtime::component::Resource;

use super::{Reply, reply};
use crate::{
    capabilities::Cluster,
    interface::Release,
    sandbox::{
        bindings::{
            charts,
            types::{Json, Key},
        },
        guest::Guest,
    },
};

fn to_json(release: Release) -> Json {
    serde_json::to_vec(&release).expect("a Release is plain data")
}

impl charts::Host for Guest {
    async fn status(&mut self, cluster: Resource<Cluster>, release: Key) -> Reply<Option<Json>> {
        let found = self.call.release_status(self.table.get(&cluster)?, &release.into()).await;
        reply(found.map(|found| found.map(to_json)))
    }

    async fn install(&mut self, cluster: Resource<Cluster>, release: Key, chart: Json) -> Reply<Json> {
        reply(self.call.install_chart(self.table.get(&cluster)?, &release.into(), &chart).await.map(to_json))
    }

    async fn uninstall(&mut self, cluster: Resource<Cluster>, release: Key) -> Reply<()> {
        reply(self.call.uninstall_chart(self.table.get(&cluster)?, &release.into()).await)
    }
}
