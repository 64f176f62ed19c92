//! The command line, variables and files of a plugin that was written as a program.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::document;

const MAX_FILES: usize = 256;

/// What each instance starts with. The config's keys `args`, `env` and `files` are laid over it.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// The program's own name, which comes before its arguments.
    pub command: String,
    /// Its arguments, unless the config has some. As in a Pod, `$(NAME)` stands for a variable.
    #[serde(default)]
    pub args: Vec<String>,
    /// Its environment variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The text of each file that it can read, by its absolute path.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Overrides {
    args: Option<Vec<Value>>,
    env: BTreeMap<String, Value>,
    files: BTreeMap<String, File>,
}

#[derive(Deserialize)]
struct File {
    path: String,
    content: String,
}

impl Process {
    /// The part of a config schema's `properties` that describes those three keys.
    pub fn config_properties() -> Map<String, Value> {
        let scalar = json!({"type": ["string", "number", "boolean"]});
        let file = json!({
            "type": "object",
            "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
            "required": ["path", "content"],
            "additionalProperties": false,
        });
        let about = |description: &str, mut schema: Value| {
            schema["description"] = description.into();
            schema
        };
        let (list, map) =
            (json!({"type": "array", "items": scalar}), |of| json!({"type": "object", "additionalProperties": of}));
        Map::from_iter([
            ("args".into(), about("Its arguments, in place of those that it was built with.", list)),
            ("env".into(), about("Further environment variables, by name.", map(scalar))),
            ("files".into(), about("Further files, each with a path and content, under any name.", map(file))),
        ])
    }

    /// An error quotes no value, as one may be secret.
    pub fn with_config(&self, config: &Value) -> Result<Self> {
        let Overrides { args, env, files } = document::from_secret_json(config.to_string().as_bytes())?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut process = self.clone();
        process.env.extend(env.into_iter().map(|(name, value)| (name, text(value))));
        process.files.extend(files.into_values().map(|File { path, content }| (path, content)));
        let args = args.map_or_else(|| self.args.clone(), |args| args.into_iter().map(text).collect());
        process.args = args.iter().map(|arg| expand(arg, &process.env)).collect();

        ensure!(process.files.len() <= MAX_FILES, "there are over {MAX_FILES} files");
        for path in process.files.keys() {
            let is_plain =
                path.strip_prefix('/').is_some_and(|it| it.split('/').all(|it| !matches!(it, "" | "." | "..")));
            ensure!(is_plain, "{path:?} is no path for a file; give an absolute one, such as /etc/config.yaml");
        }
        for name in process.env.keys() {
            ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} is no name for a variable");
        }
        Ok(process)
    }
}

/// Replaces each `$(NAME)`, as a kubelet does. `$$` is a `$`, and a variable that is not set stays as it is.
pub fn expand(text: &str, env: &BTreeMap<String, String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after.strip_prefix('(').and_then(|it| it.split_once(')'));
        let value;
        (value, rest) = match reference.and_then(|(name, rest)| Some((env.get(name)?.as_str(), rest))) {
            Some(found) => found,
            None => ("$", after.strip_prefix('$').unwrap_or(after)),
        };
        expanded.extend([before, value]);
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built() -> Process {
        let process =
            json!({"command": "/manager", "args": ["--a"], "env": {"A": "1", "B": "2"}, "files": {"/a": "old"}});
        serde_json::from_value(process).unwrap()
    }

    #[test]
    fn the_config_replaces_the_arguments_and_adds_to_the_rest() {
        assert_eq!(built().with_config(&json!({"other": 1})).unwrap(), built());
        let files = json!({"any": {"path": "/a", "content": "new"}});
        let config =
            json!({"args": ["--b=$(B)$(C)", "$$(A) $(D) $", 3], "env": {"B": false, "C": "$(A)"}, "files": files});
        let process = built().with_config(&config).unwrap();
        assert_eq!(process.args, ["--b=false$(A)", "$(A) $(D) $", "3"]);
        assert_eq!((&*process.env["A"], &*process.files["/a"]), ("1", "new"));
    }

    #[test]
    fn no_path_leads_out_of_the_plugins_files() {
        for path in ["a", "/", "/a/", "/../a", "/a/../../b", "//a", ""] {
            let problem = built().with_config(&json!({"files": {"a": {"path": path, "content": ""}}})).unwrap_err();
            assert!(problem.to_string().contains("is no path for a file"), "{path}");
        }
    }
}
