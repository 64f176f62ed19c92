//! Runs a recorded reconcile again, with every answer taken from its trace.

use anyhow::Result;
use serde_json::Value;

use crate::{
    capabilities::Call,
    journal::{Ask, Difference, Ending, Redactor, Script, Stop, Trace, describe, is_like},
    sandbox::{Module, ending_of},
};

/// How far a module did what a trace says.
pub(crate) struct Replayed {
    /// The calls that it made as recorded, each with its answer.
    pub calls: Vec<String>,
    /// The first thing that it did otherwise.
    pub divergence: Option<Difference>,
    /// How the recorded reconcile ended.
    pub ending: Ending,
}

pub(crate) async fn replay(module: &Module, trace: &Trace, shows_secrets: bool) -> Result<Replayed> {
    let subject = &trace.subject;
    let call = Call::replaying(subject.clone(), trace.rerun()?);
    let (returned, call) = module.reconcile(call, &subject.limits, &subject.controller, &subject.key).await;
    let (record, mut ending) = (call.finish(false).record, ending_of(&returned));
    let unplayed = record.script.as_ref().and_then(Script::unplayed);
    // A crash is told in the host's words, which change between releases. One build's cause does not.
    let crashes_again = module.digest() == subject.digest
        && matches!((&trace.ending, &ending), (Ending::Crashed(_), Ending::Crashed(_)));
    let (asked, is_same) = match &record.stop {
        Some(Stop::Diverged { ask, .. }) => (Some(&**ask), false),
        // Its time ran out there when it was recorded.
        Some(Stop::Unanswered(_)) => (None, true),
        _ => (None, unplayed.is_none() && (is_like(&trace.ending, &ending) || crashes_again)),
    };

    let mut redactor =
        if shows_secrets { Redactor::off() } else { Redactor::of(None, &[&subject.config], &trace.steps) };
    let mut recorded_ending = trace.ending.clone();
    [&mut recorded_ending, &mut ending].into_iter().for_each(|ending| redactor.ending(ending));
    let mut shown = |ask: Option<&Ask>, ending: &Ending| match ask.cloned() {
        Some(mut ask) => {
            redactor.ask(&mut ask);
            Some(describe(&ask))
        }
        None => Some(Value::from_iter([("outcome", ending.to_string())])),
    };
    let divergence = (!is_same).then(|| {
        let recorded = unplayed.map(|position| &trace.steps[position].ask);
        let title = match unplayed {
            None if asked.is_none() => "its outcome".to_owned(),
            _ => format!("call {}", record.steps.len() + 1),
        };
        Difference::of(title, [shown(recorded, &recorded_ending), shown(asked, &ending)])
    });
    Ok(Replayed { calls: record.steps.iter().map(ToString::to_string).collect(), divergence, ending: recorded_ending })
}
