//! The chart's Service for webhooks, in a cluster that has no pods.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

use crate::{Host, HostBuilder, Installation, Kind, OrFail};

/// Does what kube-proxy would: it passes each new connection to the next ready replica.
pub struct Service {
    /// Where it listens.
    pub address: SocketAddr,
    endpoints: Arc<Mutex<Vec<SocketAddr>>>,
    proxy: JoinHandle<()>,
}

impl Service {
    /// Creates the Service, as an ExternalName that leads to loopback.
    pub async fn new(site: &Installation) -> Self {
        let spec = json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}});
        site.cluster.create(Kind::new("v1", "Service").object(&site.key("kubegraft-webhooks"), spec)).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.or_fail("listen on loopback");
        let address = listener.local_addr().or_fail("read the port");
        let endpoints = Arc::<Mutex<Vec<SocketAddr>>>::default();
        let ready = endpoints.clone();
        let proxy = tokio::spawn(async move {
            let (mut connections, mut turn) = (JoinSet::new(), 0_usize);
            while let Ok((mut client, _)) = listener.accept().await {
                turn += 1;
                let ready = ready.lock().clone();
                let Some(position) = turn.checked_rem(ready.len()) else { continue };
                connections.spawn(async move {
                    let mut server = TcpStream::connect(ready[position]).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Self { address, endpoints, proxy }
    }

    /// Begins a replica, with a port of its own for webhooks.
    pub fn replica(site: &Installation) -> HostBuilder {
        site.host().args(["--webhook-bind-address", "127.0.0.1:0"])
    }

    /// Where a replica serves webhooks, once it does.
    pub async fn address_of(host: &Host) -> SocketAddr {
        let line = host.wait_log(json!({"message": "serving webhooks"})).await;
        line["address"].as_str().unwrap_or_default().parse().or_fail("read the webhooks' address")
    }

    /// Waits until a replica is ready and serves webhooks, and gives it its share of new connections.
    pub async fn add(&self, host: &Host) {
        host.wait_log(json!({"message": "ready"})).await;
        let address = Self::address_of(host).await;
        self.endpoints.lock().push(address);
    }

    /// Gives a replica no new connections. Those that it has go on.
    pub async fn remove(&self, host: &Host) {
        let address = Self::address_of(host).await;
        self.endpoints.lock().retain(|other| *other != address);
    }

    /// Puts its port in place of 443, in what `kubegraft manifests` has printed.
    pub fn with_port(&self, mut objects: Vec<Value>) -> Vec<Value> {
        for object in &mut objects {
            for entry in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                entry["clientConfig"]["service"]["port"] = self.address.port().into();
            }
            if let Some(port) = object.pointer_mut("/spec/conversion/webhook/clientConfig/service/port") {
                *port = self.address.port().into();
            }
        }
        objects
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.proxy.abort();
    }
}
