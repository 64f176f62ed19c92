//! One admission webhook: its function, and when the API server calls it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{Attempt, Operation, Request, Target, Verdict, defaulting};
use crate::{Resource, Result, manifest::Span};

/// What a manifest needs of a [`Webhook`]. Behind this, a plugin that has none carries none of their code.
pub(crate) trait Admit {
    fn name(&self) -> &str;
    fn declaration(&self) -> Value;
    fn admit(&self, request: &[u8]) -> Result<Vec<u8>>;
}

/// What becomes of a request if the webhook returns an error, or cannot be reached.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// The API server refuses it.
    Fail,
    /// The API server goes on without the webhook.
    Ignore,
}

/// Whether a defaulter is called again if a later webhook changes the object.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub enum ReinvocationPolicy {
    /// It is called once.
    Never,
    /// It may be called twice.
    IfNeeded,
}

type Decide<'a> = Box<dyn Fn(&Request) -> Result<Vec<u8>> + 'a>;

/// A defaulter or a validator. By default it is called for each create and update of its kind, in every namespace.
///
/// Its name appears in logs, metrics and denials: lower-case letters and digits, with `-` between them.
#[must_use]
pub struct Webhook<'a> {
    name: String,
    phase: &'static str,
    targets: Vec<Target>,
    operations: Vec<Operation>,
    /// The other keys of its declaration, where they are set.
    options: Map<String, Value>,
    decide: Decide<'a>,
}

impl<'a> Webhook<'a> {
    /// A mutating webhook for the kind of `K`, which edits the object before it is validated.
    ///
    /// Only the values that `default` changes are stored, so the fields that `K` lacks survive, and its defaults are
    /// not added. Make a field an `Option` to tell a zero from its absence. It is never called for a delete.
    pub fn defaulter<K: Resource + k8s_openapi::Resource>(
        name: impl Into<String>,
        default: impl Fn(&mut K, &Request) -> Result<Verdict> + 'a,
    ) -> Self {
        Self::defaulter_for(name, [Target::of::<K>()], default)
    }

    /// A [defaulter](Self::defaulter) for objects that `K` does not name, as when it is a
    /// [`DynamicObject`](crate::DynamicObject) or a `Scale`.
    pub fn defaulter_for<K: Clone + PartialEq + Serialize + DeserializeOwned>(
        name: impl Into<String>,
        targets: impl Into<Vec<Target>>,
        default: impl Fn(&mut K, &Request) -> Result<Verdict> + 'a,
    ) -> Self {
        Self::new(name.into(), "Mutating", targets.into(), Box::new(move |request| defaulting::run(request, &default)))
    }

    /// A validating webhook for the kind of `K`, which sees the object after every defaulter.
    pub fn validator<K: DeserializeOwned + k8s_openapi::Resource>(
        name: impl Into<String>,
        validate: impl Fn(Attempt<K>, &Request) -> Result<Verdict> + 'a,
    ) -> Self {
        Self::validator_for(name, [Target::of::<K>()], validate)
    }

    /// A [validator](Self::validator) for objects that `K` does not name.
    pub fn validator_for<K: DeserializeOwned>(
        name: impl Into<String>,
        targets: impl Into<Vec<Target>>,
        validate: impl Fn(Attempt<K>, &Request) -> Result<Verdict> + 'a,
    ) -> Self {
        let decide = move |request: &Request| validate(request.attempt()?, request)?.to_json(None);
        Self::new(name.into(), "Validating", targets.into(), Box::new(decide))
    }

    fn new(name: String, phase: &'static str, targets: Vec<Target>, decide: Decide<'a>) -> Self {
        let operations = vec![Operation::Create, Operation::Update];
        Self { name, phase, targets, operations, options: Map::new(), decide }
    }

    /// Intercepts only these operations. Default: `Create` and `Update`.
    pub fn operations(self, operations: impl Into<Vec<Operation>>) -> Self {
        Self { operations: operations.into(), ..self }
    }

    /// Intercepts deletes too.
    pub fn on_delete(mut self) -> Self {
        if !self.operations.contains(&Operation::Delete) {
            self.operations.push(Operation::Delete);
        }
        self
    }

    /// Intercepts a subresource, such as `status`, instead of the object.
    pub fn subresource(mut self, name: &str) -> Self {
        self.targets.iter_mut().for_each(|target| target.narrow_to(name));
        self
    }

    /// Intercepts only in the namespaces that match a label selector, such as `tier in (a,b),!exempt`.
    pub fn namespace_selector(self, selector: impl Into<String>) -> Self {
        self.option("namespaceSelector", selector.into().into())
    }

    /// Intercepts only if the old or the new object matches a label selector.
    pub fn object_selector(self, selector: impl Into<String>) -> Self {
        self.option("objectSelector", selector.into().into())
    }

    /// Intercepts only if this CEL expression is true too. The API server evaluates it, over `object`, `oldObject`,
    /// `request` and `authorizer`.
    pub fn match_condition(mut self, name: &str, expression: &str) -> Self {
        if let Value::Array(conditions) = self.options.entry("matchConditions").or_insert(json!([])) {
            conditions.push(json!({"name": name, "expression": expression}));
        }
        self
    }

    /// What becomes of a request if the webhook cannot decide. Default: `Fail`.
    pub fn failure_policy(self, policy: FailurePolicy) -> Self {
        self.option("failurePolicy", json!(policy))
    }

    /// How long the API server waits, in whole seconds from 1 to 30. Default: 10 s.
    pub fn timeout(self, time: Duration) -> Self {
        self.option("timeout", json!(Span(time)))
    }

    /// Whether a defaulter is called again. A validator cannot have one. Default: `Never`.
    pub fn reinvocation_policy(self, policy: ReinvocationPolicy) -> Self {
        self.option("reinvocationPolicy", json!(policy))
    }

    fn option(mut self, key: &str, value: Value) -> Self {
        self.options.insert(key.into(), value);
        self
    }
}

impl Admit for Webhook<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn declaration(&self) -> Value {
        let mut declaration = Value::from(self.options.clone());
        declaration["name"] = self.name.as_str().into();
        declaration["type"] = self.phase.into();
        declaration["rules"] = self.targets.iter().map(|target| target.rule(&self.operations)).collect();
        declaration
    }

    fn admit(&self, request: &[u8]) -> Result<Vec<u8>> {
        (self.decide)(&Request::parse(request)?)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::DeleteOptions};

    use super::*;
    use crate::{DynamicObject, Kind, Object, webhook::FieldError};

    fn admit(webhook: &Webhook, request: Value) -> Result<Value> {
        Ok(serde_json::from_slice(&webhook.admit(request.to_string().as_bytes())?)?)
    }

    #[test]
    fn a_type_names_its_rule_and_nothing_else_is_declared() {
        let webhook = Webhook::validator("a", |_: Attempt<Secret>, _| Ok(Verdict::allow()));
        let rule = json!({
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE", "UPDATE"],
        });
        assert_eq!(webhook.declaration(), json!({"name": "a", "type": "Validating", "rules": [rule]}));
    }

    #[test]
    fn every_option_is_declared() {
        let targets = [Target::kind(&Kind::new("a.io/v2", "Thing")), Target::resources("b.io", "*", ["geese"])];
        let webhook = Webhook::defaulter_for("a", targets, |_: &mut DynamicObject, _| Ok(Verdict::allow()))
            .operations([Operation::Update])
            .subresource("status")
            .namespace_selector("a=b")
            .object_selector("!c")
            .match_condition("one", "true")
            .match_condition("two", "false")
            .failure_policy(FailurePolicy::Ignore)
            .timeout(Duration::from_secs(2))
            .reinvocation_policy(ReinvocationPolicy::IfNeeded);
        let expected = json!({
            "name": "a", "type": "Mutating", "namespaceSelector": "a=b", "objectSelector": "!c",
            "rules": [
                {"apiGroups": ["a.io"], "apiVersions": ["v2"], "kinds": ["Thing/status"], "operations": ["UPDATE"]},
                {"apiGroups": ["b.io"], "apiVersions": ["*"], "resources": ["geese/status"], "operations": ["UPDATE"]},
            ],
            "matchConditions": [{"name": "one", "expression": "true"}, {"name": "two", "expression": "false"}],
            "failurePolicy": "Ignore", "timeout": "2000ms", "reinvocationPolicy": "IfNeeded",
        });
        assert_eq!(webhook.declaration(), expected);
    }

    #[test]
    fn a_validator_sees_the_request_as_the_api_server_words_it() {
        let webhook = Webhook::validator("a", |attempt: Attempt<Secret>, request| {
            let Attempt::Delete(secret) = attempt else { return Ok(Verdict::allow()) };
            let grace = request.options::<DeleteOptions>()?.and_then(|options| options.grace_period_seconds);
            let mut verdict = Verdict::allow();
            verdict.warn(format!("{} {:?} {} {grace:?}", secret.name(), request.user_info.groups, request.dry_run));
            verdict.reject(FieldError::required("a", "one"));
            verdict.reject(FieldError::invalid("b", "two"));
            Ok(verdict)
        });
        let request = json!({
            "uid": "1", "kind": {"group": "", "version": "v1", "kind": "Secret"}, "operation": "DELETE", "dryRun": true,
            "userInfo": {"username": "ann", "groups": ["ops"]},
            "object": null, "oldObject": {"metadata": {"name": "s"}},
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "DeleteOptions", "gracePeriodSeconds": 5},
        });
        let causes = json!([
            {"reason": "FieldValueRequired", "field": "a", "message": "one"},
            {"reason": "FieldValueInvalid", "field": "b", "message": "two"},
        ]);
        let expected = json!({"allowed": false, "causes": causes, "warnings": ["s [\"ops\"] true Some(5)"]});
        assert_eq!(admit(&webhook, request).unwrap(), expected);
    }

    #[test]
    fn an_object_that_does_not_decode_is_an_error_without_its_value() {
        let webhook = Webhook::validator("a", |_: Attempt<Secret>, _| Ok(Verdict::allow()));
        let error = admit(&webhook, json!({"operation": "CREATE", "object": {"immutable": "hunter2"}})).unwrap_err();
        assert_eq!(format!("{error:#}"), "decoding the object: immutable: expected a boolean");
    }
}
