//! Charts from a repository with an `index.yaml`.

use std::collections::HashMap;

use bytes::Bytes;
use serde::Deserialize;
use url::Url;

use super::download::{body_of, get, join, not_found, unusable, verified};
use crate::{api::Error, capabilities::network::Network, interface::Chart};

#[derive(Deserialize)]
struct Index {
    entries: HashMap<String, Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    version: String,
    urls: Vec<String>,
    digest: Option<String>,
}

pub(super) async fn pull(network: &Network, chart: &Chart) -> Result<Bytes, Error> {
    let base = Url::parse(&format!("{}{}", chart.repo.origin, chart.repo.path)).map_err(Error::bad_request)?;
    let index = body_of(get(network, join(&base, "index.yaml")?, "*/*", None).await?, "index.yaml")?;
    let index = tokio::task::spawn_blocking(move || parse(&index))
        .await
        .ok()
        .flatten()
        .ok_or_else(|| unusable("its index.yaml is not a chart index"))?;

    let versions = index.entries.get(&chart.name).ok_or_else(|| not_found("it has no such chart; check the name"))?;
    let entry =
        versions.iter().find(|entry| entry.version.trim_start_matches('v') == chart.version.trim_start_matches('v'));
    let entry = entry.ok_or_else(|| {
        let newest: Vec<String> = versions.iter().take(3).map(|entry| crate::model::clip(&entry.version, 64)).collect();
        not_found(format_args!("it has no such version; the newest are {}", newest.join(", ")))
    })?;
    let url = join(&base, entry.urls.first().ok_or_else(|| unusable("its index gives no URL for the chart"))?)?;
    let archive = body_of(get(network, url, "*/*", None).await?, "archive for the chart")?;
    match entry.digest.as_deref().filter(|digest| !digest.is_empty()) {
        Some(digest) => verified(archive, digest),
        None => Ok(archive),
    }
}

fn parse(index: &[u8]) -> Option<Index> {
    // A large repository's index has millions of nodes. The other bounds stay: nesting would overflow
    // the host's stack, and aliases would fill its memory.
    let budget = serde_saphyr::budget! { max_nodes: 8_000_000, max_events: 16_000_000 };
    serde_saphyr::from_slice_with_options(index, serde_saphyr::options! { budget: budget, with_snippet: false }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_may_be_long_but_neither_deep_nor_explosive() {
        let long = format!("entries:\n  a:\n{}", "  - {version: 1.10, urls: [a.tgz]}\n".repeat(50_000));
        assert_eq!(parse(long.as_bytes()).unwrap().entries["a"][49_999].version, "1.10");
        let deep = format!("entries: {{}}\nother:\n{}", "- ".repeat(1_000_000));
        let explosive = format!("a: &a {}\nentries: {{a: [{{urls: [{}]}}]}}", "x".repeat(1 << 20), "*a,".repeat(90));
        assert!(parse(deep.as_bytes()).is_none() && parse(explosive.as_bytes()).is_none());
    }
}
