//! Post-create hooks: objects to apply to the hosting cluster once a plane is up.

mod template;

use kubegraft_sdk::{Patch, anyhow::anyhow, k8s_openapi::api::core::v1::Secret, prelude::*};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::template::Variables;
use crate::{deletion, plane::ControlPlane};

const FIELD_MANAGER: &str = "kubeflex";

/// A list of templates, each of a whole object.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct PostCreateHook {
    metadata: ObjectMeta,
    spec: Spec,
}

custom_resource!(
    PostCreateHook,
    group = "tenancy.kflex.kubestellar.org",
    version = "v1alpha1",
    plural = "postcreatehooks",
    scope = Cluster,
);

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Spec {
    templates: Vec<Value>,
}

/// Applies the plane's hook, unless its status says that this was done. The caller stores the status.
pub fn apply_once(plane: &mut Stored<ControlPlane>) -> Result<()> {
    let name = plane.spec.post_create_hook.clone();
    if name.is_empty() || plane.status.post_create_hooks.contains_key(&name) {
        return Ok(());
    }
    let hook = Api::<PostCreateHook>::home().get(&Key::cluster_scoped(&name));
    let hook = hook.map_err(|cause| anyhow!("error retrieving post create hook {name} {cause:#}"))?;

    let variables = variables(plane);
    for (index, template) in hook.spec.templates.iter().enumerate() {
        template::render(template, &variables)
            .and_then(|object| apply(object, plane))
            .with_context(|| format!("post create hook {name}: templates[{index}]"))?;
    }

    // Before the hook counts as done, or a failure here would never be retried.
    for (key, value) in hook.metadata.labels.iter().flatten() {
        plane.set_label(key, value);
    }
    Api::home().patch(plane).with_context(|| format!("copying the labels of post create hook {name}"))?;
    log::info("applied the post create hook", &[("hook", &name)]);
    plane.status.post_create_hooks.insert(name, true);
    Ok(())
}

fn variables(plane: &ControlPlane) -> Variables {
    let mut variables = Variables::from([
        ("Namespace".into(), plane.system_namespace()),
        ("ControlPlaneName".into(), plane.name().into()),
        ("HookName".into(), plane.spec.post_create_hook.clone()),
    ]);
    variables.extend(plane.spec.post_create_hook_vars.clone());
    variables
}

fn apply(object: Value, plane: &ControlPlane) -> Result<()> {
    // The decoder's own error would quote the value.
    let mut object: DynamicObject =
        serde_json::from_value(object).ok().context("its metadata has a value of the wrong type")?;
    ensure!(!object.name().is_empty(), "it has no name; set metadata.name");
    let (client, kind) = (Client::home(), object.kind());
    let Some(resource) = client.discover(&kind)? else {
        bail!(
            "the cluster serves no {} in {}; correct the template, or install the CRD",
            object.kind,
            object.api_version
        );
    };
    let key = if resource.namespaced { plane.child(object.name()) } else { Key::cluster_scoped(object.name()) };
    let send = |object: &DynamicObject, manager: &str| {
        let api = client.dynamic(kind.clone()).field_manager(manager);
        let applied = api.patch_key(&key, &Patch::Apply(serde_json::to_value(object)?));
        applied.map(drop).map_err(|error| explain(error, &kind).context(format!("applying {} {key}", kind.name())))
    };
    if resource.namespaced {
        return send(&object, FIELD_MANAGER);
    }
    deletion::mark(&mut object, plane);
    send(&object, FIELD_MANAGER)?;
    // Under the shared manager this would replace another plane's reference, and a CRD that both
    // use would go with this one.
    let mut reference = DynamicObject::new(&kind, &key);
    reference.add_owner(plane)?;
    send(&reference, &format!("{FIELD_MANAGER}-{}", plane.name()))
}

/// Makes a refusal fit for the plane's status.
fn explain(error: Error, kind: &Kind) -> Error {
    match error.api() {
        Some(refusal) if refusal.code == 403 => {
            anyhow!("{error:#} (the plugin's config key extraRules gives it more rights)")
        }
        // The API server quotes the values that it cannot decode or accept.
        Some(refusal) if *kind == Kind::of::<Secret>() && matches!(refusal.code, 400 | 422 | 500) => anyhow!(
            "the API server answered {}, in words that may quote the Secret; \
             to read them, try the object with `kubectl apply --server-side --dry-run=server`",
            refusal.code
        ),
        _ => error,
    }
}
