//! Reads JSON and YAML, with errors that say where the problem is and what might fix it, and prints YAML.

mod emit;
mod events;
mod load;
mod scalar;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::emit::to_yaml;
use self::load::BooleanWords;
use crate::model::decode_text;

/// Parses a document that a plugin wrote. An error names the field, and may quote its value.
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let parsed = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let problem = reword(&error.inner().to_string());
        if error.path().iter().len() == 0 { anyhow!(problem) } else { anyhow!("{}: {problem}", error.path()) }
    })?;
    deserializer.end()?;
    Ok(parsed)
}

/// Parses a document that may hold secrets. An error ends where [`from_json`]'s would quote a string.
pub fn from_secret_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    from_json(json).map_err(|error| anyhow!("{}", error.to_string().split('"').next().unwrap_or_default().trim_end()))
}

/// Rewords serde's message for a reader who knows JSON but not Rust. serde_json offers its errors only as text.
fn reword(problem: &str) -> String {
    // A position in generated JSON helps nobody who has the path.
    let problem = problem.rsplit_once(" at line ").map_or(problem, |(problem, _)| problem);
    let Some((found, expected)) = problem.rsplit_once(", expected ") else { return problem.to_owned() };
    if let Some(unknown) = found.strip_prefix("unknown ").and_then(|found| found.split('`').nth(1)) {
        let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        return found.replacen("variant `", "value `", 1) + &suggest(unknown, &known);
    }
    let expected = match expected {
        "a sequence" => "a list",
        "u16" => "a whole number up to 65535",
        "u32" | "u64" | "usize" => "a whole number that is not negative",
        "f64" => "a number",
        other if other.starts_with("struct ") || other.starts_with("internally tagged ") => "an object",
        other => other,
    };
    format!("{found}, expected {expected}")
}

/// The end of a sentence about an unknown name: the nearest known one, or else all of them.
pub fn suggest(unknown: &str, known: &[&str]) -> String {
    match nearest(unknown, known) {
        Some(name) => format!(": did you mean `{name}`?"),
        None if known.is_empty() => ": none is expected here, so remove it".to_owned(),
        None => format!(": use one of `{}`", known.join("`, `")),
    }
}

/// The known name that was most likely meant, if any is close.
pub fn nearest<'a>(unknown: &str, known: &[&'a str]) -> Option<&'a str> {
    let distance = |name: &str| strsim::damerau_levenshtein(&unknown.to_lowercase(), &name.to_lowercase());
    let nearest = known.iter().filter(|name| name.len().abs_diff(unknown.len()) <= 4).min_by_key(|name| distance(name));
    let misspelt = nearest.filter(|name| distance(name) <= name.len().div_ceil(3));
    misspelt.copied().or_else(|| only_overlapping(unknown, known))
}

/// The one known name of which `unknown` is a longer or a shorter form, as `resyncPeriod` is of `resync`.
fn only_overlapping<'a>(unknown: &str, known: &[&'a str]) -> Option<&'a str> {
    let stem = |name: &str| name.trim_end_matches('s').to_lowercase();
    let holds = |whole: &str, part: &str| part.len() >= 4 && whole.contains(part);
    let unknown = stem(unknown);
    let mut overlapping = known.iter().filter(|name| holds(&unknown, &stem(name)) || holds(&stem(name), &unknown));
    overlapping.next().copied().filter(|_| overlapping.next().is_none())
}

/// Parses YAML or JSON into its non-empty documents, as kubectl does. An error quotes no line, which may be secret.
pub fn from_yaml(text: &[u8]) -> Result<Vec<Value>> {
    load_yaml(text, BooleanWords::AreBooleans)
}

/// Like [`from_yaml`], but `y` or `off` stays text. A schema with a property of that name would otherwise lose it,
/// and the API server would drop the field from every object. Where a boolean was meant, it refuses the CRD.
pub fn from_crd_yaml(text: &[u8]) -> Result<Vec<Value>> {
    load_yaml(text, BooleanWords::AreText)
}

fn load_yaml(text: &[u8], boolean_words: BooleanWords) -> Result<Vec<Value>> {
    let documents = load::documents(&decode_text(text)?, boolean_words)
        .map_err(|error| anyhow!("not valid YAML or JSON: {error}"))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let clean = "host: 'no'\nport: 9007199254740993\n";
        let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        for saved in [
            clean.into(),
            format!("\u{feff}{clean}").into_bytes(),
            clean.replace('\n', "\r\n").into_bytes(),
            format!("# note\n---\n{clean}---\n").into_bytes(),
            b"{\n\t\"host\": \"no\",\n\t\"port\": 9007199254740993\n}".to_vec(),
            utf16,
        ] {
            assert_eq!(from_yaml(&saved).unwrap(), [json!({"host": "no", "port": 9007199254740993_u64})]);
        }
    }

    #[test]
    fn a_crd_keeps_the_names_that_kubectl_takes_for_booleans() {
        let schema = b"{served: true, default: 0644, required: [x, y], properties: {on: {enum: [no, N]}}}";
        let expected = json!({"served": true, "default": 420, "required": ["x", "y"], "properties": {"on": {"enum": ["no", "N"]}}});
        assert_eq!(from_crd_yaml(schema).unwrap(), [expected]);
    }

    #[test]
    fn aliases_cannot_fill_the_memory_or_the_stack() {
        let chain = |link: fn(usize) -> String| (0..1000).map(link).collect::<String>();
        let deep = format!("a0: &a0 x\n{}", chain(|number| format!("a{}: &a{0} [*a{number}]\n", number + 1)));
        let long = format!("- &a {}\n{}", "x".repeat(100_000), chain(|_| "- *a\n".into()));
        for (text, problem) in [(&*deep, "nested more than"), (&long, "aliases repeat"), ("&a [*a]", "own anchor")] {
            let error = from_yaml(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn yaml_is_printed_in_kubectls_layout() {
        let object = json!({"a": [{"b": "one\n\n\ttwo\n", "c": [[1, 2], []]}, "1:30"], "d": {"e": {}, "y": "x: y"}});
        let yaml = "a:\n- b: |\n    one\n\n    \ttwo\n  c:\n  - - 1\n    - 2\n  - []\n- \"1:30\"\n\
                    d:\n  e: {}\n  \"y\": \"x: y\"\n";
        assert_eq!(to_yaml(&object), yaml);
    }

    #[test]
    fn a_yaml_error_gives_the_line_and_not_its_text() {
        let error = from_yaml(b"a: 1\ntoken: [hunter2\n").unwrap_err().to_string();
        assert!(error.contains("line ") && !error.contains("hunter2"), "{error}");
    }
}
