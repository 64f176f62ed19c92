//! Builds requests. Each name is checked and escaped, so that none can change the path or the query.

use std::{borrow::Cow, fmt::Display};

use bytes::Bytes;
use http::{HeaderValue, Method};
use kubegraft_api::model::{Query, check_segment, safe_as_yaml};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Error, Resource};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// How a patch is to be read.
#[derive(Clone, Copy, Debug, serde::Deserialize, Eq, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PatchType {
    Merge,
    Json,
    Strategic,
    Apply,
}

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A request that can be sent more than once.
#[derive(Clone)]
pub struct Request {
    pub(super) method: Method,
    path: String,
    /// The object that the path names.
    pub(super) name: Option<String>,
    query: Vec<(&'static str, String)>,
    accept: HeaderValue,
    content_type: HeaderValue,
    body: Bytes,
    /// Whether it is a POST that stores nothing, such as a TokenReview.
    is_review: bool,
    /// Whether the objects of a list keep their `managedFields`.
    pub(super) keeps_managed_fields: bool,
}

impl Request {
    /// A GET of a path that the host itself spelled.
    pub fn get(path: impl Into<String>) -> Self {
        let json = HeaderValue::from_static("application/json");
        Self {
            method: Method::GET,
            path: path.into(),
            name: None,
            query: Vec::new(),
            accept: json.clone(),
            content_type: json,
            body: Bytes::new(),
            is_review: false,
            keeps_managed_fields: false,
        }
    }

    pub(super) fn review(path: String, body: String) -> Self {
        Self { is_review: true, ..Self::get(path).with_body(Method::POST, body) }
    }

    pub(super) fn is_write(&self) -> bool {
        self.method != Method::GET && !self.is_review
    }

    /// A GET of a collection, an object or a subresource.
    pub fn to(
        resource: &Resource,
        namespace: Option<&str>,
        name: Option<&str>,
        subresource: Option<&str>,
    ) -> Result<Self, Error> {
        let mut path = api_path(&resource.kind.api_version);
        let namespace = resource.scope(namespace);
        let segments = [
            ("path", namespace.map(|_| "namespaces")),
            ("namespace", namespace),
            ("resource", Some(resource.plural.as_str())),
            ("name", name),
            ("subresource", subresource),
        ];
        for (what, segment) in segments {
            if let Some(segment) = segment {
                check_segment(what, segment).map_err(Error::bad_request)?;
                path.push('/');
                path.extend(utf8_percent_encode(segment, SEGMENT));
            }
        }
        Ok(Self { name: name.map(str::to_owned), ..Self::get(path) })
    }

    /// A list, or the start of a watch.
    pub fn select(resource: &Resource, query: &Query) -> Result<Self, Error> {
        Ok(Self::to(resource, query.namespace.as_deref(), None, None)?
            .param_if("labelSelector", Some(&query.labels).filter(|labels| !labels.is_empty()))
            .param_if("fieldSelector", Some(&query.fields).filter(|fields| !fields.is_empty())))
    }

    pub fn param(mut self, name: &'static str, value: impl Display) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub fn param_if(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |request, value| request.param(name, value))
    }

    /// Asks for the metadata alone of one object, or of each object in a watch.
    pub fn metadata_only(self, only: bool) -> Self {
        let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        if only { self.accepting(HeaderValue::from_static(accept)) } else { self }
    }

    /// Asks for the metadata alone of each object in a list.
    pub fn metadata_list_only(self, only: bool) -> Self {
        if only { self.accepting(HeaderValue::from_static(METADATA_LIST)) } else { self }
    }

    pub fn keeping_managed_fields(self, keeps_managed_fields: bool) -> Self {
        Self { keeps_managed_fields, ..self }
    }

    pub(super) fn is_metadata_list(&self) -> bool {
        self.accept == METADATA_LIST
    }

    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub fn accepting(self, accept: HeaderValue) -> Self {
        Self { accept, ..self }
    }

    pub fn with_content_type(self, content_type: HeaderValue) -> Self {
        Self { content_type, ..self }
    }

    pub fn with_body(self, method: Method, body: impl Into<Bytes>) -> Self {
        Self { method, body: body.into(), ..self }
    }

    pub fn with_patch(self, how: PatchType, patch: impl Into<Bytes>) -> Self {
        let content_type = match how {
            PatchType::Merge => "application/merge-patch+json",
            PatchType::Json => "application/json-patch+json",
            PatchType::Strategic => "application/strategic-merge-patch+json",
            PatchType::Apply => "application/apply-patch+yaml",
        };
        let mut patch = patch.into();
        if how == PatchType::Apply
            && let Ok(Cow::Owned(safe)) = str::from_utf8(&patch).map(safe_as_yaml)
        {
            patch = safe.into();
        }
        self.with_body(Method::PATCH, patch).with_content_type(HeaderValue::from_static(content_type))
    }

    pub(super) fn to_http(&self) -> Result<http::Request<kube::client::Body>, Error> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        let separator = if query.is_empty() { "" } else { "?" };
        http::Request::builder()
            .method(&self.method)
            .uri(format!("{}{separator}{query}", self.path))
            .header(http::header::ACCEPT, &self.accept)
            .header(http::header::CONTENT_TYPE, &self.content_type)
            .header(http::header::USER_AGENT, concat!("kubegraft/", env!("CARGO_PKG_VERSION")))
            .body(self.body.clone().into())
            .map_err(Error::bad_request)
    }
}

/// Where a checked API version is served.
pub(super) fn api_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::config_maps;

    #[test]
    fn names_and_parameters_stay_text() {
        let request = Request::to(&config_maps(), Some("a"), Some("b:c d?e#f"), None).unwrap();
        let uri = request.param("continue", "x&watch=1").to_http().unwrap().uri().to_string();
        assert_eq!(uri, "/api/v1/namespaces/a/configmaps/b%3Ac%20d%3Fe%23f?continue=x%26watch%3D1");
    }

    #[test]
    fn no_part_of_a_path_can_climb() {
        for (namespace, name, subresource) in [("..", "a", "status"), ("a", "../secrets", "status"), ("a", "a", "..")] {
            let refused = Request::to(&config_maps(), Some(namespace), Some(name), Some(subresource));
            assert_eq!(refused.err().unwrap().code, 400);
        }
    }
}
