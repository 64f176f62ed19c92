//! A plugin's HTTP request: checked against its manifest, and written in the journal.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Body;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    HttpError, Timeouts,
    http::{MAX_BODY, ReplyBody, origin_of, send},
};
use crate::{
    api::Error,
    capabilities::{Call, Context, Log},
    journal::{Answer, Ask, Blob, Headers, Journal, Stop},
};

const MAX_OPEN_PER_CALL: usize = 16;

/// Of all the bodies of a call that is recorded or rehearsed, which are held whole.
const MAX_HELD_BYTES: usize = 128 << 20;

/// Counts the requests that one call has open, and the bytes that may still be held for it.
#[derive(Default)]
pub(crate) struct OpenRequests(Option<(Arc<Semaphore>, Arc<Semaphore>)>);

impl OpenRequests {
    pub fn are_any(&self) -> bool {
        self.0.as_ref().is_some_and(|(free, _)| free.available_permits() < MAX_OPEN_PER_CALL)
    }
}

/// What a request needs of its call, beside which it runs.
struct Errand {
    context: Result<Arc<Context>, Error>,
    log: Log,
    open: Option<OwnedSemaphorePermit>,
    room: Arc<Semaphore>,
    timeouts: Timeouts,
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

impl Call {
    /// Sends a request, if the manifest requests the origin and the operator grants it. An error's
    /// `reason` is that of [`HttpError::reason`].
    pub fn exchange_http<B>(
        &mut self,
        request: Request<B>,
        timeouts: Timeouts,
    ) -> impl Future<Output = Result<Response<ReplyBody>, Error>> + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let fresh = || (Arc::new(Semaphore::new(MAX_OPEN_PER_CALL)), Arc::new(Semaphore::new(MAX_HELD_BYTES)));
        let (free, room) = self.open_requests.0.get_or_insert_with(fresh).clone();
        let (context, log) = (self.context().cloned(), self.log.clone());
        let errand = Errand { context, log, open: free.try_acquire_owned().ok(), room, timeouts };
        let (journal, is_rehearsal) = (self.journal.clone(), self.rehearsal.is_some());
        async move {
            if is_rehearsal || journal.chance().is_some() {
                return errand.exchange_whole(&journal, request, is_rehearsal).await;
            }
            // Bodies stream through, so the journal gets only the heads.
            let pending = journal.begin(&ask(&request, Blob::default())).map_err(stopped)?;
            let sent = errand.send(request).await;
            let answer = sent.as_ref().map(|response| answer(response, Blob::default()));
            journal.end(pending, &answer.unwrap_or_else(|error| Answer::Error(error.clone())));
            sent
        }
    }
}

impl Errand {
    async fn exchange_whole<B>(
        self,
        journal: &Journal,
        request: Request<B>,
        is_rehearsal: bool,
    ) -> Result<Response<ReplyBody>, Error>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let room = self.room.clone();
        let body = hold(Limited::new(body, MAX_BODY.0 as usize).map_err(broken), &room).await?;
        let request = Request::from_parts(head, Full::new(body.clone()));
        let ask = ask(&request, Blob(body));
        let mut pending = journal.begin(&ask).map_err(stopped)?;
        let perform = async {
            let (head, body) = self.send(request).await?.into_parts();
            let body = hold(body.map_err(coded), &room).await?;
            Ok(answer(&Response::from_parts(head, ()), Blob(body)))
        };
        let answer = match pending.scripted.take() {
            Some(answer) => answer,
            None if is_rehearsal => Answer::Withheld,
            None => perform.await.unwrap_or_else(Answer::Error),
        };
        journal.end(pending, &answer);
        match answer {
            Answer::Http { status, headers, body } => {
                let head = Response::builder().status(status);
                let head = headers.iter().fold(head, |head, (name, value)| head.header(name, &**value));
                head.body(Full::new(body.0).map_err(|never| match never {}).boxed_unsync()).map_err(broken)
            }
            Answer::Error(error) => Err(error),
            _ => Err(stopped(journal.stop(Stop::Withheld(ask.to_string())))),
        }
    }

    async fn send<B>(self, request: Request<B>) -> Result<Response<ReplyBody>, Error>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { context, log, open, timeouts, .. } = self;
        let sent = async {
            let context = context.map_err(|error| HttpError::Invalid(error.message))?;
            let open = open.ok_or(HttpError::TooManyOpen(MAX_OPEN_PER_CALL))?;
            let origin = origin_of(&request)?;
            if !context.manifest.capabilities.network.iter().any(|requested| requested.includes(&origin)) {
                return Err(HttpError::NotRequested(origin));
            }
            context.home.write_deadline().map_err(|_| HttpError::NotLeader)?;
            Ok((send(&context.network(), request, timeouts).await?, open))
        };
        // wasi:http gives the guest only a code, which does not say what to change.
        let explain = |error: &HttpError| {
            if error.is_refusal() {
                log.warn(&format!("refused a request: {error}"));
            }
        };
        let (response, open) = sent.await.inspect_err(explain).map_err(coded)?;
        // wasmtime tells the guest only that a body failed. This also holds the permit until the body goes.
        let span = tracing::Span::current();
        let report = move |error| {
            let _ = &open;
            span.in_scope(|| log.warn(&format!("a reply was cut off: {error}")));
            error
        };
        Ok(response.map(|body| body.map_err(report).boxed_unsync()))
    }
}

async fn hold(body: impl Body<Data = Bytes, Error = Error>, room: &Semaphore) -> Result<Bytes, Error> {
    let (mut body, mut whole) = (std::pin::pin!(body), Vec::new());
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        let full = |_| Error::new(413, "HttpResponseBodySize", "the call's bodies are too large to record");
        room.try_acquire_many(data.len() as u32).map_err(full)?.forget();
        whole.extend(data);
    }
    Ok(whole.into())
}

fn ask<B>(request: &Request<B>, body: Blob) -> Ask {
    let (method, url) = (request.method().to_string(), request.uri().to_string());
    Ask::Http { method, url, headers: pairs(request.headers()), body }
}

fn answer<B>(response: &Response<B>, body: Blob) -> Answer {
    Answer::Http { status: response.status().as_u16(), headers: pairs(response.headers()), body }
}

fn pairs(headers: &HeaderMap) -> Headers {
    headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec().into())).collect()
}

fn coded(error: HttpError) -> Error {
    Error { reason: error.reason().to_owned(), ..error.into() }
}

fn broken<E>(_: E) -> Error {
    Error::new(400, "HttpProtocolError", "the message is malformed")
}

fn stopped(stop: Stop) -> Error {
    Error::new(403, "HttpRequestDenied", stop)
}
