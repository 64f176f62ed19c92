//! One open port.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::{Arc, LazyLock},
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::{Semaphore, SemaphorePermit},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{connection, desk::Line};
use crate::interface::Connection;

const MAX_CONNECTIONS: usize = 256;

/// Listeners and their connections get half of the process's files, so that watches always have some.
static FILES: LazyLock<Semaphore> = LazyLock::new(|| {
    // The usual soft limit of 1024 exists for programs that call `select`.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Semaphore::new(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize / 2)
});

/// Dropping it frees the port at once, and cuts its connections.
pub(super) struct Socket {
    pub address: SocketAddr,
    /// Shared with the task that accepts, which would let go of the port only when next polled.
    door: Arc<Mutex<Option<Door>>>,
    _accepting: AbortOnDropHandle<()>,
    _file: SemaphorePermit<'static>,
}

struct Door {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Socket {
    pub fn bind(address: SocketAddr, tls: Option<TlsAcceptor>, line: Line, span: Span) -> io::Result<Self> {
        let _file =
            FILES.try_acquire().map_err(|_| io::Error::other("too many sockets are open; raise `ulimit -n`"))?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // The connections of an earlier listener linger in TIME_WAIT.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let door = Arc::new(Mutex::new(Some(Door { listener: socket.listen(MAX_CONNECTIONS as u32)?, tls })));
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accept(door.clone(), line).instrument(span)));
        Ok(Self { address, door, _accepting, _file })
    }

    /// Applies to connections from now on.
    pub fn set_tls(&self, tls: Option<TlsAcceptor>) {
        if let Some(door) = &mut *self.door.lock() {
            door.tls = tls;
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.door.lock().take();
    }
}

async fn accept(door: Arc<Mutex<Option<Door>>>, line: Line) {
    let mut connections = JoinSet::new();
    loop {
        let arrival = poll_fn(|context| {
            while let Poll::Ready(Some(_)) = connections.poll_join_next(context) {}
            let Some(Door { listener, tls }) = &*door.lock() else { return Poll::Pending };
            listener.poll_accept(context).map_ok(|(stream, peer)| (stream, peer, tls.clone()))
        });
        let Ok((stream, peer, tls)) = arrival.await else {
            // Probably out of memory or files, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let room = line.desk.connections.clone().try_acquire_owned().ok().zip(FILES.try_acquire().ok());
        let Some(room) = room.filter(|_| connections.len() < MAX_CONNECTIONS) else {
            tracing::debug!(%peer, "turned a connection away, as too many are open");
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (connection, line) = (Connection { peer, tls: tls.is_some() }, line.clone());
        let served = async move {
            let _room = room;
            if let Err(error) = connection::serve(stream, tls, connection, line).await {
                tracing::debug!(%peer, error = format!("{error:#}"), "a connection ended early");
            }
        };
        connections.spawn(served.in_current_span());
    }
}
