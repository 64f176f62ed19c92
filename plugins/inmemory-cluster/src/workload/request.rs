//! Reads a request's path, query and body.

use kubegraft_sdk::http::{
    HeaderName, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    Address, Resource, Status,
    admission::{MAX_OBJECT_BYTES, is_name},
    protobuf,
    resources::path_of,
    selector::Selector,
};

pub const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// A watch keeps its selectors in its cursor, which the host limits.
const MAX_QUERY_BYTES: usize = 4 << 10;

/// The objects that a path names.
pub struct Target {
    pub resource: &'static Resource,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Target {
    pub fn parse(path: &str) -> Result<Self, Status> {
        let not_served = || {
            let message = "the server could not find the requested resource; an in-memory cluster has only a few \
                           built-in kinds, and no subresources";
            Status::new(404, "NotFound", message)
        };
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let (root, rest) = segments.split_at_checked(if path.starts_with("/api/") { 2 } else { 3 }).unzip();
        let (namespace, plural, name) = match rest.unwrap_or_default() {
            ["namespaces", namespace, plural, name @ ..] => (Some(namespace), plural, name),
            [plural, name @ ..] => (None, plural, name),
            [] => return Err(not_served()),
        };
        let fits = |resource: &&Resource| {
            let is_in_scope =
                if resource.is_namespaced { namespace.is_some() || name.is_empty() } else { namespace.is_none() };
            root.unwrap_or_default().join("/") == path_of(resource.api_version) && is_in_scope && name.len() <= 1
        };
        let resource = Resource::named(plural).filter(fits).ok_or_else(not_served)?;
        let decode = |segment: &&str| match percent_decode_str(segment).decode_utf8() {
            Ok(name) if is_name(&name) => Ok(name.into_owned()),
            _ => Err(Status::bad_request("a name in the path must have 1 to 253 characters, without `/` or `%`")),
        };
        Ok(Self {
            resource,
            namespace: namespace.map(decode).transpose()?,
            name: name.first().map(decode).transpose()?,
        })
    }

    /// Whether it does not span namespaces.
    pub fn is_one_place(&self) -> bool {
        self.namespace.is_some() || !self.resource.is_namespaced
    }

    pub fn address(&self) -> Option<Address<'_>> {
        self.name.as_deref().map(|name| self.member(name))
    }

    pub fn member<'a>(&'a self, name: &'a str) -> Address<'a> {
        Address { resource: self.resource, namespace: self.namespace.as_deref().unwrap_or_default(), name }
    }

    /// What an object of its kind must meet to be among these, and selected by `query`.
    pub fn selector(&self, query: &Query) -> Result<Selector, Status> {
        let selector = Selector::parse(self.resource, &query.labels, &query.fields)?;
        Ok(selector.and_metadata("namespace", self.namespace.as_deref()).and_metadata("name", self.name.as_deref()))
    }
}

/// A request's options. `limit` is not among them, as a server may always send a whole list.
#[derive(Default)]
pub struct Query {
    labels: String,
    fields: String,
    pub is_watch: bool,
    pub is_dry_run: bool,
    /// None for "any version".
    pub version: Option<u64>,
    pub timeout_seconds: Option<u64>,
    pub wants_bookmarks: bool,
    pub wants_initial_events: Option<bool>,
    pub wants_table: bool,
}

impl Query {
    pub fn parse(request: &Request<Vec<u8>>) -> Result<Self, Status> {
        let text = request.uri().query().unwrap_or_default();
        if text.len() > MAX_QUERY_BYTES {
            return Err(Status::new(414, "BadRequest", "the query is over the limit of 4Ki"));
        }
        let mut query = Self { wants_table: wants_table(header(request, ACCEPT))?, ..Self::default() };
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let is_set = value != "0" && !value.eq_ignore_ascii_case("false");
            let number = || match value.parse() {
                Err(_) if !value.is_empty() => Err(Status::bad_request(format_args!("{name} must be a whole number"))),
                parsed => Ok(parsed.ok().filter(|number| *number > 0)),
            };
            match &*name {
                "labelSelector" => query.labels = value.into(),
                "fieldSelector" => query.fields = value.into(),
                "watch" => query.is_watch = is_set,
                "dryRun" if value == "All" => query.is_dry_run = true,
                "dryRun" => return Err(Status::bad_request("dryRun must be All")),
                "resourceVersion" => query.version = number()?,
                "timeoutSeconds" => query.timeout_seconds = number()?,
                "allowWatchBookmarks" => query.wants_bookmarks = is_set,
                "sendInitialEvents" => query.wants_initial_events = Some(is_set),
                _ => {}
            }
        }
        Ok(query)
    }
}

/// Takes the first of the client's choices that can be served.
fn wants_table(accept: &str) -> Result<bool, Status> {
    let served = accept.split(',').find_map(|choice| {
        let mut parts = choice.split(';').map(str::trim);
        parts.next().filter(|media_type| matches!(*media_type, "" | "*/*" | "application/*" | JSON))?;
        match parts.clone().find_map(|part| part.strip_prefix("as=")) {
            None => Some(false),
            Some(kind) => (kind == "Table" && parts.any(|part| part == "v=v1")).then_some(true),
        }
    });
    served.ok_or_else(|| Status::new(406, "NotAcceptable", "an in-memory cluster answers only in application/json"))
}

fn header(request: &Request<Vec<u8>>, name: HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn media_type(request: &Request<Vec<u8>>) -> &str {
    header(request, CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
}

/// An object or options, in JSON or protobuf.
pub fn document(request: &Request<Vec<u8>>) -> Result<Value, Status> {
    match media_type(request) {
        "" | JSON => json_body(request),
        PROTOBUF => protobuf::decode(body(request)?),
        other => Err(Status::unsupported(format_args!("an in-memory cluster does not read {other}; send {JSON}"))),
    }
}

pub fn json_body(request: &Request<Vec<u8>>) -> Result<Value, Status> {
    serde_json::from_slice(body(request)?)
        .map_err(|error| Status::bad_request(format_args!("the body is not JSON: {error}")))
}

fn body(request: &Request<Vec<u8>>) -> Result<&[u8], Status> {
    let body = Some(request.body().as_slice()).filter(|body| body.len() <= MAX_OBJECT_BYTES);
    body.ok_or_else(|| Status::too_large("the body is over the limit of 1Mi"))
}
