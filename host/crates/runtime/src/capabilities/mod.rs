//! What a plugin can do. Each folder is one capability: its requests, the WIT imports that make them, and an
//! implementation of [`Capability`].

pub mod charts;
pub mod events;
mod imports;
pub mod keygen;
pub mod kube;
pub mod listen;
pub mod manager;
pub mod network;
mod request;
pub mod state;

use std::fmt::Display;

use anyhow::Result;
use kubegraft_api::{Error, interface::Manifest};

pub(crate) use self::imports::add_to_linker;
use crate::{
    call::{CallContext, Stop},
    grants::Grants,
    journal::{HostResponse, Redactor},
};

// A revision's grants are checked in this order.
request::capabilities! {
    Kube(kube::KubeRequest),
    Network(network::HttpRequest),
    Listen(listen::ListenerRequest),
    Charts(charts::ChartRequest),
    Events(events::EventRequest),
    State(state::StateRequest),
    Keygen(keygen::KeygenRequest),
    Manager(manager::ManagerRequest),
}

impl HostRequest {
    /// Refuses what a webhook may not do. The API server may call it for a dry run, twice, or on any replica.
    pub fn check_for_webhook(&self) -> Result<(), Error> {
        match self {
            Self::State(_) => Err(Error::forbidden(
                "a webhook cannot use `state`, which only the leader has; read an object from the cluster instead",
            )),
            // The administrator has granted the server, and only the plugin knows which of its methods change anything.
            Self::Network(_) => Ok(()),
            _ if self.properties().effect == Effect::Read => Ok(()),
            _ => Err(Error::forbidden("a webhook can only read; write in `reconcile`")),
        }
    }
}

/// How the requests of one capability are granted, run, dry-run, recorded and redacted. No method has a default, so a
/// capability does not compile until it has decided each.
///
/// `Display` says in one line what a request is for, with names but no contents. Traces store requests, so a variant
/// or a field may be added, but none may change.
pub(crate) trait Capability: Display {
    /// What the capability keeps for the length of one call, in [`CallContext::states`].
    type CallState: Default;

    /// Runs once for each revision, and fails if the manifest asks for more than the administrator has granted. It may
    /// narrow `grants` to what the revision will hold.
    async fn check_grants(manifest: &Manifest, grants: &mut Grants) -> Result<()>;

    /// Runs before each request, and refuses one that the manifest or the call's purpose rules out.
    fn authorize(&self, call: &CallContext) -> Result<(), Error>;

    /// Carries out the request, with a limit on everything that the plugin chooses.
    async fn execute(&self, call: &CallContext) -> Result<HostResponse, Error>;

    /// Runs in place of [`Self::execute`] in a dry run, and must change nothing. A request that cannot be tried
    /// without effect gets [`HostResponse::Withheld`].
    async fn dry_run(&self, call: &CallContext) -> Result<HostResponse, Error>;

    /// Turns the response that a dry run recorded into the one that the plugin gets, so that it goes on as if its
    /// writes had happened. This stops the call if no believable response can be made up.
    fn simulate(&self, call: &CallContext, response: HostResponse) -> Result<HostResponse, Stop>;

    /// Runs in place of [`Self::execute`] in a plugin's unit tests. If those cannot imitate the request, it fails with
    /// [`Error::not_imitated`].
    fn fake(&self, fake: &mut dyn FakeBackend) -> Result<HostResponse, Error>;

    /// How the journal, a replay and a crash test treat the request.
    fn properties(&self) -> Properties;

    /// Roughly how many bytes a journal spends on keeping the request.
    fn size(&self) -> usize;

    /// Cuts the request down to a few hundred bytes that still say what it was, for a journal that is full.
    fn abridge(&mut self);

    /// Takes the secrets out of the request.
    fn redact(&mut self, redactor: &mut Redactor);

    /// Takes the secrets out of a response to the request.
    fn redact_response(&self, response: &mut HostResponse, redactor: &mut Redactor);
}

/// What `kubegraft test-host` holds in memory for a plugin's unit tests.
pub trait FakeBackend {
    fn kube(&mut self, request: &kube::KubeRequest) -> Result<HostResponse, Error>;
    fn charts(&mut self, request: &charts::ChartRequest) -> Result<HostResponse, Error>;
    fn listen(&mut self, request: &listen::ListenerRequest) -> Result<HostResponse, Error>;
    fn event(&mut self, request: &events::EventRequest) -> Result<HostResponse, Error>;
    fn state(&mut self, request: &state::StateRequest) -> Result<HostResponse, Error>;
}

/// What the layers need to know of a request.
#[derive(Clone, Copy)]
pub struct Properties {
    pub effect: Effect,
    /// Whether a server responds, and not the host. Its failure then counts as an outage, and not against the plugin.
    pub is_remote: bool,
    /// Whether it runs beside the call, so that its order among the other requests is a matter of timing.
    pub is_concurrent: bool,
    /// Whether a journal that is full must still keep it, in order to know which values to redact.
    pub bears_secrets: bool,
    /// Whether `diff` may give the new revision the response that the old one got for an equal request.
    pub is_shareable: bool,
}

/// What a request changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Read,
    /// It is sent without any promise that it arrives, so no plugin depends on it.
    Notify,
    Write,
}
