//! Runs a recorded call again, with every response taken from its trace.

use std::sync::Arc;

use anyhow::Result;
use kubegraft_sandbox::Module;
use kubegraft_telemetry::PluginLog;
use serde_json::Value;

use crate::{
    call::{Call, Replay, Stop},
    capabilities::HostRequest,
    journal::{Blob, CallResult, Difference, Redactor, Trace, describe, is_like},
};

/// How far a module did what a trace says.
pub struct Replayed {
    /// The calls that it made as recorded, each with its response.
    pub calls: Vec<String>,
    /// The first thing that it did otherwise.
    pub divergence: Option<Difference>,
    /// How the recorded reconcile ended.
    pub result: CallResult,
}

/// `log` knows the config values that came from Secrets.
pub async fn replay(module: &Module, trace: &Trace, shows_secrets: bool, log: Arc<PluginLog>) -> Result<Replayed> {
    let subject = &trace.subject;
    let config = serde_json::from_slice(&subject.config).unwrap_or_default();
    let module = &module.configured(&config, subject.discovered.clone())?;
    let replay = Replay::new(trace.steps.clone());
    let call = Call::replay(subject.clone(), trace.env()?, replay.clone());
    let (mut result, stop, answer) = match &trace.review {
        Some(review) => {
            let finished = call.review(module, &review.asked).await;
            (finished.result(), finished.stop, finished.returned.ok().and_then(Result::ok))
        }
        None => {
            let finished = call.reconcile(module, &subject.controller, &subject.key).await;
            (finished.result(), finished.stop, None)
        }
    };
    // The host words a webhook's result from its answer, so the answers are what is compared.
    let recorded_answer = trace.review.as_ref().map(|review| &review.returned).filter(|it| !it.is_empty());
    let answers = [recorded_answer, answer.as_ref()].map(|answer| answer.map(|documents| as_value(documents)));
    let has_same_answer = is_like(&answers[0], &answers[1]);
    if has_same_answer && answer.is_some() {
        result = trace.result.clone();
    }
    let replayed = replay.replayed();
    let unplayed = replay.first_unplayed();
    // A crash is told in the host's words, which change between releases. One build's cause does not.
    let crashes_again = module.digest() == subject.digest
        && matches!((&trace.result, &result), (CallResult::Crashed(_), CallResult::Crashed(_)));
    let (asked, is_same) = match &stop {
        Some(Stop::Diverged { request, .. }) => (Some(&**request), false),
        // Its time ran out there when it was recorded.
        Some(Stop::Unanswered(_)) => (None, true),
        _ => (None, unplayed.is_none() && has_same_answer && (is_like(&trace.result, &result) || crashes_again)),
    };

    let mut redactor =
        if shows_secrets { Redactor::off() } else { Redactor::of(Some(log), &trace.documents(), &trace.steps) };
    let mut recorded_result = trace.result.clone();
    [&mut recorded_result, &mut result].into_iter().for_each(|result| redactor.result(result));
    let [recorded_answer, answer] = answers.map(|mut answer| {
        answer.iter_mut().for_each(|answer| redactor.value(answer));
        answer
    });
    let mut shown = |request: Option<&HostRequest>, result: &CallResult, answer: Option<Value>| match request.cloned() {
        Some(mut request) => {
            redactor.request(&mut request);
            Some(describe(&request))
        }
        None => Some(answer.unwrap_or_else(|| Value::from_iter([("outcome", result.to_string())]))),
    };
    let divergence = (!is_same).then(|| {
        let recorded = unplayed.map(|position| &trace.steps[position].request);
        let title = match unplayed {
            None if asked.is_none() => "its outcome".to_owned(),
            _ => format!("call {}", replayed.len() + 1),
        };
        Difference::of(title, [shown(recorded, &recorded_result, recorded_answer), shown(asked, &result, answer)])
    });
    Ok(Replayed { calls: replayed.iter().map(ToString::to_string).collect(), divergence, result: recorded_result })
}

fn as_value(documents: &[Blob]) -> Value {
    let read =
        |json: &Blob| serde_json::from_slice(json).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(json)));
    documents.iter().map(read).collect()
}
