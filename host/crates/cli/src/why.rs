//! `kubegraft why`.

use std::{
    collections::BTreeMap,
    fs::{File, Permissions},
    io::{Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use flate2::read::GzDecoder;
use kubegraft_api::model::Key;
use kubegraft_common::file::PRIVATE;
use kubegraft_operator::{
    PluginObject,
    inquiries::{Answer, InquirySpec},
};
use kubegraft_runtime::{
    journal::{CallResult, MAX_TRACE},
    plugin::{Entry, Explanation, Question},
};
use serde_json::{Value, json};

use super::{
    Output,
    inquiry::{Answers, InquiryFlags, kind_and_name},
    print, printable_lines, status,
};

#[derive(Args)]
pub(super) struct Why {
    /// The object, named as for kubectl: widget/a, or widgets.example.com/a
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: (String, String),
    /// Save the trace of the last failure, or else of the last reconcile. The Plugin needs spec.record
    #[arg(long, value_name = "FILE")]
    save_trace: Option<PathBuf>,
    /// How to print it
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    flags: InquiryFlags,
}

impl Why {
    pub async fn execute(self) -> Result<()> {
        let client = self.flags.cluster.connect().await?;
        let mut question = self.flags.question(&client, &self.object).await?;
        question.with_trace = self.save_trace.is_some();
        let spec = InquirySpec { question, ..InquirySpec::default() };
        let Answers { by_plugin: mut answers, plugins } = self.flags.ask(&client, &spec).await?;

        let explanations = answers.values_mut().flat_map(|Answer { controllers, webhooks, .. }| {
            webhooks.iter_mut().map(|(_, calls)| calls).chain(controllers)
        });
        let traces: Vec<_> = explanations.filter_map(|it| Some((gravity(it), it.trace.take()?))).collect();
        let obstacles: Vec<_> = plugins.iter().flatten().flat_map(|it| obstacles(it, answers.get(&it.name))).collect();
        print(&match self.output {
            Output::Json => format!("{:#}\n", json!({"plugins": as_data(&answers), "obstacles": obstacles})),
            Output::Text => {
                printable_lines(render(&spec.question, &answers, plugins.is_none()).into_iter().chain(obstacles))
            }
        })?;
        let Some(path) = &self.save_trace else { return Ok(()) };
        let (_, trace) = traces.iter().max_by_key(|(gravity, _)| *gravity).context(
            "none of these reconciles left a trace; set the Plugin's spec.record to Failures or All, and ask after the next",
        )?;
        save(trace, path).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Saved the trace. Run it with: kubegraft replay {} --plugin FILE.wasm", path.display());
        Ok(())
    }
}

fn gravity(explanation: &Explanation) -> Option<u8> {
    explanation.reconciles.iter().map(|entry| entry.result.gravity()).max()
}

/// Why a Plugin may not be acting on any object. What one that does not run would watch is unknown.
fn obstacles(plugin: &PluginObject, answer: Option<&Answer>) -> Vec<String> {
    let is_ready = plugin.status.is_ready();
    match answer {
        Some(answer) if is_ready && answer.controllers.is_empty() && answer.webhooks.is_empty() => Vec::new(),
        None if is_ready => vec![format!("{}: its host, {}, did not answer", plugin.name, plugin.status.host)],
        _ => status::problems(plugin),
    }
}

/// Builds the JSON output, in which each key has one type whatever the outcome.
fn as_data(answers: &BTreeMap<String, Answer>) -> Value {
    let reconcile = |entry: &Entry| {
        let (outcome, detail) = match &entry.result {
            CallResult::Done => ("done", None),
            CallResult::Requeue => ("requeue", None),
            CallResult::RequeueAfter(delay) => ("requeue", Some(("after", delay.to_string()))),
            CallResult::Failed(error) => ("failed", Some(("error", error.clone()))),
            CallResult::Terminal(error) => ("terminal", Some(("error", error.clone()))),
            CallResult::Crashed(error) => ("crashed", Some(("error", error.clone()))),
            CallResult::Stopped(reason) => ("stopped", Some(("error", reason.clone()))),
            CallResult::Allowed => ("allowed", None),
            CallResult::Denied(reasons) => ("denied", Some(("error", reasons.clone()))),
        };
        let Value::Object(mut fields) = json!(entry) else { unreachable!("an Entry is a struct") };
        fields.remove("ending");
        fields.insert("outcome".to_owned(), outcome.into());
        fields.extend(detail.map(|(name, text)| (name.to_owned(), text.into())));
        fields
    };
    let controller = |Explanation { controller, notes, reconciles, next, .. }: &Explanation| {
        let reconciles = Value::from_iter(reconciles.iter().map(reconcile));
        json!({"name": controller, "notes": notes, "reconciles": reconciles, "next": next})
    };
    let webhook = |(host, Explanation { controller, notes, reconciles, .. }): &(String, Explanation)| {
        let calls = Value::from_iter(reconciles.iter().map(reconcile));
        json!({"name": controller, "host": host, "notes": notes, "calls": calls})
    };
    let plugin = |(name, Answer { host, controllers, webhooks, .. }): (&String, &Answer)| {
        let controllers = Value::from_iter(controllers.iter().map(controller));
        let webhooks = Value::from_iter(webhooks.iter().map(webhook));
        json!({"name": name, "host": host, "controllers": controllers, "webhooks": webhooks})
    };
    answers.iter().map(plugin).collect()
}

fn render(question: &Question, answers: &BTreeMap<String, Answer>, is_tenant: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (plugin, Answer { host, controllers, webhooks, .. }) in answers {
        for (host, Explanation { controller, notes, reconciles, .. }) in webhooks {
            lines.push(format!("Plugin {plugin}, webhook {controller}, on {host}"));
            lines.extend(notes.iter().map(|note| format!("  Note: {note}")));
            lines.extend(reconciles.iter().flat_map(|entry| render_call(entry, "call_id", "Called for")));
        }
        for Explanation { controller, notes, reconciles, next, .. } in controllers {
            lines.push(format!("Plugin {plugin}, controller {controller}, on {host}"));
            lines.extend(notes.iter().map(|note| format!("  Note: {note}")));
            lines.extend(reconciles.iter().flat_map(|entry| render_call(entry, "reconcile_id", "Woken by")));
            let is_blank = next.is_some() && reconciles.is_empty();
            lines.extend(is_blank.then(|| "  No reconcile of it is in this host's history.".to_owned()));
            lines.extend(next.iter().map(|next| format!("  Next: {next}")));
        }
    }
    if lines.is_empty() {
        let key = Key::new(question.namespace.as_deref(), &question.name);
        // A tenant is not told of other watches, which may wake keys in any namespace.
        let verb = if is_tenant { "reconciles" } else { "watches" };
        lines.push(format!("No running plugin {verb} {} {key}.", question.kind));
    }
    lines
}

fn render_call(entry: &Entry, id_name: &str, cause_name: &str) -> Vec<String> {
    let Entry { id, at, millis, digest, version, woken_by, steps, warnings, result, diff, .. } = entry;
    let mut lines = vec![format!("  {at}, {millis} ms, version {version} ({digest:.19}), {id_name} {id}")];
    lines.extend(woken_by.iter().map(|cause| format!("    {cause_name} {cause}")));
    lines.extend(steps.iter().map(String::as_str).chain(diff.lines()).map(|line| format!("      {line}")));
    lines.extend(warnings.iter().map(|warning| format!("    Warning: {warning}")));
    lines.push(format!("    Outcome: {result}"));
    lines
}

/// Only its owner may read the file, as it holds whole objects.
fn save(packed: &str, path: &Path) -> Result<()> {
    let mut json = Vec::new();
    GzDecoder::new(&*BASE64_STANDARD.decode(packed)?).take(MAX_TRACE.0).read_to_end(&mut json)?;
    let mut file = File::options().write(true).create(true).truncate(false).mode(PRIVATE).open(path)?;
    // Opening leaves the mode of a file that exists. A pipe or a device is not ours to change.
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        file.set_len(0)?;
    }
    Ok(file.write_all(&json)?)
}
