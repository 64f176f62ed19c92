//! Keeps integers in a chart's values from turning into floats.

use serde_json::Value;

/// From here on, Go prints a float with an exponent.
const PRINTED_WITH_EXPONENT: u64 = 1_000_000;

/// Helm reads every number in a values file as a float, so a template would print a million as
/// `1e+06`. `--set` keeps integers, and this gives its argument for each that needs it.
pub(super) fn exact_integers(values: &Value) -> Vec<String> {
    let mut settings = Vec::new();
    collect(values, "", &mut settings);
    settings
}

fn collect(value: &Value, path: &str, settings: &mut Vec<String>) {
    match value {
        // `--set` has no way to spell an empty key.
        Value::Object(members) => {
            for (key, member) in members.iter().filter(|(key, _)| !key.is_empty()) {
                let escaped: String =
                    key.chars().flat_map(|c| (!c.is_alphanumeric()).then_some('\\').into_iter().chain([c])).collect();
                collect(member, &format!("{path}{}{escaped}", if path.is_empty() { "" } else { "." }), settings);
            }
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| collect(item, &format!("{path}[{index}]"), settings))
        }
        _ => settings.extend(
            value
                .as_i64()
                .filter(|number| number.unsigned_abs() >= PRINTED_WITH_EXPONENT)
                .map(|number| format!("{path}={number}")),
        ),
    }
}
