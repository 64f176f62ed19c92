//! `wasi:http/outgoing-handler`.

use http_body_util::BodyExt;
use tracing::Instrument;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use crate::{
    capabilities::{Call, MAX_HTTP_BODY, Timeouts},
    sandbox::guest::Guest,
};

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.call, table: &mut self.table, ctx: &mut self.http }
    }
}

impl WasiHttpHooks for Call {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(http::Response<WasiBody>, Pending<()>)> {
        let (options, usual) = (options.unwrap_or_default(), Timeouts::default());
        let timeouts = Timeouts {
            connect: options.connect_timeout.unwrap_or(usual.connect),
            first_byte: options.first_byte_timeout.unwrap_or(usual.first_byte),
            between_bytes: options.between_bytes_timeout.unwrap_or(usual.between_bytes),
        };
        let sent = self.exchange_http(request, timeouts).in_current_span();
        Box::new(async move {
            let response = sent.await.map_err(|error| code(&error.reason))?;
            let response = response.map(|body| body.map_err(|error| code(error.reason())).boxed_unsync());
            // The body drives its own connection.
            Ok((response, Box::new(async { Ok(()) }) as Pending<()>))
        })
    }

    /// What the host buffers for each open body.
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        32 << 10
    }
}

fn code(reason: &str) -> Error {
    match reason {
        "ConnectionLimitReached" => Error::ConnectionLimitReached,
        "ConnectionRefused" => Error::ConnectionRefused,
        "ConnectionTerminated" => Error::ConnectionTerminated,
        "ConnectionTimeout" => Error::ConnectionTimeout,
        "DestinationIpProhibited" => Error::DestinationIpProhibited,
        "DestinationUnavailable" => Error::DestinationUnavailable,
        "DnsError" => Error::DnsError { rcode: None, info_code: None },
        "DnsTimeout" => Error::DnsTimeout,
        "HttpRequestDenied" => Error::HttpRequestDenied,
        "HttpRequestUriInvalid" => Error::HttpRequestUriInvalid,
        "HttpResponseBodySize" => Error::HttpResponseBodySize(Some(MAX_HTTP_BODY.0)),
        "HttpResponseTimeout" => Error::HttpResponseTimeout,
        "TlsCertificateError" => Error::TlsCertificateError,
        "TlsProtocolError" => Error::TlsProtocolError,
        _ => Error::HttpProtocolError,
    }
}
