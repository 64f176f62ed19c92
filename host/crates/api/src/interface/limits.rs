//! What a plugin may consume, and the units that say so.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ParseError;

/// The size of the largest module that a host loads.
pub const MAX_MODULE: ByteSize = ByteSize(256 << 20);

/// What a plugin may consume.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Limits {
    /// All the memories and tables of one call.
    pub memory: ByteSize,
    /// Processor time of one call, including what the host spends on its imports.
    pub cpu_time: GoDuration,
    /// Wall time of one call.
    pub timeout: GoDuration,
    /// Keys and values in `state`.
    pub state: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: ByteSize(64 << 20),
            cpu_time: GoDuration(Duration::from_secs(10)),
            timeout: GoDuration(Duration::from_secs(120)),
            state: ByteSize(16 << 20),
        }
    }
}

/// A number of bytes, written as Kubernetes writes memory: `64Mi`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct ByteSize(pub u64);

const SIZE_UNITS: [(&str, u64); 7] =
    [("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10), ("", 1), ("G", 1_000_000_000), ("M", 1_000_000), ("k", 1_000)];

impl FromStr for ByteSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let factor = SIZE_UNITS.iter().find(|(name, _)| *name == unit).map(|(_, factor)| *factor);
        let bytes = factor.zip(number.parse::<u64>().ok()).and_then(|(factor, number)| number.checked_mul(factor));
        bytes
            .map(Self)
            .ok_or_else(|| ParseError(format!("{text:?} is not a size; write a whole number and a unit, such as 64Mi")))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, factor) =
            SIZE_UNITS.into_iter().find(|(_, factor)| self.0.is_multiple_of(*factor)).unwrap_or(("", 1));
        write!(f, "{}{unit}", self.0 / factor)
    }
}

/// A length of time, written as Go writes one: `500ms`, `10s`, `1h30m`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration(pub Duration);

impl FromStr for GoDuration {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // jiff reads far more, all of which a plugin could then depend on for ever.
        let mut units = text.split(|c: char| c.is_ascii_digit() || c == '.').filter(|unit| !unit.is_empty());
        let is_plain = units.all(|unit| matches!(unit, "ns" | "us" | "µs" | "ms" | "s" | "m" | "h"));
        let signed = text.parse::<jiff::SignedDuration>().ok().filter(|_| is_plain);
        let duration = signed.and_then(|signed| signed.try_into().ok());
        duration
            .map(Self)
            .ok_or_else(|| ParseError(format!("{text:?} is not a duration; write one such as 500ms, 10s or 1h30m")))
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX);
        f.write_str(&format!("{signed:#}").replace(' ', ""))
    }
}

crate::model::serialized_as_text!(
    ByteSize as Size,
    "A whole number of bytes, or of k, M, G, Ki, Mi or Gi, such as `64Mi`."
);
crate::model::serialized_as_text!(GoDuration as Span, "A length of time, such as `500ms`, `10s` or `1h30m`.");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_kubernetes_writes_them() {
        assert_eq!("64Mi".parse(), Ok(ByteSize(64 << 20)));
        assert_eq!("2M".parse(), Ok(ByteSize(2_000_000)));
        assert_eq!(ByteSize(3 << 30).to_string(), "3Gi");
        assert_eq!(ByteSize(1001).to_string(), "1001");
        for bad in ["", "Mi", "64MB", "-1", "64m", "99999999999999Gi"] {
            assert!(bad.parse::<ByteSize>().is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_read_as_go_writes_them() {
        assert_eq!("1h30m".parse(), Ok(GoDuration(Duration::from_secs(5400))));
        assert_eq!("1.5s".parse(), Ok(GoDuration(Duration::from_millis(1500))));
        assert_eq!(GoDuration(Duration::from_millis(61_500)).to_string(), "1m1s500ms");
        let odd = GoDuration(Duration::from_nanos(1_002_003_004));
        assert_eq!(odd.to_string().parse(), Ok(odd));
        for bad in ["", "10", "-1s", "soon", "PT10S", "10 seconds", "1h, 30m", "01:30:00"] {
            assert!(bad.parse::<GoDuration>().is_err(), "{bad}");
        }
    }
}
