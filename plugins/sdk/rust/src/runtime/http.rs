//! A blocking HTTP client, for origins that the manifest requests and the operator grants.
//!
//! ```no_run
//! use kubegraft_sdk::{Result, ensure, http};
//!
//! fn announce(token: &str) -> Result<()> {
//!     let request = http::Request::post("https://chat.example/messages")
//!         .header(http::header::AUTHORIZATION, format!("Bearer {token}"))
//!         .body("the backup is done")?;
//!     let response = http::Client::new().send(request)?;
//!     ensure!(response.status().is_success(), "the chat service answered {}", response.status());
//!     Ok(())
//! }
//! ```
//!
//! Only a plugin that sends a request imports `wasi:http`.

mod error;
mod exchange;
mod redirect;

use std::time::Duration;

pub use ::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header};

pub use self::error::Error;
use self::{error::Problem, exchange::Deadline};

/// The limits that requests are sent under. It holds no connection, and never retries.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Client {
    connect_timeout: Duration,
    timeout: Duration,
    response_limit: usize,
    redirect_limit: u32,
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    /// A client with the default limits.
    pub const fn new() -> Self {
        Self {
            connect_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(30),
            response_limit: 8 << 20,
            redirect_limit: 0,
        }
    }

    /// How long making a connection may take. Default: 10 s.
    pub const fn connect_timeout(self, time: Duration) -> Self {
        Self { connect_timeout: time, ..self }
    }

    /// How long a request may take in all, with its redirects and the response's body. Default: 30 s.
    pub const fn timeout(self, time: Duration) -> Self {
        Self { timeout: time, ..self }
    }

    /// The largest response body to accept, in bytes. Default: 8 MiB.
    pub const fn response_limit(self, bytes: usize) -> Self {
        Self { response_limit: bytes, ..self }
    }

    /// Follows up to this many redirects. Default: none, and a redirect is returned as the response.
    ///
    /// Each is a new request, which needs its own grant. Any header may be a credential, so another
    /// origin gets only `Accept`, `Content-Type` and `User-Agent`. HTTPS is never left for HTTP.
    pub const fn follow_redirects(self, limit: u32) -> Self {
        Self { redirect_limit: limit, ..self }
    }

    /// Sends a request, and reads the whole response. Any status is a success here: check it.
    pub fn send(&self, request: Request<impl Into<Vec<u8>>>) -> Result<Response<Vec<u8>>, Error> {
        let mut request = request.map(Into::into);
        let deadline = Deadline::after(self.timeout);
        let mut redirects = 0;
        loop {
            let origin = origin_of(request.uri()).ok_or(Error::new(None, Problem::BadUrl))?;
            let fail = |problem| Error::new(Some(&origin), problem);
            let response = exchange::exchange(self, &request, &deadline).map_err(fail)?;
            let Some(location) = redirect::location(&response).filter(|_| self.redirect_limit > 0) else {
                return Ok(response);
            };
            if redirects == self.redirect_limit {
                return Err(fail(Problem::TooManyRedirects(redirects)));
            }
            redirect::follow(&mut request, response.status(), location).map_err(fail)?;
            redirects += 1;
        }
    }
}

/// The `scheme://host[:port]` of an HTTP or HTTPS URL that holds no user name or password.
fn origin_of(url: &Uri) -> Option<String> {
    let (scheme, authority) = (url.scheme_str()?, url.authority()?.as_str().to_ascii_lowercase());
    let default_port = match scheme {
        "http" => ":80",
        "https" => ":443",
        _ => return None,
    };
    let authority = authority.strip_suffix(default_port).unwrap_or(&authority);
    (!authority.contains('@')).then(|| format!("{scheme}://{authority}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_holds_nothing_that_could_be_secret() {
        let origin = |url: &str| origin_of(&url.parse().unwrap());
        assert_eq!(origin("https://A.example:443/hook/secret?token=secret").unwrap(), "https://a.example");
        assert_eq!(origin("http://[::1]:8080").unwrap(), "http://[::1]:8080");
        assert_eq!(["https://me:secret@a.example", "ftp://a.example", "/path"].map(origin), [None, None, None]);
    }
}
