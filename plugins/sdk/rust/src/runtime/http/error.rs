//! Why a request got no response.

use std::{fmt, time::Duration};

use crate::host::http::types::ErrorCode;

/// A request that got no usable response. It names the origin, and never the path, query, headers or
/// body, so it is safe in a log or a status.
#[derive(Debug)]
pub struct Error {
    origin: Option<String>,
    problem: Problem,
}

#[derive(Debug)]
pub(super) enum Problem {
    BadUrl,
    BadHeader,
    BadRedirect,
    InsecureRedirect,
    TooManyRedirects(u32),
    TooLarge(usize),
    TimedOut(Duration),
    Host(ErrorCode),
}

impl Error {
    pub(super) fn new(origin: Option<&str>, problem: Problem) -> Self {
        Self { origin: origin.map(Into::into), problem }
    }

    /// Whether the network or the server failed, so that the same request may yet succeed. The
    /// server may have acted on it all the same.
    pub fn is_transient(&self) -> bool {
        use ErrorCode::*;
        matches!(
            self.problem,
            Problem::TimedOut(_)
                | Problem::Host(
                    DnsTimeout
                        | DnsError(_)
                        | DestinationNotFound
                        | DestinationUnavailable
                        | DestinationIpUnroutable
                        | ConnectionRefused
                        | ConnectionTerminated
                        | ConnectionTimeout
                        | ConnectionReadTimeout
                        | ConnectionWriteTimeout
                        | ConnectionLimitReached
                        | TlsProtocolError
                        | HttpResponseIncomplete
                        | HttpResponseTimeout
                        | HttpProtocolError
                        | InternalError(_)
                )
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "the request to {origin} failed: ")?;
        }
        match &self.problem {
            Problem::BadUrl => f.write_str("a URL must start with https:// or http://, and hold no user or password"),
            Problem::BadHeader => f.write_str("the host refuses a header; leave out Host and those of the connection"),
            Problem::BadRedirect => f.write_str("it redirects to something that is not an HTTP or HTTPS URL"),
            Problem::InsecureRedirect => f.write_str("it redirects from HTTPS to plain HTTP, which is never followed"),
            Problem::TooManyRedirects(limit) => write!(f, "it redirects more than {limit} times; check for a loop"),
            Problem::TooLarge(limit) => {
                write!(f, "the response is over {limit} bytes; ask for less, or raise `response_limit`")
            }
            Problem::TimedOut(time) => write!(f, "it took over {time:?}; check the server, or allow more time"),
            Problem::Host(code) => match explain(code) {
                Some(words) => f.write_str(words),
                None => write!(f, "the host reports {code:?}"),
            },
        }
    }
}

impl std::error::Error for Error {}

fn explain(code: &ErrorCode) -> Option<&'static str> {
    use ErrorCode::*;
    Some(match code {
        HttpRequestDenied => {
            "the origin is not allowed; request it with `Manifest::network`, and grant it with --allow-network"
        }
        DestinationIpProhibited => {
            "its address is not allowed; grant that exact origin, or the address as a CIDR, with --allow-network"
        }
        DnsTimeout | DnsError(_) | DestinationNotFound => "its name does not resolve; check the spelling and DNS",
        DestinationUnavailable | DestinationIpUnroutable => "it cannot be reached; check routes and network policies",
        ConnectionRefused => "the connection was refused; check the port, and that the server runs",
        ConnectionTimeout => "connecting timed out; check routes and network policies",
        ConnectionReadTimeout | ConnectionWriteTimeout | HttpResponseTimeout => "the server stopped answering",
        ConnectionTerminated | HttpResponseIncomplete => "the connection closed before the response was complete",
        TlsCertificateError => "its certificate is not trusted; check its names, or add its CA to SSL_CERT_FILE",
        TlsProtocolError | TlsAlertReceived(_) => "the TLS handshake failed; check the scheme, port and certificate",
        HttpProtocolError => "it did not answer in HTTP; check the scheme and the port",
        HttpResponseBodySize(_) => "the response is larger than the host allows; ask for less",
        HttpRequestBodySize(_) => "the body is larger than the host allows; send less",
        _ => return None,
    })
}
