//! `wasi:http/outgoing-handler`.

use std::io::ErrorKind;

use http_body_util::BodyExt;
use tracing::Instrument;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use crate::{
    capabilities::{Call, HttpError, Timeouts},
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
        let sent = self.send_http(request, timeouts).in_current_span();
        Box::new(async move {
            let response = sent.await.map_err(code)?.map(|body| body.map_err(code).boxed_unsync());
            // The body drives its own connection.
            Ok((response, Box::new(async { Ok(()) }) as Pending<()>))
        })
    }

    /// What the host buffers for each open body.
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        32 << 10
    }
}

fn code(error: HttpError) -> Error {
    let is_certificate = |error: &std::io::Error| {
        matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
    };
    match error {
        HttpError::Invalid(_) => Error::HttpRequestUriInvalid,
        HttpError::NotRequested(_) | HttpError::NotGranted(_) => Error::HttpRequestDenied,
        HttpError::AddressNotGranted(_) => Error::DestinationIpProhibited,
        HttpError::TooManyOpen(_) => Error::ConnectionLimitReached,
        HttpError::Resolve(_, error) if error.kind() == ErrorKind::TimedOut => Error::DnsTimeout,
        HttpError::Resolve(..) => Error::DnsError { rcode: None, info_code: None },
        HttpError::Connect(_, error) => match error.kind() {
            ErrorKind::TimedOut => Error::ConnectionTimeout,
            ErrorKind::ConnectionRefused => Error::ConnectionRefused,
            _ => Error::DestinationUnavailable,
        },
        HttpError::Tls(_, error) if is_certificate(&error) => Error::TlsCertificateError,
        HttpError::Tls(..) => Error::TlsProtocolError,
        HttpError::Protocol(_, error) if error.is_parse() || error.is_user() => Error::HttpProtocolError,
        HttpError::Protocol(..) => Error::ConnectionTerminated,
        HttpError::Timeout(_) => Error::HttpResponseTimeout,
        HttpError::TooLarge(_, limit) => Error::HttpResponseBodySize(Some(limit.0)),
    }
}
