//! The widget example on kube-rs, with no sandbox, for the benchmarks.

mod reconcile;
mod widget;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use futures::StreamExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource,
    runtime::{Controller, WatchStreamExt, controller, reflector, watcher},
};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{reconcile::Context, widget::Widget};

/// As many as a plugin has by default.
const WORKERS: u16 = 4;
const RETRY_AFTER: Duration = Duration::from_millis(50);

static RECONCILES: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("{}", json!({"message": "serving metrics", "address": listener.local_addr()?}));
    tokio::spawn(serve_metrics(listener));

    let client = Client::try_default().await?;
    let ((widgets, widget_writer), (maps, map_writer)) = (reflector::store(), reflector::store());
    let widget_events = watcher(Api::<Widget>::all(client.clone()), watcher::Config::default());
    let widget_events = widget_events.default_backoff().modify(strip).reflect(widget_writer).applied_objects();
    let map_events = watcher(Api::<ConfigMap>::all(client.clone()), watcher::Config::default());
    let map_events = map_events.default_backoff().modify(strip).reflect(map_writer).touched_objects();

    let retry = |_, _: &_, _| controller::Action::requeue(RETRY_AFTER);
    Controller::for_stream(widget_events, widgets)
        .owns_stream(map_events)
        .with_config(controller::Config::default().concurrency(WORKERS))
        .shutdown_on_signal()
        .run(reconcile::reconcile, retry, Arc::new(Context { client, maps }))
        .for_each(async |_| _ = RECONCILES.fetch_add(1, Relaxed))
        .await;
    Ok(())
}

fn strip(object: &mut impl Resource) {
    object.meta_mut().managed_fields = None;
}

/// Under controller-runtime's name, so that the benchmarks can ask all three alike.
async fn serve_metrics(listener: TcpListener) {
    let count = async |_| {
        let line = format!("controller_runtime_reconcile_total {}\n", RECONCILES.load(Relaxed));
        Ok::<_, Infallible>(http::Response::new(line))
    };
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(count)));
    }
}
