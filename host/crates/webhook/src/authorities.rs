//! The certificate authorities that the API server is told to trust, and how one takes over from another.
//!
//! All replicas share this list. What each does with it follows from the time alone, so a rotation needs no further
//! agreement: a new authority is trusted for a while before it signs, and the old one for a while after.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Certificate,
    certificate::{issue, make_ca},
    path::{Route, TokenKey},
};

const LONGEST_OVERLAP: Duration = Duration::from_secs(3600);
/// A replica that waits to serve with a new authority gives the leader this long to tell the API server of it.
const SHORTEST_OVERLAP: Duration = Duration::from_secs(5);

/// The oldest comes first.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Authorities(Vec<Authority>);

/// Times are in seconds since the Unix epoch.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Authority {
    /// In PEM. It is empty for an issuer that the host is not told of.
    certificate: String,
    /// It is None for an issuer outside the host.
    own: Option<Own>,
    /// The tokens in paths change with the authority, so one that has leaked does not last.
    token_key: String,
    signs_from: i64,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Own {
    /// In PEM.
    key: String,
    renew_at: i64,
    expires_at: i64,
}

/// What the API server must be told.
#[derive(Clone, PartialEq)]
pub struct Trust {
    /// In base64. It is None if the administrator or another tool sets that.
    pub ca_bundle: Option<String>,
    token_key: String,
}

impl Trust {
    pub fn path(&self, route: Route) -> String {
        TokenKey::new(&self.token_key).path(route)
    }
}

fn seconds(duration: Duration) -> i64 {
    duration.as_secs() as i64
}

impl Authorities {
    /// Adds the authority that this replica needs, and drops those that have been replaced. `issuer` is the CA of a
    /// certificate from outside, if the replica has one. `lifetime` is that of a CA which the host makes.
    pub fn maintain(&mut self, now: Timestamp, issuer: Option<&str>, lifetime: Duration) -> Result<()> {
        let (now, overlap) = (now.as_second(), seconds(LONGEST_OVERLAP.min(lifetime / 10)));
        let settled = self.0.iter().rposition(|authority| authority.signs_from + overlap <= now);
        self.0.drain(..settled.unwrap_or(0));
        self.0.retain(|authority| authority.own.as_ref().is_none_or(|own| now < own.expires_at));

        let is_enough = |authority: &Authority| match (issuer, &authority.own) {
            (Some(issuer), None) => authority.certificate == issuer,
            (None, Some(own)) => now < own.renew_at,
            _ => false,
        };
        if self.0.iter().any(is_enough) {
            return Ok(());
        }
        let delay = match self.signer(now).filter(|_| issuer.is_none()) {
            Some((_, own)) => overlap.min((own.expires_at - now) / 2),
            None if self.0.is_empty() => 0,
            None => seconds(SHORTEST_OVERLAP),
        };
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).context("the system has no randomness")?;
        let (certificate, own) = match issuer {
            Some(issuer) => (issuer.to_owned(), None),
            None => {
                let (renew_at, expires_at) = (now + seconds(lifetime) / 3 * 2, now + seconds(lifetime));
                let (certificate, key) = make_ca(now, expires_at)?;
                (certificate, Some(Own { key, renew_at, expires_at }))
            }
        };
        self.0.push(Authority { certificate, own, token_key: hex::encode(secret), signs_from: now + delay });
        Ok(())
    }

    /// Has the next [`Self::maintain`] begin a rotation.
    pub fn renew(&mut self) {
        self.0.iter_mut().flat_map(|authority| &mut authority.own).for_each(|own| own.renew_at = 0);
    }

    fn signer(&self, now: i64) -> Option<(&Authority, &Own)> {
        let signing = self.0.iter().filter(|authority| authority.signs_from <= now);
        signing.filter_map(|it| Some((it, it.own.as_ref().filter(|own| now < own.expires_at)?))).next_back()
    }

    /// Whether the API server has had time to learn of an outside issuer.
    pub fn trusts(&self, now: Timestamp, issuer: &str) -> bool {
        self.0.iter().any(|authority| authority.certificate == issuer && authority.signs_from <= now.as_second())
    }

    /// Returns a certificate for these names, unless `current` will do or no authority signs yet. It lasts a quarter
    /// as long as a CA, and is renewed after a third of that.
    pub fn issue(
        &self,
        now: Timestamp,
        names: &[String],
        lifetime: Duration,
        current: Option<&Certificate>,
    ) -> Result<Option<Certificate>> {
        let now = now.as_second();
        let Some((authority, own)) = self.signer(now) else { return Ok(None) };
        if current.is_some_and(|it| it.issuer == authority.certificate && now < it.issued_at + seconds(lifetime) / 12) {
            return Ok(None);
        }
        let expires_at = own.expires_at.min(now + seconds(lifetime) / 4);
        issue(&authority.certificate, &own.key, names, now, expires_at).map(Some)
    }

    pub fn trust(&self, now: Timestamp) -> Option<Trust> {
        let signing = self.0.iter().rfind(|authority| authority.signs_from <= now.as_second()).or(self.0.first())?;
        let bundle: String = self.0.iter().map(|authority| format!("{}\n", authority.certificate.trim())).collect();
        let is_known = self.0.iter().all(|authority| !authority.certificate.is_empty());
        Some(Trust {
            ca_bundle: is_known.then(|| BASE64_STANDARD.encode(bundle)),
            token_key: signing.token_key.clone(),
        })
    }

    pub(crate) fn token_keys(&self) -> Vec<TokenKey> {
        self.0.iter().map(|authority| TokenKey::new(&authority.token_key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: Duration = Duration::from_secs(365 * 86400);
    const START: i64 = 1_800_000_000;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(START + second).unwrap()
    }

    fn bundle(trust: &Trust) -> String {
        String::from_utf8(BASE64_STANDARD.decode(trust.ca_bundle.as_ref().unwrap()).unwrap()).unwrap()
    }

    /// The API server and the other replicas are each a step behind.
    #[test]
    fn across_rotations_each_side_knows_what_the_other_uses() {
        let (lifetime, names) = (Duration::from_secs(600), ["a.svc".to_owned()]);
        let mut authorities = Authorities::default();
        authorities.maintain(at(0), None, lifetime).unwrap();
        let mut certificate = authorities.issue(at(0), &names, lifetime, None).unwrap().unwrap();
        let (mut issuers, mut issued) = (vec![certificate.issuer.clone()], 0);
        for second in (20..2000).step_by(20) {
            let (before, served_before) = (authorities.clone(), certificate.issuer.clone());
            authorities.maintain(at(second), None, lifetime).unwrap();
            assert!(certificate.expires_at > START + second);
            if let Some(new) = authorities.issue(at(second), &names, lifetime, Some(&certificate)).unwrap() {
                (certificate, issued) = (new, issued + 1);
                issuers.push(certificate.issuer.clone());
            }
            let (old, new) = (before.trust(at(second - 20)).unwrap(), authorities.trust(at(second)).unwrap());
            assert!(bundle(&old).contains(&certificate.issuer) && bundle(&new).contains(&served_before), "{second}");
            let route = Route::Convert { plugin: "a" };
            assert!(Route::parse(&new.path(route), &before.token_keys()).is_some(), "{second}");
            assert!(Route::parse(&old.path(route), &authorities.token_keys()).is_some(), "{second}");
            assert!(authorities.0.len() <= 2);
        }
        issuers.dedup();
        assert_eq!(issuers.len(), 5);
        assert!(issued >= 30, "{issued}");
    }

    #[test]
    fn an_authority_that_expired_while_no_host_ran_is_replaced_at_once() {
        let mut authorities = Authorities::default();
        authorities.maintain(at(0), None, YEAR).unwrap();
        let later = at(2 * seconds(YEAR));
        authorities.maintain(later, None, YEAR).unwrap();
        assert_eq!(authorities.0.len(), 1);
        assert!(authorities.issue(later, &["a".into()], YEAR, None).unwrap().is_some());
    }

    #[test]
    fn an_outside_issuer_is_trusted_before_it_is_used() {
        let mut authorities = Authorities::default();
        authorities.maintain(at(0), Some("first"), YEAR).unwrap();
        assert!(authorities.trusts(at(0), "first"));
        // Two replicas see their files change at different times.
        for issuer in ["second", "first", "second"] {
            authorities.maintain(at(100), Some(issuer), YEAR).unwrap();
        }
        assert_eq!(bundle(&authorities.trust(at(100)).unwrap()), "first\nsecond\n");
        assert_eq!([100, 105].map(|second| authorities.trusts(at(second), "second")), [false, true]);
        authorities.maintain(at(3705), Some("second"), YEAR).unwrap();
        assert_eq!(bundle(&authorities.trust(at(3705)).unwrap()), "second\n");
    }

    #[test]
    fn without_the_issuers_certificate_the_bundle_is_left_to_others() {
        let mut authorities = Authorities::default();
        authorities.maintain(at(0), Some(""), YEAR).unwrap();
        assert_eq!(authorities.trust(at(0)).unwrap().ca_bundle, None);
    }
}
