//! The paths of the webhook server.
//!
//! An API server proves nothing of itself to a webhook unless its own flags say so. So each plugin's paths end in a
//! token, which only those who can read its webhook configuration know.

use std::fmt;

use ring::hmac;

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route<'a> {
    Admit {
        plugin: &'a str,
        webhook: &'a str,
    },
    Convert {
        plugin: &'a str,
    },
    /// Shows that an API server can reach the host.
    Probe {
        plugin: &'a str,
    },
}

/// Makes and checks tokens.
#[derive(Clone)]
pub struct TokenKey(hmac::Key);

impl<'a> Route<'a> {
    /// Returns None unless the path's token was made with one of the keys.
    pub(crate) fn parse(path: &'a str, keys: &[TokenKey]) -> Option<Self> {
        let (path, token) = path.strip_prefix('/')?.rsplit_once('/')?;
        let route = match path.split_once('/')? {
            ("admit", rest) => rest.split_once('/').map(|(plugin, webhook)| Self::Admit { plugin, webhook })?,
            ("convert", plugin) => Self::Convert { plugin },
            ("probe", plugin) => Self::Probe { plugin },
            _ => return None,
        };
        let mut tag = [0; 32];
        hex::decode_to_slice(token, &mut tag).ok()?;
        keys.iter().any(|key| hmac::verify(&key.0, route.plugin().as_bytes(), &tag).is_ok()).then_some(route)
    }

    pub fn plugin(self) -> &'a str {
        let (Self::Admit { plugin, .. } | Self::Convert { plugin } | Self::Probe { plugin }) = self;
        plugin
    }
}

/// The path without its token.
impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admit { plugin, webhook } => write!(f, "/admit/{plugin}/{webhook}"),
            Self::Convert { plugin } => write!(f, "/convert/{plugin}"),
            Self::Probe { plugin } => write!(f, "/probe/{plugin}"),
        }
    }
}

impl TokenKey {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    pub fn path(&self, route: Route) -> String {
        format!("{route}/{}", hex::encode(hmac::sign(&self.0, route.plugin().as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_its_own_plugins_paths() {
        let keys = [TokenKey::new("old"), TokenKey::new("new")];
        let route = Route::Admit { plugin: "a", webhook: "validate" };
        for key in &keys {
            assert_eq!(Route::parse(&key.path(route), &keys), Some(route));
        }
        let path = keys[0].path(route);
        for other in [path.replace("/a/", "/b/"), path[..path.len() - 2].into(), route.to_string(), "/".into()] {
            assert_eq!(Route::parse(&other, &keys), None, "{other}");
        }
        assert_eq!(Route::parse(&path, &keys[1..]), None);
    }
}
