//! An InMemoryCluster gets an endpoint once its Cluster owns it.

use anyhow::Result;
use kubegraft_tests::{Kind, json, key_of};

use super::{Scene, Stage, Suggestion};
use crate::demo::{
    narration::{fields, heading, say},
    samples,
};

pub const SCENE: Scene = Scene {
    plugin: "inmemory-cluster",
    home_setup: &["crds.yaml"],
    service_setup: &[],
    play: |stage| Box::pin(play(stage)),
};

async fn play(Stage { home, .. }: &Stage) -> Result<Vec<Suggestion<'_>>> {
    const OUTCOME: &[&str] = &["spec.controlPlaneEndpoint", "status.ready", "metadata.finalizers"];

    heading("inmemory-cluster: Cluster API's in-memory infrastructure provider");
    say("We create a Cluster and its InMemoryCluster.");
    let created = samples::create(home, SCENE.plugin, "objects.yaml").await?;
    let (owner, infrastructure) = (created.find("Cluster")?, created.find("InMemoryCluster")?);
    let (kind, key) = (Kind::of(infrastructure), key_of(infrastructure));
    fields(infrastructure, OUTCOME);

    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
    });
    home.patch(kind, &key, json!({"metadata": {"ownerReferences": [reference]}})).await;
    let ready = home.wait_for(kind, &key, |infrastructure| infrastructure["status"]["ready"] == true).await;
    say("Standing in for Cluster API, we make the Cluster its owner. The plugin reserves it an endpoint.");
    fields(&ready, OUTCOME);

    Ok(vec![Suggestion::new("Look at the InMemoryCluster", home, "get inmemorycluster", &key, "-o yaml")])
}
