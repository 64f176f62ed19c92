//! Aliyun's signature for requests in its ROA style.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use sha1::Sha1;

/// The parts of a request that are signed.
pub struct Signable<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// Not escaped.
    pub query: &'a BTreeMap<&'a str, &'a str>,
    pub body: &'a [u8],
    pub content_type: &'a str,
    pub date: &'a str,
    pub api_version: &'a str,
}

impl Signable<'_> {
    /// The headers to send: those that are signed, and then `Authorization`.
    pub fn headers(&self, key_id: &str, key_secret: &str) -> Vec<(&'static str, String)> {
        let checksum = BASE64_STANDARD.encode(Md5::digest(self.body));
        let standard = [
            ("accept", "application/json"),
            ("content-md5", &checksum),
            ("content-type", self.content_type),
            ("date", self.date),
        ];
        let aliyun = [
            ("x-acs-signature-method", "HMAC-SHA1"),
            ("x-acs-signature-version", "1.0"),
            ("x-acs-version", self.api_version),
        ];
        let mut lines = vec![self.method.to_owned()];
        lines.extend(standard.map(|(_, value)| value.to_owned()));
        lines.extend(aliyun.map(|(name, value)| format!("{name}:{value}")));
        lines.push(target(self.path, self.query, str::to_owned));

        let mac = Hmac::<Sha1>::new_from_slice(key_secret.as_bytes()).expect("HMAC takes a key of any length");
        let signature = BASE64_STANDARD.encode(mac.chain_update(lines.join("\n")).finalize().into_bytes());
        let signed = standard.into_iter().chain(aliyun).map(|(name, value)| (name, value.to_owned()));
        signed.chain([("authorization", format!("acs {key_id}:{signature}"))]).collect()
    }
}

/// A path with its query, whose values go through `escape`.
pub fn target(path: &str, query: &BTreeMap<&str, &str>, escape: fn(&str) -> String) -> String {
    let pairs: Vec<_> = query.iter().map(|(key, value)| format!("{key}={}", escape(value))).collect();
    if pairs.is_empty() { path.into() } else { format!("{path}?{}", pairs.join("&")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_the_test_vector_of_aliyuns_sdk() {
        let request = Signable {
            method: "GET",
            path: "/users/:user",
            query: &BTreeMap::new(),
            body: b"",
            content_type: "application/octet-stream",
            date: "mock date",
            api_version: "",
        };
        let headers = BTreeMap::from_iter(request.headers("accessKeyId", "accessKeySecret"));
        assert_eq!(headers["authorization"], "acs accessKeyId:degLHXLEN6rMojj+bOlK74U9iic=");
    }

    #[test]
    fn it_signs_the_query_and_the_checksum_of_an_empty_body() {
        let request = Signable {
            method: "GET",
            path: "/clusters/c123",
            query: &[("RegionId", "cn-hangzhou")].into(),
            body: b"",
            content_type: "application/json",
            date: "Mon, 27 Apr 2020 12:00:00 GMT",
            api_version: "2015-12-15",
        };
        let headers = BTreeMap::from_iter(request.headers("id", "testsecret"));
        assert_eq!(headers["content-md5"], "1B2M2Y8AsgTpgAmY7PhCfg==");
        assert_eq!(headers["authorization"], "acs id:SLoIH61bF0YLW6UY+yzF0VF3wo0=");
    }
}
