//! Responses, and the headers that keep a browser from doing more with them than show them.

use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

/// A page may load this server's own files and nothing else, and may never turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub struct Page {
    media_type: &'static str,
    text: String,
}

impl Page {
    pub fn new(media_type: &'static str, text: impl Into<String>) -> Page {
        Page { media_type, text: text.into() }
    }

    pub(super) fn into_response(self) -> Response<String> {
        Response::builder()
            .header(header::CONTENT_TYPE, format!("{}; charset=utf-8", self.media_type))
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::REFERRER_POLICY, "no-referrer")
            .header(header::CACHE_CONTROL, "no-store")
            .header("cross-origin-resource-policy", "same-origin")
            .body(self.text)
            .expect("the headers are valid")
    }
}

/// A response of one line.
pub(super) fn plain(status: StatusCode, line: &str) -> Response<String> {
    let mut response = Page::new("text/plain", format!("{line}\n")).into_response();
    *response.status_mut() = status;
    let (name, value) = match status {
        StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "GET, HEAD"),
        StatusCode::UNAUTHORIZED => {
            (header::WWW_AUTHENTICATE, r#"Basic realm="Skerry", charset="UTF-8""#)
        }
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
