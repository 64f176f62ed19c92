//! Answers a call from the record of another.

use serde::Serialize;
use serde_json::Value;

use super::{Answer, Ask, Step, Stop, redact};

pub(crate) struct Script {
    /// Each is taken when it has been played.
    steps: Vec<Option<Step>>,
    is_strict: bool,
}

impl Script {
    /// The call must ask exactly this, in this order.
    pub fn strict(steps: Vec<Step>) -> Self {
        Self { steps: steps.into_iter().map(Some).collect(), is_strict: true }
    }

    /// What the call asks alike is answered alike, so that neither the cluster moving on nor the
    /// API server's own clock and dice can make two calls differ. The rest is asked for real.
    pub fn lenient(steps: Vec<Step>) -> Self {
        let is_shared = |step: &Step| match (&step.ask, &step.answer) {
            (_, None | Some(Answer::Omitted | Answer::Withheld)) => false,
            // Each call has its own state, its own handles and its own place in a cached list.
            (_, Some(Answer::Cluster(_) | Answer::Page { next: Some(_), .. })) => false,
            (Ask::GetState { .. } | Ask::ListState { .. } | Ask::ScanState { .. }, _) => false,
            (Ask::CommitState { .. } | Ask::ClearState { .. }, _) => false,
            _ => true,
        };
        Self { steps: steps.into_iter().filter(is_shared).map(Some).collect(), is_strict: false }
    }

    /// The position of the first step that has not been played.
    pub fn unplayed(&self) -> Option<usize> {
        self.steps.iter().position(Option::is_some)
    }

    pub(super) fn answer(&mut self, ask: &Ask) -> Result<Option<Answer>, Stop> {
        if !self.is_strict {
            let same = self.steps.iter_mut().find_map(|step| step.take_if(|step| step.ask == *ask));
            return Ok(same.and_then(|step| step.answer));
        }
        // HTTP requests run beside the call, so their order is a matter of timing.
        let is_http = |ask: &Ask| matches!(ask, Ask::Http { .. });
        let peers = self.steps.iter_mut().filter(|it| it.as_ref().is_some_and(|it| is_http(&it.ask) == is_http(ask)));
        let mut peers = peers.take(if is_http(ask) { usize::MAX } else { 1 });
        match peers.find_map(|step| step.take_if(|step| step.ask == *ask || is_like(&step.ask, ask))) {
            Some(Step { answer: Some(answer), .. }) => Ok(Some(answer)),
            Some(Step { ask, .. }) => Err(Stop::Unanswered(ask.to_string())),
            None => Err(Stop::Diverged { ask: Box::new(ask.clone()) }),
        }
    }
}

/// Whether two are equal as JSON, where what was redacted from `recorded` may be anything.
pub(crate) fn is_like<T: Serialize>(recorded: &T, actual: &T) -> bool {
    serde_json::to_value(recorded)
        .is_ok_and(|recorded| serde_json::to_value(actual).is_ok_and(|it| fits(&recorded, &it)))
}

fn fits(recorded: &Value, actual: &Value) -> bool {
    match (recorded, actual) {
        (Value::String(recorded), Value::String(actual)) => redact::may_stand_for(recorded, actual),
        (Value::String(recorded), _) => redact::is_mark(recorded),
        (Value::Array(recorded), Value::Array(actual)) => {
            recorded.len() == actual.len() && recorded.iter().zip(actual).all(|(one, other)| fits(one, other))
        }
        // A whole blob was redacted, which may have been stored in any form.
        (Value::Object(blob), _) if blob.len() == 1 && recorded["text"].as_str().is_some_and(redact::is_mark) => true,
        (Value::Object(recorded), Value::Object(actual)) => {
            recorded.len() == actual.len()
                && recorded.iter().all(|(name, one)| actual.get(name).is_some_and(|other| fits(one, other)))
        }
        _ => recorded == actual,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Place;

    fn create(json: &str) -> Ask {
        Ask::Create { cluster: Place::Home, object: json.as_bytes().to_vec().into(), options: None }
    }

    fn steps(bodies: &[&str]) -> Vec<Step> {
        bodies.iter().map(|body| Step { ask: create(body), answer: Some(Answer::Done) }).collect()
    }

    #[test]
    fn a_strict_script_names_the_first_step_that_differs() {
        let mut script = Script::strict(steps(&[r#"{"a":1,"b":"x [redacted-1] y"}"#, "2", "3"]));
        assert!(matches!(script.answer(&create(r#"{"b":"x hunter2 y", "a":1}"#)), Ok(Some(_))));
        assert!(matches!(script.answer(&create("3")), Err(Stop::Diverged { .. })));
        assert_eq!(script.unplayed(), Some(1));
        assert!(matches!(Script::strict(Vec::new()).answer(&create("1")), Err(Stop::Diverged { .. })));
    }

    #[test]
    fn a_lenient_script_gives_each_answer_once_in_any_order() {
        let mut script = Script::lenient(steps(&["1", "2"]));
        let found = ["2", "3", "2", "1"].map(|body| script.answer(&create(body)).unwrap().is_some());
        assert_eq!(found, [true, false, false, true]);
    }
}
