//! Runs the live objects through two revisions' webhooks, or through one's, for `kubegraft diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream};
use kubegraft_api::{
    interface::{Operation, Resource, Webhook, WebhookKind, qualified_resource},
    model::{Kind, Object, Query},
};
use kubegraft_informer::client::{Client, PAGE_SIZE, Request};
use kubegraft_sandbox::{Module, RecordedEnv};
use kubegraft_telemetry::PluginLog;
use serde_json::{Value, json, value::to_raw_value};

use super::{Comparison, dry_run::Target};
use crate::{
    call::{Call, Finished, Purpose, RevisionContext},
    journal::{Blob, CallResult, Difference, Journal, Redactor, Review, Step},
    plugin::{
        Candidate, Host, PluginState, Revision,
        swap::new_resources,
        webhooks::answer::{Verdict, check_converted},
    },
};

const AT_ONCE: usize = 8;

pub struct WebhookPreview {
    client: Client,
    old: Option<Side>,
    new: Side,
    env: RecordedEnv,
    /// It is None if secrets are shown.
    log: Option<Arc<PluginLog>>,
    /// Whom the requests are said to come from.
    username: String,
    /// Only a `namespaceSelector` needs them.
    namespaces: BTreeMap<String, Object>,
    /// What it cannot tell.
    pub unchecked: BTreeSet<String>,
}

struct Side {
    module: Module,
    context: Arc<RevisionContext>,
    _candidate: Candidate,
}

/// What both revisions have done about one object.
struct Calls<'a> {
    preview: &'a WebhookPreview,
    env: RecordedEnv,
    steps: Vec<Step>,
    met_outage: bool,
}

/// The objects of one resource, and the versions in which some webhook reads them.
struct Subject {
    listed: Arc<Resource>,
    versions: BTreeSet<String>,
}

impl Side {
    async fn new(host: &Host, name: &str, revision: Revision) -> Result<Self> {
        assert!(revision.grants.is_dry_run, "this revision must change nothing");
        let mut candidate = Candidate::new(host, name, revision)?;
        if candidate.revision.grants.confinement.is_set() {
            candidate.open_watches().await?;
        }
        let state = Arc::new(PluginState::new(name, host, Arc::default()));
        let context = candidate.context(name, new_resources(&state, &tracing::Span::none()));
        Ok(Self { module: candidate.revision.module.clone(), context, _candidate: candidate })
    }

    fn versions_of(&self, kind: &Kind) -> Vec<String> {
        let conversions = self.context.manifest.conversions.iter().filter(|conversion| conversion.is_for(kind));
        conversions.flat_map(|it| it.versions.iter().map(|version| format!("{}/{version}", it.group))).collect()
    }
}

impl WebhookPreview {
    /// They run as the plugin `name`, and must be dry runs. `log` knows the config's secrets, unless those are shown.
    pub async fn prepare(
        host: &Host,
        name: &str,
        (old, new): (Option<Revision>, Revision),
        log: Option<Arc<PluginLog>>,
    ) -> Result<Self> {
        let old = match old {
            Some(old) => Some(Side::new(host, name, old).await.context("cannot run the old plugin")?),
            None => None,
        };
        let new = Side::new(host, name, new).await.context("cannot run the plugin")?;
        let client = host.home().clone();
        let username = client.username().await.context("cannot tell who you are")?;
        let (env, namespaces, unchecked) = (RecordedEnv::frozen(), BTreeMap::new(), BTreeSet::new());
        let mut preview = Self { client, old, new, env, log, username, namespaces, unchecked };
        if preview.webhooks().any(|webhook| !webhook.namespace_selector.is_empty()) {
            let resource = preview.client.resolve(&Kind::new("v1", "Namespace")).await?;
            let request = Request::select(&resource, &Query::default())?.metadata_list_only(true);
            let listed = preview.client.list_all(&resource, &request).await.context("cannot list the namespaces")?;
            preview.namespaces = listed.into_iter().map(|object| (object.key.name.to_string(), object)).collect();
        }
        Ok(preview)
    }

    /// Calls `report` for each object, of one namespace or of all.
    pub async fn compare_all(
        &mut self,
        namespace: Option<&str>,
        mut report: impl FnMut(Comparison) -> Result<()>,
    ) -> Result<()> {
        for subject in self.subjects().await? {
            let resource = &subject.listed;
            if namespace.is_some() && !resource.namespaced {
                continue;
            }
            let query = Query { namespace: namespace.map(str::to_owned), ..Query::default() };
            let (mut next, mut limit) = (None, PAGE_SIZE);
            loop {
                let request = Request::select(resource, &query)?.param_if("continue", next.as_ref());
                let page = self.client.list(resource, &request, &mut limit).await;
                let page = page.with_context(|| format!("cannot list {}", resource.kind))?;
                let mut compared =
                    stream::iter(&page.items).map(|object| self.compare(&subject, object)).buffered(AT_ONCE);
                while let Some(comparison) = compared.next().await {
                    comparison.map_or(Ok(()), &mut report)?;
                }
                drop(compared);
                next = page.next;
                if next.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.old.iter().chain([&self.new])
    }

    fn webhooks(&self) -> impl Iterator<Item = &Webhook> {
        self.sides().flat_map(|side| &side.context.manifest.webhooks)
    }

    /// Finds the resources that either revision intercepts or converts, and notes what stored objects cannot show.
    async fn subjects(&mut self) -> Result<Vec<Subject>> {
        let mut subjects = BTreeMap::new();
        let mut unchecked = BTreeSet::new();
        for webhook in self.webhooks() {
            let name = &webhook.name;
            if !webhook.match_conditions.is_empty() {
                unchecked.insert(format!("the matchConditions of the webhook {name}, which are taken to be true"));
            }
            for (rule, group) in webhook.rules.iter().flat_map(|rule| rule.api_groups.iter().map(move |it| (rule, it)))
            {
                let others = rule.resources.iter().filter(|resource| group == "*" || resource.contains('/'));
                unchecked.extend(others.map(|it| format!("the webhook {name} on {}", qualified_resource(group, it))));
                let served = if group == "*" { Vec::new() } else { self.client.resources_in(group).await? };
                for listed in served.into_iter().filter(|it| it.verbs.iter().any(|verb| verb == "list")) {
                    if OPERATIONS
                        .iter()
                        .any(|operation| rule.covers(*operation, group, &listed.plural, "", |_, _| true))
                    {
                        let version_of = |version: &String| match (version.as_str(), group.as_str()) {
                            ("*", _) => listed.kind.api_version.clone(),
                            (_, "") => version.clone(),
                            _ => format!("{group}/{version}"),
                        };
                        let versions = Vec::from_iter(rule.api_versions.iter().map(version_of));
                        subject_of(&mut subjects, listed).versions.extend(versions);
                    }
                }
            }
        }
        for conversion in &self.new.context.manifest.conversions {
            let served = self.client.resources_in(&conversion.group).await?;
            let listed = served.into_iter().find(|resource| conversion.is_for(&resource.kind));
            listed.into_iter().for_each(|listed| _ = subject_of(&mut subjects, listed));
        }
        for subject in subjects.values_mut() {
            // In any other version, the objects would have been through the conversion that runs.
            let kind = subject.listed.kind.clone();
            let crds = self.sides().filter_map(|side| side.module.info().crd_of(kind.group(), &kind.kind));
            let versions = crds.flat_map(|crd| crd["spec"]["versions"].as_array().into_iter().flatten());
            let stored = versions.filter(|version| version["storage"] == true).find_map(|it| it["name"].as_str());
            if let Some(stored) = stored
                && let Ok(listed) =
                    self.client.resolve(&Kind::new(&format!("{}/{stored}", kind.group()), &kind.kind)).await
            {
                subject.listed = listed;
            }
        }
        self.unchecked = unchecked;
        Ok(subjects.into_values().collect())
    }

    /// Returns None for an object outside the plugin's namespaces.
    async fn compare(&self, Subject { listed, versions }: &Subject, object: &Object) -> Option<Comparison> {
        let (context, key) = (&self.new.context, &object.key);
        let is_own = |namespace: &str| context.selects_namespace(namespace);
        if context.grants.confinement.is_set() && !key.namespace.as_deref().is_some_and(is_own) {
            return None;
        }
        let mut calls = Calls { preview: self, env: self.env.for_key(key), steps: Vec::new(), met_outage: false };
        let json = Blob::from(object.to_json(false));
        let mut findings = Findings::default();
        calls.compare_conversions(&listed.kind, &json, &mut findings).await;
        for version in versions {
            match calls.in_version(listed, object, version).await {
                Ok(Some(json)) => calls.compare_admissions(listed, object, &json, &mut findings).await,
                Ok(None) => {}
                Err(error) => findings.errors.push(format!("cannot get it as {version}: {error:#}")),
            }
        }

        let configs = self.sides().map(|side| &side.context.settings.config);
        let redactor = &mut match &self.log {
            Some(log) => Redactor::of(Some(log.clone()), &Vec::from_iter(configs.chain([&json])), &calls.steps),
            None => Redactor::off(),
        };
        let (group, kind) = (listed.kind.group().to_owned(), listed.kind.kind.clone());
        let Findings { sides, errors, warnings } = findings;
        Some(Comparison {
            target: Some(Target { cluster: None, group, kind, key: key.clone() }),
            differences: sides
                .into_iter()
                .filter_map(|(title, sides)| Difference::between(title, sides.map(Some), redactor))
                .collect(),
            withheld: Vec::new(),
            stopped: BTreeSet::new(),
            errors: errors.iter().map(|error| redactor.redacted(error)).collect(),
            warnings: warnings.iter().map(|warning| redactor.redacted(warning)).collect(),
            met_outage: calls.met_outage,
        })
    }
}

/// An update that changes nothing shows what the next edit would meet, and a create what a restore would.
const OPERATIONS: [Operation; 3] = [Operation::Update, Operation::Create, Operation::Delete];

fn subject_of(subjects: &mut BTreeMap<(String, String), Subject>, listed: Arc<Resource>) -> &mut Subject {
    let id = (listed.kind.group().to_owned(), listed.plural.clone());
    subjects.entry(id).or_insert(Subject { listed, versions: BTreeSet::new() })
}

#[derive(Default)]
struct Findings {
    /// A title, and what the old and the new revision make of the object.
    sides: Vec<(String, [Value; 2])>,
    /// These two are the new revision's.
    errors: Vec<String>,
    warnings: BTreeSet<String>,
}

fn value_of(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_else(|_| "nested too deeply to show".into())
}

fn shown(outcome: &Result<Blob>) -> Value {
    outcome.as_ref().map_or_else(|error| json!({"failed": format!("{error:#}")}), |json| value_of(json))
}

impl Calls<'_> {
    async fn call(&mut self, side: &Side, review: &Review) -> Result<Vec<Blob>> {
        let journal = Journal::whole(self.env.rewound());
        let call = Call::dry_run(&side.context, Purpose::Webhook, journal, self.steps.clone());
        let Finished { returned, record, .. } = call.review(&side.module, review).await;
        self.met_outage |= record.met_outage();
        self.steps.extend(record.steps);
        let result = CallResult::of(&returned);
        returned
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| anyhow!("{}", result.error().or(result.stop()).unwrap_or_default()))
    }

    async fn convert(&mut self, side: &Side, object: &Blob, api_version: &str) -> Result<Blob> {
        let review = Review::Convert { api_version: api_version.to_owned(), objects: vec![object.clone()] };
        let mut converted = self.call(side, &review).await?;
        check_converted(review.documents(), &converted, api_version)?;
        Ok(converted.remove(0))
    }

    async fn compare_conversions(&mut self, kind: &Kind, object: &Blob, findings: &mut Findings) {
        let WebhookPreview { old, new, .. } = self.preview;
        for version in new.versions_of(kind).iter().filter(|version| **version != kind.api_version) {
            let mut there_and_back = async |side| {
                let there = self.convert(side, object, version).await;
                let back = match &there {
                    Ok(there) => Some(shown(&self.convert(side, there, &kind.api_version).await)),
                    Err(_) => None,
                };
                (there, back)
            };
            let before = match old.as_ref().filter(|old| old.versions_of(kind).contains(version)) {
                Some(old) => Some(there_and_back(old).await),
                None => None,
            };
            let (there, back) = there_and_back(new).await;
            let original = value_of(object);
            match (&there, &back) {
                (Err(error), _) => findings.errors.push(format!("it cannot be converted to {version}: {error:#}")),
                (_, Some(back)) if *back != original => {
                    findings.errors.push(format!("it does not come back the same from {version}"));
                }
                _ => {}
            }
            let (old_there, old_back) = before.map_or((None, None), |(there, back)| (Some(shown(&there)), back));
            let old_there = old_there.or_else(|| there.is_err().then(|| json!({"converted": true})));
            findings.sides.extend(old_there.map(|old| (format!("as {version}"), [old, shown(&there)])));
            let title = format!("converted to {version} and back");
            findings.sides.extend(back.map(|back| (title, [old_back.unwrap_or(original), back])));
        }
    }

    /// The cluster may not serve the version until it has the new CRD. It returns None if the object has gone.
    async fn in_version(&mut self, listed: &Resource, object: &Object, version: &str) -> Result<Option<Blob>> {
        let WebhookPreview { client, new, .. } = self.preview;
        let (json, key) = (Blob::from(object.to_json(false)), &object.key);
        if version == listed.kind.api_version {
            return Ok(Some(json));
        }
        if new.versions_of(&listed.kind).iter().any(|known| known == version) {
            return self.convert(new, &json, version).await.map(Some);
        }
        let kind = Kind::new(version, &listed.kind.kind);
        let found = client.get::<Value>(&kind, key.namespace.as_deref().unwrap_or_default(), &key.name).await?;
        Ok(found.as_ref().map(Blob::from))
    }

    async fn compare_admissions(&mut self, listed: &Resource, object: &Object, json: &Blob, findings: &mut Findings) {
        let WebhookPreview { old, new, .. } = self.preview;
        let stored = value_of(json);
        let mut last = None;
        for operation in OPERATIONS {
            let (mut before, mut old_warnings) = (stored.clone(), BTreeSet::new());
            if let Some(old) = old {
                let admitted = self.admit(old, (listed, object), &stored, operation, &mut old_warnings).await;
                before = admitted.unwrap_or_else(|error| json!({"failed": format!("{error:#}")}));
            }
            let mut warnings = BTreeSet::new();
            let after =
                self.admit(new, (listed, object), &stored, operation, &mut warnings).await.unwrap_or_else(|error| {
                    findings.errors.push(format!("on {operation}: {error:#}"));
                    json!({"failed": format!("{error:#}")})
                });
            findings.warnings.extend(warnings.difference(&old_warnings).cloned());
            // A denial is shown by itself, and not as the removal of every line of the object.
            let is_object = |side: &Value| side.get("kind").is_some();
            let mut sides = [before, after];
            if !sides.iter().all(is_object) {
                sides.iter_mut().filter(|side| is_object(side)).for_each(|side| *side = json!({"allowed": true}));
            }
            match findings.sides.last_mut().filter(|_| last.as_ref() == Some(&sides)) {
                Some((title, _)) => *title += &format!(" or {operation}"),
                None => findings.sides.push((format!("admission of {operation}"), sides.clone())),
            }
            last = Some(sides);
        }
    }

    /// Returns the object as the API server would store it, or else why it is denied.
    async fn admit(
        &mut self,
        side: &Side,
        (listed, object): (&Resource, &Object),
        stored: &Value,
        operation: Operation,
        warnings: &mut BTreeSet<String>,
    ) -> Result<Value> {
        let group = listed.kind.group();
        let version = stored["apiVersion"].as_str().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
        let is_namespace = group.is_empty() && listed.plural == "namespaces";
        let namespace = object.key.namespace.as_deref().or(is_namespace.then_some(&object.key.name));
        let intercepts = |webhook: &&Webhook| {
            let mut rules = webhook.rules.iter().filter(|rule| rule.reads_version(version));
            let namespace = namespace.and_then(|name| self.preview.namespaces.get(name));
            rules.any(|rule| rule.covers(operation, group, &listed.plural, "", |_, _| true))
                && webhook.object_selector.matches(object)
                && namespace.is_none_or(|namespace| webhook.namespace_selector.matches(namespace))
        };
        let mut webhooks = Vec::from_iter(side.context.manifest.webhooks.iter().filter(intercepts));
        webhooks.sort_by_key(|webhook| webhook.kind == WebhookKind::Validating);

        let mut current = stored.clone();
        for webhook in webhooks {
            let kind = json!({"group": group, "version": version, "kind": listed.kind.kind});
            let resource = json!({"group": group, "version": version, "resource": listed.plural});
            let sent = (operation != Operation::Delete).then(|| to_raw_value(&current)).transpose()?;
            let request = json!({
                "uid": object.uid,
                "kind": kind,
                "resource": resource,
                "requestKind": kind,
                "requestResource": resource,
                "name": object.key.name,
                "namespace": namespace.unwrap_or_default(),
                "operation": operation,
                "userInfo": {"username": self.preview.username},
                "object": sent,
                "oldObject": (operation != Operation::Create).then_some(stored),
                "dryRun": true,
            });
            let failed = || format!("its webhook {} failed", webhook.name);
            let review = Review::Admit { webhook: webhook.name.clone(), request: (&request).into() };
            let returned = self.call(side, &review).await.with_context(failed)?;
            let Verdict { admission, patch } =
                Verdict::parse(&returned[0], webhook.kind, sent.as_deref()).with_context(failed)?;
            warnings.extend(admission.warnings.iter().cloned());
            if !admission.allowed {
                return Ok(json!({"denied": admission.reasons()}));
            }
            json_patch::patch(&mut current, &patch)?;
        }
        Ok(current)
    }
}
