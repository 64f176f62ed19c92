//! Charts from an OCI registry. A registry client would dial for itself, past the grants.

use bytes::Bytes;
use http::{StatusCode, header::WWW_AUTHENTICATE};
use serde_json::Value;
use url::Url;

use super::download::{body_of, get, join, unusable, verified};
use crate::{api::Error, capabilities::network::Network, interface::Chart};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

pub(super) async fn pull(network: &Network, chart: &Chart) -> Result<Bytes, Error> {
    let repository = format!("{}{}", &chart.repo.path[1..], chart.name);
    let base = Url::parse(&format!("{}/v2/{repository}/", chart.repo.origin)).map_err(Error::bad_request)?;
    // A tag cannot hold `+`, so Helm writes `_`.
    let manifest_url = join(&base, &format!("manifests/{}", chart.version.replace('+', "_")))?;

    let mut reply = get(network, manifest_url.clone(), MANIFEST, None).await?;
    let mut token = None;
    let challenge = reply.headers().get(WWW_AUTHENTICATE).and_then(|challenge| challenge.to_str().ok());
    if let Some(url) = challenge
        .filter(|_| reply.status() == StatusCode::UNAUTHORIZED)
        .and_then(|challenge| token_url(challenge, &repository))
    {
        let issued = json(&body_of(get(network, url, "application/json", None).await?, "token")?);
        token = issued["token"].as_str().or(issued["access_token"].as_str()).map(str::to_owned);
        reply = get(network, manifest_url, MANIFEST, token.as_deref()).await?;
    }

    let manifest = json(&body_of(reply, "such chart")?);
    let layer = manifest["layers"].as_array().into_iter().flatten().find(|layer| layer["mediaType"] == CHART_LAYER);
    let is_digest =
        |digest: &&str| digest.strip_prefix("sha256:").is_some_and(|hash| hash.chars().all(|c| c.is_ascii_hexdigit()));
    let digest = layer
        .and_then(|layer| layer["digest"].as_str())
        .filter(is_digest)
        .ok_or_else(|| unusable("that artifact is not a Helm chart"))?;
    let blob = get(network, join(&base, &format!("blobs/{digest}"))?, "*/*", token.as_deref()).await?;
    verified(body_of(blob, "archive for the chart")?, digest)
}

fn json(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

/// Where a `Bearer realm="...",service="..."` challenge says that anyone can get a token.
fn token_url(challenge: &str, repository: &str) -> Option<Url> {
    let (_, parameters) = challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| Some(parameters.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
    let mut url = Url::parse(parameter("realm")?).ok()?;
    let service = parameter("service").map(|service| ("service", service));
    url.query_pairs_mut().extend_pairs(service).append_pair("scope", &format!("repository:{repository}:pull"));
    Some(url)
}
