//! Turns an AdmissionReview or a ConversionReview into a call of a plugin, and its answer into the reply.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header::CONTENT_TYPE, request::Parts};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use kubegraft_api::interface::{ByteSize, GoDuration};
use kubegraft_common::memory::budget;
use kubegraft_runtime::{
    journal::Blob,
    plugin::{AdmissionRequest, Verdict, Webhooks},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::time::{Instant, timeout_at};

use crate::{Route, Server};

/// The API server repeats this to whoever has sent a probe.
pub const PROBE_ANSWER: &str = "the kubegraft host has been reached";

/// There is room for two objects of the API server's own limit of 3Mi, as in controller-runtime.
const MAX_ADMISSION: ByteSize = ByteSize(7 << 20);
/// A smaller request is within what the memory budget allows each call anyway.
const COUNTED_FROM: u64 = 256 << 10;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The host answers this much before the API server gives up, so that the client learns which plugin was late.
const LONGEST_MARGIN: Duration = Duration::from_millis(500);
const PLUGIN_SEEN_WITHIN: Duration = Duration::from_secs(1);

type Response = http::Response<Full<Bytes>>;

/// The API server treats any of these as its failure policy says, and passes the message on.
struct Refusal(StatusCode, String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a, Request> {
    api_version: &'a str,
    kind: &'a str,
    request: Request,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a, Response> {
    api_version: &'a str,
    kind: &'a str,
    response: Response,
}

#[derive(Deserialize)]
struct ConversionRequest<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse<'a> {
    uid: String,
    result: Value,
    converted_objects: Vec<&'a RawValue>,
}

/// `route` is None for a path with no valid token.
pub(crate) async fn answer(server: &Server, route: Option<Route<'_>>, head: &Parts, body: Incoming) -> Response {
    let (status, json) = match try_answer(server, route, head, body).await {
        Ok(json) => (StatusCode::OK, json),
        Err(Refusal(status, message)) => {
            tracing::debug!(status = status.as_u16(), message, "refused a webhook request");
            let code = status.as_u16();
            let json =
                json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message});
            (status, json.to_string().into())
        }
    };
    let mut response = Response::new(Bytes::from(json).into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn try_answer(
    server: &Server,
    route: Option<Route<'_>>,
    head: &Parts,
    body: Incoming,
) -> Result<Vec<u8>, Refusal> {
    let deadline = deadline(head.uri.query());
    let refuse = |status, message: &str| Refusal(status, message.to_owned());
    let route = route.ok_or_else(|| {
        refuse(StatusCode::FORBIDDEN, "this path has no valid token, which the kubegraft host gives to API servers")
    })?;
    let limit = match route {
        Route::Admit { .. } => MAX_ADMISSION,
        Route::Convert { .. } => ByteSize(2 * budget().page_bytes()),
        Route::Probe { .. } => return Err(refuse(StatusCode::FORBIDDEN, PROBE_ANSWER)),
    };
    if head.method != Method::POST {
        return Err(refuse(StatusCode::METHOD_NOT_ALLOWED, "a webhook takes only POST"));
    }
    if head.headers.get(CONTENT_TYPE).is_none_or(|it| !it.as_bytes().starts_with(b"application/json")) {
        return Err(refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a webhook takes only application/json"));
    }
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over the limit of {limit}"));
    let size = body.size_hint().exact().unwrap_or(limit.0);
    if size > limit.0 {
        return Err(too_large());
    }
    let webhooks = server.plugin(route.plugin(), PLUGIN_SEEN_WITHIN).await.ok_or_else(|| {
        let message = format!("this kubegraft host has no plugin {} with webhooks", route.plugin());
        Refusal(StatusCode::SERVICE_UNAVAILABLE, message)
    })?;

    let review = async {
        let collected = timeout_at(deadline, Limited::new(body, limit.0 as usize).collect()).await;
        let body = match collected {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(_)) => return Err(refuse(StatusCode::BAD_REQUEST, "the request is cut short")),
            Err(_) => return Err(refuse(StatusCode::REQUEST_TIMEOUT, "the request did not arrive in time")),
        };
        match route {
            Route::Admit { webhook, .. } => admit(&webhooks, webhook, &body, deadline).await,
            Route::Convert { .. } | Route::Probe { .. } => convert(&webhooks, &body, deadline).await,
        }
    };
    if size < COUNTED_FROM {
        return review.await;
    }
    // The plugin's calls share this claim. It has room for the request, for what they return, and for the reply.
    let claim = budget().host_account().claim_for_handler(u64::MAX);
    let mut hold = claim.hold();
    match timeout_at(deadline, hold.resize(3 * size)).await {
        Ok(Ok(())) => claim.scope(review).await,
        _ => Err(refuse(StatusCode::SERVICE_UNAVAILABLE, "the kubegraft host has no memory to spare for this request")),
    }
}

/// The API server says how long it will wait.
fn deadline(query: Option<&str>) -> Instant {
    let given = query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("timeout=")));
    let given = given.and_then(|text| text.parse::<GoDuration>().ok());
    let timeout = given.map_or(LONGEST_TIMEOUT, |given| given.0.min(LONGEST_TIMEOUT));
    Instant::now() + timeout - LONGEST_MARGIN.min(timeout / 10)
}

/// An error quotes nothing of the request.
fn parse<'a, Request: Deserialize<'a>>(body: &'a [u8], api_version: &str, kind: &str) -> Result<Request, Refusal> {
    let review = serde_json::from_slice::<Review<Request>>(body).ok();
    let review = review.filter(|review| (review.api_version, review.kind) == (api_version, kind));
    review.map(|review| review.request).ok_or_else(|| malformed(api_version, kind))
}

fn malformed(api_version: &str, kind: &str) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, format!("the request is no {kind} of {api_version}"))
}

fn reply(api_version: &str, kind: &str, response: impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Reply { api_version, kind, response }).expect("a reply is plain data")
}

fn part_of(body: &Bytes, json: &RawValue) -> Blob {
    Blob(body.slice_ref(json.get().as_bytes()))
}

async fn admit(webhooks: &Webhooks, webhook: &str, body: &Bytes, deadline: Instant) -> Result<Vec<u8>, Refusal> {
    let (api_version, kind) = ("admission.k8s.io/v1", "AdmissionReview");
    let json: &RawValue = parse(body, api_version, kind)?;
    let request: AdmissionRequest = serde_json::from_str(json.get()).map_err(|_| malformed(api_version, kind))?;
    let verdict = webhooks.admit(webhook, &request, part_of(body, json), deadline).await;
    let verdict = verdict.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(reply(api_version, kind, admission_response(&request, verdict)))
}

fn admission_response(request: &AdmissionRequest, Verdict { admission, patch }: Verdict) -> Value {
    let mut response = json!({"uid": request.uid, "allowed": admission.allowed});
    if !admission.warnings.is_empty() {
        response["warnings"] = json!(admission.warnings);
    }
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(serde_json::to_vec(&patch).expect("a patch is plain data")).into();
    }
    if !admission.causes.is_empty() {
        let (group, kind, name) = (&request.kind.group, &request.kind.kind, &request.name);
        response["status"] = json!({
            "code": 422,
            "reason": "Invalid",
            "message": format!("{kind} {name:?} is invalid: {}", admission.reasons()),
            "details": {"group": group, "kind": kind, "name": name, "causes": admission.causes},
        });
    } else if !admission.allowed {
        response["status"] = json!({"code": 403, "reason": "Forbidden", "message": admission.message});
    }
    response
}

async fn convert(webhooks: &Webhooks, body: &Bytes, deadline: Instant) -> Result<Vec<u8>, Refusal> {
    let (api_version, kind) = ("apiextensions.k8s.io/v1", "ConversionReview");
    let ConversionRequest { uid, desired_api_version, objects } = parse(body, api_version, kind)?;
    let objects = objects.into_iter().map(|object| part_of(body, object)).collect();
    let (result, converted) = match webhooks.convert(objects, &desired_api_version, deadline).await {
        Ok(converted) => (json!({"status": "Success"}), converted),
        Err(message) => (json!({"status": "Failure", "message": message}), Vec::new()),
    };
    let converted = converted.iter().map(|object| serde_json::from_slice(object).expect("each has been parsed"));
    Ok(reply(api_version, kind, ConversionResponse { uid, result, converted_objects: converted.collect() }))
}
