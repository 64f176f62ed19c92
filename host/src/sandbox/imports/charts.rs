//! `kubegraft:controller/charts`.

use wasmtime::component::Resource;

use super::Reply;
use crate::{
    journal::{Ask, Place},
    sandbox::{
        bindings::{
            charts,
            types::{Json, Key},
        },
        guest::Guest,
    },
};

impl charts::Host for Guest {
    async fn status(&mut self, cluster: Resource<Place>, release: Key) -> Reply<Option<Json>> {
        self.ask(Ask::ReleaseStatus { cluster: self.place(&cluster)?, release: release.into() }).await
    }

    async fn install(&mut self, cluster: Resource<Place>, release: Key, chart: Json) -> Reply<Json> {
        self.ask(Ask::Install { cluster: self.place(&cluster)?, release: release.into(), chart: chart.into() }).await
    }

    async fn uninstall(&mut self, cluster: Resource<Place>, release: Key) -> Reply<()> {
        self.ask(Ask::Uninstall { cluster: self.place(&cluster)?, release: release.into() }).await
    }
}
