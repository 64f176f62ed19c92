//! What a test kit and `kubegraft test-host` say to each other: a line of JSON each way for each command.
//!
//! ```text
//! > {"protocol": 1, "command": {"open": {"sdk": "go", "plugin": "widget"}}}
//! < "done"
//! > {"protocol": 1, "command": {"call": {"getState": {"key": "a"}}}}
//! < {"bytes": {"base64": "MQ=="}}
//! ```
//!
//! Requests and responses are those of a trace. An error with the code 501 fails the test.
//!
//! Users keep their copy of an SDK while they upgrade kubegraft. So a command or a field may be added, and any other
//! change needs a new version, beside which the older ones must still be served.

use std::{
    collections::HashMap,
    io::{self, BufRead, Write},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kubegraft_api::{
    Error,
    interface::document,
    model::{ClusterRef, Kind},
};
use kubegraft_runtime::{
    call::Service,
    capabilities::{HostRequest, kube::KubeRequest},
    journal::{Blob, HostResponse},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{Backend, Caller, Fake, Manifest, Result, Sdk, World};

const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Line {
    protocol: u32,
    /// Which fake is meant, for a kit that keeps several in one process.
    #[serde(default)]
    fake: u64,
    /// This is read only once the version is known to fit.
    command: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Command {
    /// Begins with empty clusters, and a manifest that allows nothing.
    Open {
        sdk: Sdk,
        plugin: String,
    },
    SetManifest(Manifest),
    /// Gives the plural that rules know a kind by, where no CRD does.
    SetPlural {
        kind: Kind,
        plural: String,
    },
    /// Stops the clock at so many seconds after the Unix epoch.
    SetTime(i64),
    /// Stores an object in place of any of its name.
    Seed {
        cluster: ClusterRef,
        object: Blob,
    },
    /// Makes a request as the plugin.
    Call(HostRequest),
    /// Makes a request as one of the plugin's webhooks.
    CallAsWebhook(HostRequest),
    /// Makes a request that no rule binds.
    CallAsTest(HostRequest),
    /// Only checks a request of the plugin's, so that a fault never hides a missing rule. The response has its
    /// `resource` and `key`.
    Review(KubeRequest),
}

/// Responds to each line of `input`, until that ends.
pub async fn serve(input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let mut fakes = HashMap::new();
    for line in input.lines() {
        let response = execute(&mut fakes, &line?).await.unwrap_or_else(HostResponse::Error);
        // Node.js also ends a line at these two, which serde_json does not escape.
        let line = format!("{}\n", to_json(&response)).replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029");
        output.write_all(line.as_bytes())?;
        output.flush()?;
    }
    Ok(())
}

async fn execute(fakes: &mut HashMap<u64, Fake>, line: &str) -> Result<HostResponse> {
    let unreadable = |error: anyhow::Error| {
        Error::test_failure(format_args!(
            "kubegraft cannot read what the test kit sent: {error:#}; upgrading kubegraft may fix it"
        ))
    };
    let Line { protocol, fake, command } = document::from_json(line.as_bytes()).map_err(unreadable)?;
    if protocol != VERSION {
        return Err(Error::test_failure(format_args!(
            "the SDK's test kit speaks protocol {protocol}, and this kubegraft speaks {VERSION}; \
             upgrade kubegraft, or set KUBEGRAFT to the one that the SDK came with"
        )));
    }
    let fake = fakes.entry(fake).or_insert_with(|| Fake(Mutex::default()));
    let world = fake.0.get_mut();
    match document::from_json(command.get().as_bytes()).map_err(unreadable)? {
        Command::Open { sdk, plugin } => *world = World { sdk, plugin, ..World::default() },
        Command::SetManifest(manifest) => world.manifest = manifest,
        Command::SetPlural { kind, plural } => world.plurals.push((kind, plural)),
        Command::SetTime(second) => world.now = Some(Timestamp::from_second(second).map_err(Error::test_failure)?),
        Command::Seed { cluster, object } => return world.seed(&cluster, &object),
        Command::Call(request) => return fake.call(&request).await.map_err(Error::test_failure),
        Command::CallAsWebhook(request) => {
            request.check_for_webhook()?;
            return fake.call(&request).await.map_err(Error::test_failure);
        }
        Command::CallAsTest(request) => return request.fake(&mut Backend { world, caller: Caller::Test }),
        Command::Review(request) => return world.review(&request),
    }
    Ok(HostResponse::Done)
}

/// A trace keeps bytes as JSON where it can. That may span lines, and most languages could not get the very bytes
/// back, so here they are always base64.
fn to_json(response: &HostResponse) -> Value {
    let encode = |blob: &Blob| json!({"base64": BASE64_STANDARD.encode(&**blob)});
    match response {
        HostResponse::Bytes(blob) => json!({"bytes": encode(blob)}),
        HostResponse::Page { items, next } => {
            json!({"page": {"items": Vec::from_iter(items.iter().map(encode)), "next": next}})
        }
        HostResponse::Entries(entries) => {
            json!({"entries": Vec::from_iter(entries.iter().map(|(key, value)| (key, encode(value))))})
        }
        HostResponse::Done
        | HostResponse::Absent
        | HostResponse::Cluster(_)
        | HostResponse::Committed(_)
        | HostResponse::Keys(_)
        | HostResponse::Error(_) => json!(response),
        HostResponse::Http { .. } | HostResponse::Withheld | HostResponse::DryRunWrite(_) | HostResponse::Omitted => {
            unreachable!("the fake gives no such response")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn responses(lines: &[Value]) -> Vec<Value> {
        let input: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let mut output = Vec::new();
        serve(input.as_bytes(), &mut output).await.unwrap();
        output.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
    }

    /// The responses to commands of protocol 1, with the JSON that bytes hold in their place.
    async fn results(commands: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let lines = Vec::from_iter(commands.into_iter().map(|command| json!({"protocol": 1, "command": command})));
        let decode = |response: &Value| match response["bytes"]["base64"].as_str() {
            Some(text) => serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(text).unwrap()).unwrap(),
            None => response.clone(),
        };
        responses(&lines).await.iter().map(decode).collect()
    }

    fn open(sdk: &str) -> Value {
        json!({"open": {"sdk": sdk, "plugin": "farm"}})
    }

    fn goose(metadata: Value) -> Value {
        json!({"apiVersion": "a.io/v1", "kind": "Goose", "metadata": metadata})
    }

    /// The arguments of a request about the Goose `a`.
    fn about() -> Value {
        json!({"cluster": "home", "kind": {"apiVersion": "a.io/v1", "kind": "Goose"}, "key": {"name": "a"}})
    }

    /// Copies of the SDKs send this, so it may only grow.
    #[tokio::test]
    async fn protocol_1_is_still_served() {
        let rule = json!({"apiGroups": ["a.io"], "resources": ["geese"], "verbs": ["list", "delete"]});
        let given = goose(json!({"name": "a", "uid": "1"}));
        let seeded = goose(json!({"name": "a", "uid": "1", "generation": 1, "resourceVersion": "1"}));
        let deleted = goose(json!({
            "name": "a", "uid": "1", "generation": 2, "resourceVersion": "1",
            "deletionTimestamp": "1970-01-01T00:01:00Z", "deletionGracePeriodSeconds": 0,
        }));
        let reviewed = json!({"resource": "geese", "key": {"namespace": null, "name": "a"}});
        let transcript = [
            (open("python"), json!("done")),
            (json!({"setManifest": {"rules": [rule]}}), json!("done")),
            (json!({"setPlural": {"kind": about()["kind"], "plural": "geese"}}), json!("done")),
            (json!({"setTime": 60}), json!("done")),
            (json!({"seed": {"cluster": "home", "object": {"json": given}}}), seeded),
            (json!({"review": {"delete": about()}}), reviewed),
            (json!({"call": {"delete": about()}}), deleted),
            (json!({"call": {"list": about()}}), json!({"page": {"items": [], "next": null}})),
            (json!({"callAsTest": {"get": about()}}), json!("absent")),
        ];
        let (commands, expected): (Vec<Value>, Vec<Value>) = transcript.into_iter().unzip();
        assert_eq!(results(commands).await, expected);
    }

    #[tokio::test]
    async fn an_apply_removes_the_objects_that_it_no_longer_has() {
        let apply = |spec: Value| {
            let mut arguments = about();
            arguments["how"] = json!("apply");
            arguments["patch"] = json!({"json": {"metadata": {"name": "a"}, "spec": spec}});
            json!({"callAsTest": {"patch": arguments}})
        };
        let first = json!({"dropped": {"inner": {"a": 1}, "empty": {}}, "emptied": {"a": 1}, "kept": {"a": 1, "b": 1}});
        let second = json!({"emptied": {}, "kept": {"a": 1}});
        assert_eq!(results([open("go"), apply(first), apply(second.clone())]).await[2]["spec"], second);
    }

    #[tokio::test]
    async fn only_a_finalizer_keeps_a_terminating_object_from_a_delete() {
        for (finalizers, stays) in [(json!([]), false), (json!(["a.io/b"]), true)] {
            let given =
                goose(json!({"name": "a", "deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": finalizers}));
            let seed = json!({"seed": {"cluster": "home", "object": {"json": given}}});
            let delete = json!({"callAsTest": {"delete": about()}});
            let get = json!({"callAsTest": {"get": about()}});
            let got = results([open("js"), seed, delete, get]).await;
            assert_eq!(got[3], if stays { got[1].clone() } else { json!("absent") });
        }
    }

    #[tokio::test]
    async fn a_response_has_no_unicode_line_separator() {
        let set = json!({"commitState": {"expected": [], "changes": [["\u{2028}\u{2029}", {"text": "a"}]]}});
        let list = json!({"listState": {"prefix": ""}});
        let lines = [set, list].map(|request| json!({"protocol": 1, "command": {"call": request}}).to_string());
        let mut output = Vec::new();
        serve(lines.join("\n").as_bytes(), &mut output).await.unwrap();
        assert_eq!(output.lines().last().unwrap().unwrap(), r#"{"keys":["\u2028\u2029"]}"#);
    }

    #[tokio::test]
    async fn another_version_or_an_unknown_command_fails_the_test_and_says_why() {
        let lines = [2, 1].map(|protocol| json!({"protocol": protocol, "command": {"novel": {}}}));
        let expected = ["speaks protocol 2, and this kubegraft speaks 1; upgrade", "unknown value `novel`"];
        for (response, expected) in responses(&lines).await.iter().zip(expected) {
            assert_eq!(response["error"]["code"], 501);
            assert!(response["error"]["message"].as_str().unwrap().contains(expected), "{response}");
        }
    }

    #[tokio::test]
    async fn a_value_comes_back_exactly_and_only_from_its_own_fake() {
        let value = json!({"base64": BASE64_STANDARD.encode("[\n1.0]")});
        let call = |fake: u64, request: &Value| json!({"protocol": 1, "fake": fake, "command": {"call": request}});
        let set = json!({"commitState": {"expected": [], "changes": [["a", value]]}});
        let get = json!({"getState": {"key": "a"}});
        assert_eq!(
            responses(&[call(1, &set), call(1, &get), call(2, &get)]).await,
            [json!({"committed": true}), json!({"bytes": value}), json!("absent")]
        );
    }
}
