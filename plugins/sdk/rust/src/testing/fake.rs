//! The `kubegraft test-host` process, which holds a test's clusters and state.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::ApiError;

const PROTOCOL: u32 = 1;
/// The code of an error that fails the test.
const TEST_FAILURE: u16 = 501;
/// The process keeps a fake for each number.
const MAIN: u64 = 0;
const SCRATCH: u64 = 1;

pub(super) struct Fake {
    process: Child,
    responses: BufReader<ChildStdout>,
}

impl Fake {
    pub fn start(plugin: &str) -> Self {
        let program = std::env::var_os("KUBEGRAFT").filter(|path| !path.is_empty()).unwrap_or("kubegraft".into());
        let started = Command::new(&program).arg("test-host").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = started.unwrap_or_else(|error| {
            panic!(
                "unit tests need kubegraft, and cannot run {program:?}: {error}; put it on PATH, or its path in \
                 KUBEGRAFT. To install it, run `cargo install --locked --path host` in a clone of its repository"
            )
        });
        let responses = BufReader::new(process.stdout.take().expect("stdout is a pipe"));
        let mut fake = Self { process, responses };
        fake.demand(json!({"open": {"sdk": "rust", "plugin": plugin}}));
        fake
    }

    pub fn send(&mut self, command: Value) -> Result<Value, ApiError> {
        self.send_to(MAIN, command)
    }

    /// Whether labels match a selector. A scratch cluster decides, so that selectors mean what they do to the host.
    pub fn selects(&mut self, selector: &str, labels: &Value) -> bool {
        let kind = json!({"apiVersion": "v1", "kind": "ConfigMap"});
        let mut object = kind.clone();
        object["metadata"] = json!({"namespace": "a", "name": "a", "labels": labels});
        let list = json!({"cluster": "home", "kind": kind, "options": {"json": {"labelSelector": selector}}});
        let mut send = |command| {
            self.send_to(SCRATCH, command).unwrap_or_else(|error| panic!("cannot match {selector:?}: {error}"))
        };
        send(json!({"seed": {"cluster": "home", "object": {"json": object}}}));
        send(json!({"callAsTest": {"list": list}}))["page"]["items"] != json!([])
    }

    fn send_to(&mut self, fake: u64, command: Value) -> Result<Value, ApiError> {
        let line = format!("{}\n", json!({"protocol": PROTOCOL, "fake": fake, "command": command}));
        let mut response = String::new();
        let written = self.process.stdin.as_mut().expect("stdin is a pipe").write_all(line.as_bytes());
        assert!(
            written.and_then(|()| self.responses.read_line(&mut response)).is_ok_and(|length| length > 0),
            "`kubegraft test-host` has ended; see its error, and upgrade kubegraft if it lacks that command"
        );
        let response: Value = serde_json::from_str(&response).expect("kubegraft responds in JSON");
        let Some(error) = response.get("error") else { return Ok(response) };
        let error =
            ApiError::new(parse(&error["code"]), parse::<String>(&error["reason"]), parse::<String>(&error["message"]));
        assert!(error.code != TEST_FAILURE, "{error}");
        Err(error)
    }

    /// Sends a command that only a mistake in the test can make fail.
    #[track_caller]
    pub fn demand(&mut self, command: Value) -> Value {
        match self.send(command) {
            Ok(response) => response,
            Err(error) => panic!("the cluster refuses the test's request: {error}"),
        }
    }
}

impl Drop for Fake {
    /// Waiting first closes the process's stdin, which ends it.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

pub(super) fn parse<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).expect("kubegraft follows the protocol")
}

pub(super) fn encode(bytes: &[u8]) -> Value {
    json!({"base64": ByteString(bytes.into())})
}

pub(super) fn decode(blob: &Value) -> Vec<u8> {
    parse::<ByteString>(&blob["base64"]).0
}

pub(super) fn decode_json(blob: &Value) -> Value {
    serde_json::from_slice(&decode(blob)).expect("kubegraft responds in JSON")
}

/// The home cluster has no name.
pub(super) fn cluster_ref(name: &Option<String>) -> Value {
    name.as_ref().map_or(json!("home"), |name| json!({"named": name}))
}
