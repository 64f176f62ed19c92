//! Turning a request into the one that a redirect asks for.

use fluent_uri::UriRef;

use super::{
    HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri,
    error::Problem,
    header::{ACCEPT, CONTENT_TYPE, LOCATION, USER_AGENT},
    origin_of,
};

/// The headers that another origin may see. Services name their credentials freely, so no list of
/// headers to drop could be complete.
const HARMLESS: [HeaderName; 3] = [ACCEPT, CONTENT_TYPE, USER_AGENT];

/// Where the response sends its client, if it is a redirect.
pub(super) fn location(response: &Response<Vec<u8>>) -> Option<&HeaderValue> {
    response.headers().get(LOCATION).filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308))
}

pub(super) fn follow(
    request: &mut Request<Vec<u8>>,
    status: StatusCode,
    location: &HeaderValue,
) -> Result<(), Problem> {
    let target = resolve(request.uri(), location).ok_or(Problem::BadRedirect)?;
    let origin = origin_of(&target).ok_or(Problem::BadRedirect)?;
    if request.uri().scheme_str() == Some("https") && target.scheme_str() != Some("https") {
        return Err(Problem::InsecureRedirect);
    }
    if origin_of(request.uri()) != Some(origin) {
        let harmless = request.headers().iter().filter(|(name, _)| HARMLESS.contains(name));
        *request.headers_mut() = harmless.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    let becomes_get = match status.as_u16() {
        301 | 302 => request.method() == Method::POST,
        303 => request.method() != Method::HEAD,
        _ => false,
    };
    if becomes_get {
        *request.method_mut() = Method::GET;
        request.body_mut().clear();
        request.headers_mut().remove(CONTENT_TYPE);
    }
    *request.uri_mut() = target;
    Ok(())
}

fn resolve(base: &Uri, location: &HeaderValue) -> Option<Uri> {
    let base = fluent_uri::Uri::parse(base.to_string()).ok()?;
    UriRef::parse(location.to_str().ok()?).ok()?.resolve_against(&base).ok()?.as_str().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redirected(status: u16, location: &'static str) -> Result<Request<Vec<u8>>, Problem> {
        let request = Request::post("https://a.example/x/y?q=1").header("authorization", "a").header("x-key", "b");
        let mut request = request.header(ACCEPT, "*/*").body(b"body".to_vec()).unwrap();
        follow(&mut request, StatusCode::from_u16(status).unwrap(), &HeaderValue::from_static(location))?;
        Ok(request)
    }

    #[test]
    fn credentials_stay_within_the_origin() {
        for (location, url, headers) in [
            ("../z", "https://a.example/z", 3),
            ("https://A.example:443/", "https://a.example:443/", 3),
            ("https://a.example:8443/", "https://a.example:8443/", 1),
            ("//b.example/z", "https://b.example/z", 1),
        ] {
            let request = redirected(307, location).unwrap();
            assert_eq!(request.uri(), url);
            assert_eq!((request.headers().len(), request.headers()[ACCEPT].as_bytes()), (headers, &b"*/*"[..]));
        }
    }

    #[test]
    fn only_307_and_308_repeat_a_post() {
        for (status, method, length) in [(302, "GET", 0), (303, "GET", 0), (307, "POST", 4), (308, "POST", 4)] {
            let request = redirected(status, "/z").unwrap();
            assert_eq!((request.method().as_str(), request.body().len()), (method, length));
        }
    }

    #[test]
    fn a_worse_scheme_is_not_followed() {
        assert!(matches!(redirected(302, "http://a.example/"), Err(Problem::InsecureRedirect)));
        assert!(matches!(redirected(302, "ftp://a.example/"), Err(Problem::BadRedirect)));
    }
}
