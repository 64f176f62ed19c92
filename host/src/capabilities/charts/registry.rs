//! Charts from an OCI registry. A registry client would dial for itself, past the grants.

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::WWW_AUTHENTICATE};
use http_auth::ChallengeParser;
use serde_json::Value;
use url::Url;

use super::download::{body_of, get, join, unusable, verified};
use crate::{api::Error, capabilities::network::Network, interface::Chart, model::is_digest};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

pub(super) async fn pull(network: &Network, chart: &Chart) -> Result<Bytes, Error> {
    let repository = format!("{}{}", &chart.repo.path[1..], chart.name);
    let base = Url::parse(&format!("{}/v2/{repository}/", chart.repo.origin)).map_err(Error::bad_request)?;
    // A tag cannot hold `+`, so Helm writes `_`.
    let manifest_url = join(&base, &format!("manifests/{}", chart.version.replace('+', "_")))?;

    let mut reply = get(network, manifest_url.clone(), MANIFEST, None).await?;
    let mut token = None;
    if let Some(url) = token_url(reply.headers(), &repository).filter(|_| reply.status() == StatusCode::UNAUTHORIZED) {
        let issued = json(&body_of(get(network, url, "application/json", None).await?, "token")?);
        token = issued["token"].as_str().or(issued["access_token"].as_str()).map(str::to_owned);
        reply = get(network, manifest_url, MANIFEST, token.as_deref()).await?;
    }

    let manifest = json(&body_of(reply, "such chart")?);
    let layer = manifest["layers"].as_array().into_iter().flatten().find(|layer| layer["mediaType"] == CHART_LAYER);
    let digest = layer
        .and_then(|layer| layer["digest"].as_str())
        .filter(|digest| is_digest(digest))
        .ok_or_else(|| unusable("that artifact is not a Helm chart"))?;
    let blob = get(network, join(&base, &format!("blobs/{digest}"))?, "*/*", token.as_deref()).await?;
    verified(body_of(blob, "archive for the chart")?, digest)
}

fn json(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

/// Where a `Bearer realm="...",service="..."` challenge says that anyone can get a token.
fn token_url(headers: &HeaderMap, repository: &str) -> Option<Url> {
    let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
    let mut challenges = texts.flat_map(ChallengeParser::new).map_while(Result::ok);
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted| {
        bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, text)| text.to_unescaped())
    };
    let mut url = Url::parse(&parameter("realm")?).ok()?;
    let service = parameter("service").map(|service| ("service", service));
    url.query_pairs_mut().extend_pairs(service).append_pair("scope", &format!("repository:{repository}:pull"));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_found_behind_others() {
        let offered = [r#"Basic realm="a""#, r#"Basic realm="b", Bearer realm="https://a.test/token",service=c"#];
        let headers = offered.map(|text| (WWW_AUTHENTICATE, text.parse().unwrap())).into_iter().collect();
        let url = token_url(&headers, "d").unwrap();
        assert_eq!(url.as_str(), "https://a.test/token?service=c&scope=repository%3Ad%3Apull");
    }
}
