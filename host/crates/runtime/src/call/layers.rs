//! The layers of a live call and of a dry run. Each asks the request's own capability what to do.

use std::sync::Arc;

use async_trait::async_trait;

use super::{CallContext, Purpose, Service, Stop};
use crate::{
    capabilities::HostRequest,
    journal::{HostResponse, Journal},
};

/// Writes each request and its response in the journal.
pub(super) struct Record<S>(pub Journal, pub S);

#[async_trait]
impl<S: Service> Service for Record<S> {
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        let Self(journal, inner) = self;
        let pending = journal.begin(request);
        let response = inner.call(request).await?;
        journal.end(pending, &response);
        Ok(response)
    }
}

/// Refuses what the manifest or the call's purpose rules out.
pub(super) struct Authorize<S>(pub Arc<CallContext>, pub S);

#[async_trait]
impl<S: Service> Service for Authorize<S> {
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        let Self(context, inner) = self;
        let by_purpose = if context.purpose == Purpose::Webhook { request.check_for_webhook() } else { Ok(()) };
        match by_purpose.and_then(|()| request.authorize(context)) {
            Ok(()) => inner.call(request).await,
            Err(refusal) => Ok(HostResponse::Error(refusal)),
        }
    }
}

/// Carries each request out.
pub(super) struct Live(pub Arc<CallContext>);

#[async_trait]
impl Service for Live {
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        Ok(request.execute(&self.0).await.unwrap_or_else(HostResponse::Error))
    }
}

/// Carries out the reads, has the API server check the writes, and withholds the rest.
pub(super) struct DryRun(pub Arc<CallContext>);

#[async_trait]
impl Service for DryRun {
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        Ok(request.dry_run(&self.0).await.unwrap_or_else(HostResponse::Error))
    }
}

/// Lets the plugin in a dry run go on as if its writes had happened. It is above [`Record`], so that the journal holds
/// what the server said, and not what was made up.
pub(super) struct Simulate<S>(pub Arc<CallContext>, pub S);

#[async_trait]
impl<S: Service> Service for Simulate<S> {
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        let Self(context, inner) = self;
        request.simulate(context, inner.call(request).await?)
    }
}
