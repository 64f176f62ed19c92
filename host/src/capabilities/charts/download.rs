//! GETs for chart repositories, with every redirect checked.

use bytes::Bytes;
use http::{
    Request, Response,
    header::{ACCEPT, AUTHORIZATION, LOCATION, USER_AGENT},
};
use http_body_util::{BodyExt, Empty};
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    api::Error,
    capabilities::network::{self, Network, Timeouts},
};

const MAX_REDIRECTS: usize = 10;

/// The reply that `url` leads to, whatever its status. `token` goes only to the first origin.
pub(super) async fn get(
    network: &Network,
    mut url: Url,
    accept: &str,
    token: Option<&str>,
) -> Result<Response<Bytes>, Error> {
    let first = url.origin();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::get(url.as_str())
            .header(ACCEPT, accept)
            .header(USER_AGENT, concat!("kubegraft/", env!("CARGO_PKG_VERSION")));
        if let Some(token) = token.filter(|_| url.origin() == first) {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(|_| unusable("it gave an invalid URL or token"))?;
        let (head, body) = network::send(network, request, Timeouts::default()).await?.into_parts();
        match head.headers.get(LOCATION).filter(|_| head.status.is_redirection()) {
            Some(location) => url = join(&url, location.to_str().unwrap_or_default())?,
            None => return Ok(Response::from_parts(head, body.collect().await?.to_bytes())),
        }
    }
    Err(unusable(format_args!("it redirects more than {MAX_REDIRECTS} times")))
}

pub(super) fn join(base: &Url, reference: &str) -> Result<Url, Error> {
    base.join(reference).map_err(|_| unusable("it gave an invalid URL"))
}

/// The body of a reply that succeeded. `what` names what was asked for.
pub(super) fn body_of(response: Response<Bytes>, what: &str) -> Result<Bytes, Error> {
    match response.status().as_u16() {
        200 => Ok(response.into_body()),
        401 | 403 => {
            Err(unusable(format_args!("it refuses {what} without credentials, and only public charts are supported")))
        }
        404 => Err(not_found(format_args!("it has no {what}; check the repository, name and version"))),
        _ => Err(unusable(format_args!("it answered {} for {what}", response.status()))),
    }
}

pub(super) fn verified(archive: Bytes, digest: &str) -> Result<Bytes, Error> {
    let matches = hex::encode(Sha256::digest(&archive)).eq_ignore_ascii_case(digest.trim_start_matches("sha256:"));
    matches
        .then_some(archive)
        .ok_or_else(|| unusable("the archive does not match the digest that the repository lists"))
}

pub(super) fn not_found(message: impl std::fmt::Display) -> Error {
    Error::new(422, "ChartNotFound", message)
}

pub(super) fn unusable(message: impl std::fmt::Display) -> Error {
    Error::new(502, "BadRepository", message)
}
