//! Takes Secret data and credentials out of what a call saw and did.
//!
//! Each distinct value becomes a numbered placeholder such as `[redacted-1]`, which is the same wherever the value
//! appears. A diff therefore still shows what changes, and a plugin that only copies a secret still replays.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use kubegraft_common::redaction::Redaction;
use kubegraft_telemetry::PluginLog;
use serde::Serialize;
use serde_json::Value;

use super::{Blob, CallResult, Headers, HostResponse, Step};
use crate::capabilities::HostRequest;

const PLACEHOLDER_START: &str = "[redacted";
/// A shorter value turns up by chance, so it is hidden only where it is known to be a secret.
pub(super) const MIN_SEARCHED_BYTES: usize = 6;
/// How the names of credentials end, in lower case and without punctuation.
const CREDENTIALS: [&str; 16] = [
    "password",
    "passwd",
    "passphrase",
    "token",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "keydata",
    "keysecret",
    "clientsecret",
    "signature",
    "kubeconfig",
    "authorization",
];
const PLAIN_HEADERS: [&str; 11] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "host",
    "retry-after",
    "transfer-encoding",
    "user-agent",
];
const PRIVATE_KEY: &str = "PRIVATE KEY-----";
/// `-----BEGIN` in base64.
const ENCODED_PEM: &str = "LS0tLS1CRUdJT";
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

#[derive(Default)]
pub struct Redactor {
    /// The log knows the config values that came from Secrets.
    log: Option<Arc<PluginLog>>,
    /// The number of each secret's placeholder.
    numbers: HashMap<Vec<u8>, usize>,
    /// The spellings to look for in all text, with the longest first, and the placeholder of each.
    spellings: Vec<(String, String)>,
    /// Whether the plugin generated a secret itself, perhaps from its random values.
    pub(super) saw_generated_secret: bool,
    is_off: bool,
}

impl Redactor {
    /// Makes a redactor that hides nothing.
    pub fn off() -> Self {
        Self { is_off: true, ..Self::default() }
    }

    /// Makes a redactor that knows the secrets in these configs and steps.
    pub fn of<'a>(log: Option<Arc<PluginLog>>, configs: &[&Blob], steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let mut redactor = Self { log, ..Self::default() };
        let mut names = String::new();
        configs.iter().for_each(|config| redactor.blob(&mut (*config).clone()));
        for Step { mut request, response } in steps.into_iter().cloned() {
            names.extend(request.target().map(|(_, key)| format!("{key}\n")));
            let known = redactor.numbers.len();
            redactor.request(&mut request);
            redactor.saw_generated_secret |= redactor.numbers.len() > known;
            response.into_iter().for_each(|mut response| request.redact_response(&mut response, &mut redactor));
        }
        for (secret, number) in redactor.numbers.iter().filter(|(secret, _)| secret.len() >= MIN_SEARCHED_BYTES) {
            let placeholder = placeholder(*number);
            let text = std::str::from_utf8(secret).map(str::trim);
            // A Secret may hold the name of its own namespace, which is no secret.
            let text = text.ok().filter(|text| text.len() >= MIN_SEARCHED_BYTES && !names.contains(text));
            redactor.spellings.push((BASE64_STANDARD.encode(secret), BASE64_STANDARD.encode(&placeholder)));
            redactor.spellings.extend(text.map(|text| (text.to_owned(), placeholder)));
        }
        redactor.spellings.sort_by(|one, other| other.0.len().cmp(&one.0.len()).then(one.cmp(other)));
        redactor
    }

    pub fn step(&mut self, step: &mut Step) {
        self.request(&mut step.request);
        let is_off = self.is_off;
        step.response.iter_mut().filter(|_| !is_off).for_each(|response| step.request.redact_response(response, self));
    }

    pub fn result(&mut self, result: &mut CallResult) {
        if let CallResult::Failed(text)
        | CallResult::Terminal(text)
        | CallResult::Crashed(text)
        | CallResult::Stopped(text)
        | CallResult::Denied(text) = result
        {
            self.text(text);
        }
    }

    pub fn request(&mut self, request: &mut HostRequest) {
        if !self.is_off {
            request.redact(self);
        }
    }

    /// Hides what can be recognised in a response of any capability.
    pub fn response(&mut self, response: &mut HostResponse) {
        match response {
            HostResponse::Bytes(blob) => self.blob(blob),
            HostResponse::Page { items, .. } => items.iter_mut().for_each(|item| self.blob(item)),
            HostResponse::Entries(entries) => entries.iter_mut().for_each(|(_, value)| self.blob(value)),
            HostResponse::Http { headers, body, .. } => {
                self.headers(headers);
                self.blob(body);
            }
            HostResponse::Error(error) => {
                let before = error.message.clone();
                self.text(&mut error.message);
                // The details repeat what the message quotes.
                error.details.take_if(|_| error.message != before);
            }
            HostResponse::DryRunWrite(write) => {
                self.blob(&mut write.reply);
                write.object.iter_mut().flat_map(|object| &mut object.stored).for_each(|stored| self.blob(stored));
            }
            HostResponse::Done
            | HostResponse::Absent
            | HostResponse::Cluster(_)
            | HostResponse::Committed(_)
            | HostResponse::Keys(_)
            | HostResponse::Withheld
            | HostResponse::Omitted => {}
        }
    }

    pub fn url(&mut self, url: &mut String) {
        self.text(url);
        *url = url.split_inclusive('/').map(|segment| self.path_segment(segment)).collect();
    }

    pub fn headers(&mut self, headers: &mut Headers) {
        let hidden = headers.iter_mut().filter(|(name, _)| !PLAIN_HEADERS.contains(&name.as_str()));
        hidden.for_each(|(_, value)| self.hide_blob(value));
    }

    pub fn blob(&mut self, blob: &mut Blob) {
        self.document(blob, false);
    }

    /// Redacts JSON or text. A document that holds no secret keeps its exact bytes.
    pub fn document(&mut self, blob: &mut Blob, patches_secret: bool) {
        if self.is_off {
            return;
        }
        match (serde_json::from_slice::<Value>(blob), std::str::from_utf8(blob)) {
            (Ok(original), _) => {
                let mut value = original.clone();
                if patches_secret {
                    self.secret(&mut value);
                }
                self.value(&mut value);
                if value != original {
                    *blob = (&value).into();
                }
            }
            // JSON that is nested too deeply to look into may hold anything.
            (_, Ok(text)) if !patches_secret && !text.trim_start().starts_with(['{', '[']) => {
                let mut text = text.to_owned();
                self.text(&mut text);
                *blob = text.into_bytes().into();
            }
            _ => self.hide_blob(blob),
        }
    }

    pub fn value(&mut self, value: &mut Value) {
        if self.is_off {
            return;
        }
        if value["kind"] == "Secret" {
            self.secret(value);
        }
        // An environment variable or a header has its name and its value in separate members.
        let is_named_credential = value["name"].as_str().is_some_and(is_credential);
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                for (name, member) in members.iter_mut().filter(|(name, _)| !matches!(&***name, "apiVersion" | "kind"))
                {
                    match member {
                        Value::String(text) if is_credential(name) || (is_named_credential && name == "value") => {
                            self.hide(text);
                        }
                        member => self.value(member),
                    }
                }
            }
            _ => {}
        }
    }

    /// Hides the data of a Secret, or of a patch to one.
    fn secret(&mut self, secret: &mut Value) {
        for operation in secret.as_array_mut().into_iter().flatten() {
            let path = operation["path"].as_str().unwrap_or_default().to_owned();
            match operation.get_mut("value") {
                Some(value) if path.is_empty() => self.secret(value),
                Some(value) if !path.starts_with("/metadata") || path == LAST_APPLIED => {
                    self.hide_all(value, path.starts_with("/data"));
                }
                _ => {}
            }
        }
        for part in ["/data", "/stringData", LAST_APPLIED] {
            secret.pointer_mut(part).into_iter().for_each(|value| self.hide_all(value, part == "/data"));
        }
    }

    fn hide_all(&mut self, value: &mut Value, is_encoded: bool) {
        match value {
            Value::Null => {}
            Value::Object(members) => members.values_mut().for_each(|member| self.hide_all(member, is_encoded)),
            Value::String(text) if is_encoded => {
                let secret = BASE64_STANDARD.decode(&text).unwrap_or_else(|_| text.clone().into_bytes());
                *text = BASE64_STANDARD.encode(self.placeholder_for(&secret));
            }
            Value::String(text) => self.hide(text),
            other => *other = self.placeholder_for(other.to_string().as_bytes()).into(),
        }
    }

    pub fn redacted(&mut self, text: &str) -> String {
        let mut text = text.to_owned();
        self.text(&mut text);
        text
    }

    pub fn text(&mut self, text: &mut String) {
        if self.is_off {
            return;
        }
        let encoded_key = text.starts_with(ENCODED_PEM).then(|| BASE64_STANDARD.decode(&text).ok()).flatten();
        if let Some(key) = encoded_key.filter(|pem| String::from_utf8_lossy(pem).contains(PRIVATE_KEY)) {
            *text = BASE64_STANDARD.encode(self.placeholder_for(&key));
        } else if text.contains(PRIVATE_KEY) {
            self.hide(text);
        }
        let mut redaction = Redaction::new(text);
        self.spellings.iter().for_each(|(spelling, placeholder)| redaction.hide(spelling, placeholder));
        if let Cow::Owned(redacted) = redaction.finish() {
            *text = redacted;
        }
        if let Some(log) = &self.log {
            *text = log.redact(text).into_owned();
        }
        if text.contains('=') {
            *text = text.split_inclusive(['?', '&', ';', ' ', '\n']).map(|part| self.parameter(part)).collect();
        }
        if text.contains('@') {
            *text = text.split_inclusive("://").enumerate().map(|(index, part)| self.login(index, part)).collect();
        }
    }

    /// Redacts one `name=value` of a query, a form or a command line. `part` includes the separator after it.
    fn parameter(&mut self, part: &str) -> String {
        match part.split_once('=') {
            Some((name, rest)) if is_credential(name) => {
                let value = rest.trim_end_matches(['?', '&', ';', ' ', '\n']);
                format!("{name}={}{}", self.placeholder_for(value.as_bytes()), &rest[value.len()..])
            }
            _ => part.to_owned(),
        }
    }

    /// A chat webhook has its credential in its path.
    fn path_segment(&mut self, segment: &str) -> String {
        let word = segment.split(['/', '?']).next().unwrap_or_default();
        let has = |test: fn(&char) -> bool| word.chars().any(|c| test(&c));
        let is_token = word.len() >= 20
            && !word.contains(['.', '['])
            && has(char::is_ascii_uppercase)
            && has(char::is_ascii_lowercase);
        if is_token { self.placeholder_for(word.as_bytes()) + &segment[word.len()..] } else { segment.to_owned() }
    }

    /// Hides the password of a URL. `part` follows a scheme, unless its `index` is 0.
    fn login(&mut self, index: usize, part: &str) -> String {
        let authority = part.split(['/', ' ', '\n']).next().filter(|_| index > 0);
        match authority.and_then(|authority| authority.rsplit_once('@')?.0.split_once(':')) {
            Some((user, password)) => {
                let rest = &part[user.len() + 1 + password.len()..];
                format!("{user}:{}{rest}", self.placeholder_for(password.as_bytes()))
            }
            None => part.to_owned(),
        }
    }

    fn hide(&mut self, text: &mut String) {
        *text = self.placeholder_for(text.as_bytes());
    }

    pub fn hide_blob(&mut self, blob: &mut Blob) {
        *blob = self.placeholder_for(blob).into_bytes().into();
    }

    fn placeholder_for(&mut self, secret: &[u8]) -> String {
        match std::str::from_utf8(secret) {
            Ok(text) if text.is_empty() || is_placeholder(text) => text.to_owned(),
            _ => {
                let next = self.numbers.len() + 1;
                placeholder(*self.numbers.entry(secret.to_vec()).or_insert(next))
            }
        }
    }

    /// The values that it has hidden so far.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        self.numbers.keys().map(Vec::as_slice)
    }

    pub(super) fn has_hidden_any(&self) -> bool {
        !self.numbers.is_empty()
    }
}

fn placeholder(number: usize) -> String {
    format!("{PLACEHOLDER_START}-{number}]")
}

fn is_credential(name: &str) -> bool {
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    CREDENTIALS.iter().any(|suffix| name.ends_with(suffix))
}

/// Whether the text is one placeholder and nothing else, either plain or in base64.
fn is_placeholder(text: &str) -> bool {
    let is_plain = |text: &[u8]| {
        let number = text.strip_prefix(PLACEHOLDER_START.as_bytes()).and_then(|rest| rest.strip_suffix(b"]"));
        number.is_some_and(|number| number.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')))
    };
    text.len() < 40 && (is_plain(text.as_bytes()) || BASE64_STANDARD.decode(text).is_ok_and(|it| is_plain(&it)))
}

/// Whether `actual` could have been redacted to `redacted`.
fn may_stand_for(redacted: &str, actual: &str) -> bool {
    let Some((start, rest)) = redacted.split_once(PLACEHOLDER_START) else {
        return redacted == actual || is_placeholder(redacted);
    };
    let mut between: Vec<&str> =
        rest.split(PLACEHOLDER_START).map(|part| part.split_once(']').map_or("", |it| it.1)).collect();
    let end = between.pop().unwrap_or_default();
    let middle = actual.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    middle.and_then(|middle| between.iter().try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// Whether two values are equal as JSON, if each placeholder in `recorded` may stand for anything.
pub fn is_like<T: Serialize>(recorded: &T, actual: &T) -> bool {
    serde_json::to_value(recorded)
        .is_ok_and(|recorded| serde_json::to_value(actual).is_ok_and(|it| is_like_json(&recorded, &it)))
}

fn is_like_json(recorded: &Value, actual: &Value) -> bool {
    match (recorded, actual) {
        (Value::String(recorded), Value::String(actual)) => may_stand_for(recorded, actual),
        (Value::String(recorded), _) => is_placeholder(recorded),
        (Value::Array(recorded), Value::Array(actual)) => {
            recorded.len() == actual.len() && recorded.iter().zip(actual).all(|(one, other)| is_like_json(one, other))
        }
        // A whole blob was redacted, which may have been stored in any form.
        (Value::Object(blob), _) if blob.len() == 1 && recorded["text"].as_str().is_some_and(is_placeholder) => true,
        (Value::Object(recorded), Value::Object(actual)) => {
            recorded.len() == actual.len()
                && recorded.iter().all(|(name, one)| actual.get(name).is_some_and(|other| is_like_json(one, other)))
        }
        _ => recorded == actual,
    }
}

#[cfg(test)]
mod tests;
