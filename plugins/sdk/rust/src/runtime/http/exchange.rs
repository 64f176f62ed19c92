//! One request and its response, over `wasi:http`.
//!
//! A WASI resource must be dropped before the one that it came from, which the order of locals ensures.

use std::time::Duration;

use super::{Client, Method, Request, Response, error::Problem, header::CONTENT_LENGTH};
use crate::host::{
    http::{
        outgoing_handler,
        types::{self, ErrorCode, Fields, IncomingResponse, OutgoingBody, OutgoingRequest, RequestOptions, Scheme},
    },
    io::{
        poll::{Pollable, poll},
        streams::StreamError,
    },
    timer,
};

const READ_SIZE: u64 = 64 << 10;

/// When the time for a request and its redirects is up.
pub(super) struct Deadline {
    timer: Pollable,
    allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Self {
        Self { timer: timer(nanos(allowed)), allowed }
    }

    /// Time that is up wins over an event that is ready, or an endless stream would never be cut off.
    fn wait_for(&self, event: &Pollable) -> Result<(), Problem> {
        if poll(&[&self.timer, event]).contains(&0) { Err(Problem::TimedOut(self.allowed)) } else { Ok(()) }
    }
}

pub(super) fn exchange(
    client: &Client,
    request: &Request<Vec<u8>>,
    deadline: &Deadline,
) -> Result<Response<Vec<u8>>, Problem> {
    let outgoing = head(request)?;
    let body = if request.body().is_empty() { None } else { Some(outgoing.body().map_err(broken)?) };
    let options = RequestOptions::new();
    // A host that lacks these is still held to the deadline. Without the last two, its own could be shorter.
    let _ = options.set_connect_timeout(Some(nanos(client.connect_timeout)));
    let _ = options.set_first_byte_timeout(Some(nanos(client.timeout)));
    let _ = options.set_between_bytes_timeout(Some(nanos(client.timeout)));
    let pending = outgoing_handler::handle(outgoing, Some(options)).map_err(Problem::Host)?;
    if let Some(body) = body {
        upload(body, request.body(), deadline)?;
    }
    deadline.wait_for(&pending.subscribe())?;
    let incoming = pending.get().ok_or(()).flatten().map_err(broken)?.map_err(Problem::Host)?;

    let mut response = Response::builder().status(incoming.status());
    for (name, value) in incoming.headers().entries() {
        response = response.header(name, value);
    }
    response.body(download(&incoming, client.response_limit, deadline)?).map_err(broken)
}

fn head(request: &Request<Vec<u8>>) -> Result<OutgoingRequest, Problem> {
    let given = request.headers().iter().filter(|(name, _)| **name != CONTENT_LENGTH);
    let mut headers: Vec<_> = given.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
    if !request.body().is_empty() || [Method::POST, Method::PUT, Method::PATCH].contains(request.method()) {
        headers.push((CONTENT_LENGTH.to_string(), request.body().len().to_string().into_bytes()));
    }
    let outgoing = OutgoingRequest::new(Fields::from_list(&headers).map_err(|_| Problem::BadHeader)?);
    let url = request.uri();
    let scheme = if url.scheme_str() == Some("http") { Scheme::Http } else { Scheme::Https };
    let target = url.query().map_or_else(|| url.path().into(), |query| format!("{}?{query}", url.path()));
    (outgoing.set_method(&method(request.method())))
        .and(outgoing.set_scheme(Some(&scheme)))
        .and(outgoing.set_authority(url.authority().map(|authority| authority.as_str())))
        .and(outgoing.set_path_with_query(Some(&target)))
        .map_err(|()| Problem::BadUrl)?;
    Ok(outgoing)
}

fn method(method: &Method) -> types::Method {
    match *method {
        Method::GET => types::Method::Get,
        Method::HEAD => types::Method::Head,
        Method::POST => types::Method::Post,
        Method::PUT => types::Method::Put,
        Method::PATCH => types::Method::Patch,
        Method::DELETE => types::Method::Delete,
        Method::OPTIONS => types::Method::Options,
        _ => types::Method::Other(method.to_string()),
    }
}

/// Only time fails an upload. If the stream breaks, the response or its error says why.
fn upload(body: OutgoingBody, mut bytes: &[u8], deadline: &Deadline) -> Result<(), Problem> {
    let stream = body.write().map_err(broken)?;
    loop {
        deadline.wait_for(&stream.subscribe())?;
        let Ok(room) = stream.check_write() else { return Ok(()) };
        if bytes.is_empty() {
            break;
        }
        let (chunk, rest) = bytes.split_at(bytes.len().min(room.try_into().unwrap_or(usize::MAX)));
        if stream.write(chunk).and_then(|()| stream.flush()).is_err() {
            return Ok(());
        }
        bytes = rest;
    }
    drop(stream);
    let _ = OutgoingBody::finish(body, None);
    Ok(())
}

fn download(response: &IncomingResponse, limit: usize, deadline: &Deadline) -> Result<Vec<u8>, Problem> {
    let body = response.consume().map_err(broken)?;
    let stream = body.stream().map_err(broken)?;
    let readable = stream.subscribe();
    let mut bytes = Vec::new();
    loop {
        deadline.wait_for(&readable)?;
        match stream.read(READ_SIZE) {
            Ok(chunk) if chunk.len() > limit - bytes.len() => return Err(Problem::TooLarge(limit)),
            Ok(chunk) => bytes.extend(chunk),
            Err(StreamError::Closed) => return Ok(bytes),
            Err(StreamError::LastOperationFailed(error)) => {
                return Err(Problem::Host(types::http_error_code(&error).unwrap_or(ErrorCode::HttpResponseIncomplete)));
            }
        }
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// For what a host that keeps to the protocol never returns.
fn broken<E>(_: E) -> Problem {
    Problem::Host(ErrorCode::HttpProtocolError)
}
