//! Runs a defaulter, and carries its edits over to the object that the API server sent.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Operation, Request, Verdict};
use crate::{
    Result,
    json::{self, Outline},
};

pub(super) fn run<K: Clone + PartialEq + Serialize + DeserializeOwned>(
    request: &Request,
    default: impl Fn(&mut K, &Request) -> Result<Verdict>,
) -> Result<Vec<u8>> {
    if request.operation == Operation::Delete {
        return Verdict::allow().to_json(None);
    }
    let before: K = request.object()?;
    let mut after = before.clone();
    let verdict = default(&mut after, request)?;
    if !verdict.is_allowed() || after == before {
        return verdict.to_json(None);
    }
    let edited = edit(request.outline()?, &serde_json::to_vec(&before)?, &serde_json::to_vec(&after)?)?;
    verdict.to_json(edited.as_ref())
}

/// `sent` with the edit that turned `before` into `after`, unless that changes nothing. Only the top-level fields with
/// an edit in them become trees.
fn edit<'a>(sent: &Outline<'a>, before: &[u8], after: &[u8]) -> Result<Option<Outline<'a>>> {
    let (before, after) = (Outline::parse(before)?, Outline::parse(after)?);
    let added = after.names().filter(|name| before.names().all(|known| known != *name));
    let mut edited = None;
    for name in before.names().chain(added).filter(|name| before.text(name) != after.text(name)) {
        let old: Value = sent.get(name)?;
        let mut new = old.clone();
        json::graft_sparingly(&mut new, before.get(name)?, after.get(name)?);
        if new != old {
            let edited = edited.get_or_insert_with(|| sent.clone());
            if new.is_null() { edited.remove(name) } else { edited.set(name, &new)? }
        }
    }
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::ObjectMeta;

    #[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
    #[serde(default)]
    struct Thing {
        metadata: ObjectMeta,
        spec: Spec,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<Spec>,
    }

    #[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
    #[serde(default)]
    struct Spec {
        size: Option<i64>,
        paused: bool,
        #[serde(skip_serializing_if = "String::is_empty")]
        note: String,
    }

    fn admit(operation: &str, object: &str, default: impl Fn(&mut Thing) -> Verdict) -> String {
        let request = format!(r#"{{"operation":"{operation}","object":{object},"oldObject":null}}"#);
        let admission = run(&Request::parse(request.as_bytes()).unwrap(), |thing, _| Ok(default(thing)));
        String::from_utf8(admission.unwrap()).unwrap()
    }

    fn defaulted(object: Value, default: impl Fn(&mut Thing)) -> Value {
        let admission = admit("CREATE", &object.to_string(), |thing| {
            default(thing);
            Verdict::allow()
        });
        serde_json::from_str::<Value>(&admission).unwrap()["object"].take()
    }

    #[test]
    fn what_the_type_lacks_or_would_drop_survives() {
        let thing = |spec| json!({"kind": "Thing", "metadata": {"managedFields": [{"manager": "a"}]}, "spec": spec});
        let sent = thing(json!({"note": "", "big": 9_007_199_254_740_993_i64, "nothing": null}));
        let expected = thing(json!({"note": "", "big": 9_007_199_254_740_993_i64, "nothing": null, "size": 0}));
        assert_eq!(defaulted(sent, |thing| thing.spec.size = Some(0)), expected);
    }

    #[test]
    fn an_absent_parent_gets_only_what_was_set() {
        assert_eq!(defaulted(json!({}), |thing| thing.spec.size = Some(1)), json!({"spec": {"size": 1}}));
    }

    #[test]
    fn what_is_unset_is_removed_and_does_not_become_null() {
        let sent = json!({"spec": {"size": 1, "other": 1}, "status": {"size": 1}});
        let unset = |thing: &mut Thing| (thing.spec.size, thing.status) = (None, None);
        assert_eq!(defaulted(sent, unset), json!({"spec": {"other": 1}}));
    }

    #[test]
    fn an_edit_to_the_metadata_keeps_the_managed_fields() {
        let sent = json!({"metadata": {"managedFields": [{"manager": "a"}], "future": 1}});
        let expected = json!({"metadata": {"managedFields": [{"manager": "a"}], "future": 1, "name": "a"}});
        assert_eq!(defaulted(sent, |thing| thing.metadata.name = Some("a".into())), expected);
    }

    #[test]
    fn an_unedited_field_keeps_its_text() {
        let admission = admit("UPDATE", r#"{"data":[1.50,123456789012345678901234567890]}"#, |thing| {
            thing.spec.paused = true;
            Verdict::allow()
        });
        let object = r#"{"data":[1.50,123456789012345678901234567890],"spec":{"paused":true}}"#;
        assert_eq!(admission, format!(r#"{{"allowed":true,"object":{object}}}"#));
    }

    #[test]
    fn no_object_is_returned_without_a_change_or_with_a_denial() {
        assert_eq!(admit("CREATE", r#"{"spec":{"note":""}}"#, |_| Verdict::allow()), r#"{"allowed":true}"#);
        let denial = admit("CREATE", "{}", |thing| {
            thing.spec.paused = true;
            Verdict::deny("no")
        });
        assert_eq!(denial, r#"{"allowed":false,"message":"no"}"#);
    }

    #[test]
    fn a_delete_skips_the_defaulter() {
        assert_eq!(admit("DELETE", "null", |_| Verdict::deny("it ran")), r#"{"allowed":true}"#);
    }
}
