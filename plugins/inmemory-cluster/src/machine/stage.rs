//! The stages of a machine's start, and how long each pretends to take.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use kubegraft_sdk::{jiff::SignedDuration, prelude::*};
use serde::Deserialize;

#[derive(Clone, Copy, Hash)]
pub enum Stage {
    Vm,
    Node,
    Etcd,
    ApiServer,
}

impl Stage {
    pub fn all(is_control_plane: bool) -> &'static [Self] {
        if is_control_plane { &[Self::Vm, Self::Node, Self::Etcd, Self::ApiServer] } else { &[Self::Vm, Self::Node] }
    }

    pub fn condition(self) -> &'static str {
        match self {
            Self::Vm => "VMProvisioned",
            Self::Node => "NodeProvisioned",
            Self::Etcd => "EtcdProvisioned",
            Self::ApiServer => "APIServerProvisioned",
        }
    }

    /// The stage at whose end this one begins.
    pub fn follows(self) -> Option<Self> {
        match self {
            Self::Vm => None,
            Self::Node => Some(Self::Vm),
            Self::Etcd | Self::ApiServer => Some(Self::Node),
        }
    }
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Behaviour {
    vm: Component,
    node: Component,
    etcd: Component,
    api_server: Component,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Component {
    provisioning: Provisioning,
}

/// Text, so that a mistake is reported in the status and does not keep the object from being read.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Provisioning {
    startup_duration: String,
    startup_jitter: String,
}

impl Behaviour {
    /// How long a stage takes. The jitter follows from `seed`, so that every pass agrees on it.
    pub fn delay(&self, stage: Stage, seed: impl Hash) -> Result<Duration> {
        let (field, Component { provisioning: Provisioning { startup_duration, startup_jitter } }) = match stage {
            Stage::Vm => ("vm", &self.vm),
            Stage::Node => ("node", &self.node),
            Stage::Etcd => ("etcd", &self.etcd),
            Stage::ApiServer => ("apiServer", &self.api_server),
        };
        let advice = |name, what| format!("spec.behaviour.{field}.provisioning.{name} must be {what}");
        let duration = match startup_duration.as_str() {
            "" | "0" => Some(SignedDuration::ZERO),
            text => text.parse().ok(),
        };
        let duration = duration.with_context(|| advice("startupDuration", "a duration, such as 1m30s"))?;
        let jitter = if startup_jitter.is_empty() { Some(0.0) } else { startup_jitter.parse::<f64>().ok() };
        let jitter = jitter.filter(|jitter| jitter.is_finite());
        let jitter = jitter.with_context(|| advice("startupJitter", "a number, such as 0.2"))?;

        let mut hasher = DefaultHasher::new();
        (stage, seed).hash(&mut hasher);
        let share = hasher.finish() as f64 / u64::MAX as f64;
        let seconds = duration.as_secs_f64().max(0.0) * (1.0 + share * jitter.max(0.0));
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn delay(duration: &str, jitter: &str, seed: u32) -> Result<Duration> {
        let behaviour = json!({"node": {"provisioning": {"startupDuration": duration, "startupJitter": jitter}}});
        serde_json::from_value::<Behaviour>(behaviour)?.delay(Stage::Node, seed)
    }

    #[test]
    fn durations_are_read_as_go_writes_them() {
        for (text, millis) in [("0", 0), ("0s", 0), ("250ms", 250), ("1m30s", 90_000), ("1.5h", 5_400_000), ("-1s", 0)]
        {
            assert_eq!(delay(text, "", 0).unwrap().as_millis(), millis, "{text}");
        }
        assert_eq!(delay("1h", "1e300", 0).unwrap(), Duration::MAX);
    }

    #[test]
    fn jitter_differs_between_machines_and_not_between_passes() {
        let delays = || (0..100).map(|seed| delay("100s", "0.2", seed).unwrap().as_secs()).collect::<Vec<_>>();
        assert_eq!(delays(), delays());
        assert_eq!((delays().into_iter().min(), delays().into_iter().max()), (Some(100), Some(119)));
    }

    #[test]
    fn a_malformed_setting_is_named() {
        for (duration, jitter, field) in [("soon", "", "Duration"), ("10", "", "Duration"), ("1s", "NaN", "Jitter")] {
            let error = delay(duration, jitter, 0).unwrap_err().to_string();
            assert!(error.starts_with(&format!("spec.behaviour.node.provisioning.startup{field} must be")), "{error}");
        }
    }
}
