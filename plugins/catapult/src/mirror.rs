//! What crosses between an original and its copy.

use kubegraft_sdk::prelude::*;
use serde_json::Value;

const STATUS: &str = "status";
const OBSERVED_GENERATION: &str = "observedGeneration";

/// Gives `copy` the fields of `original`, apart from metadata and status, and drops its others.
pub fn body(original: &DynamicObject, copy: &mut DynamicObject) {
    copy.fields.retain(|key, _| key == STATUS);
    let body = original.fields.iter().filter(|(key, _)| *key != STATUS);
    copy.fields.extend(body.map(|(key, value)| (key.clone(), value.clone())));
}

/// Gives `original` the status of `copy`, if that has one.
///
/// The two count generations separately. So `original` is marked as observed when `copy` is, and
/// until then keeps the number that it had.
pub fn status(copy: &DynamicObject, original: &mut DynamicObject) -> Result<()> {
    let Some(mut status) = copy.fields.get(STATUS).filter(|status| !status.is_null()).cloned() else { return Ok(()) };
    if let Value::Object(fields) = &mut status
        && let Some(observed) = fields.remove(OBSERVED_GENERATION)
    {
        let observed = observed.as_i64().with_context(|| {
            format!("reading observedGeneration from {}: .status.observedGeneration is not an integer", copy.kind)
        })?;
        let translated = if Some(observed) == copy.metadata.generation {
            original.metadata.generation.map(Value::from)
        } else {
            original.fields.get(STATUS).and_then(|status| status.get(OBSERVED_GENERATION)).cloned()
        };
        fields.extend(translated.map(|generation| (OBSERVED_GENERATION.into(), generation)));
    }
    original.fields.insert(STATUS.into(), status);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(generation: i64, mut fields: Value) -> DynamicObject {
        fields["metadata"] = json!({"generation": generation});
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_copy_keeps_only_its_metadata_and_status() {
        let mut copy = object(7, json!({"spec": 1, "extra": 1, "status": "own"}));
        body(&object(2, json!({"spec": 2, "data": 2, "status": "other"})), &mut copy);
        assert_eq!(copy, object(7, json!({"spec": 2, "data": 2, "status": "own"})));
    }

    #[test]
    fn the_observed_generation_is_translated() {
        for (generation, reported, expected) in [
            (4, json!({"observedGeneration": 4}), json!({"observedGeneration": 6})),
            (10, json!({"observedGeneration": 9}), json!({"observedGeneration": 4})),
            (10, json!({"phase": "Up"}), json!({"phase": "Up"})),
            (10, Value::Null, json!({"observedGeneration": 4, "old": 1})),
        ] {
            let mut original = object(6, json!({"status": {"observedGeneration": 4, "old": 1}}));
            status(&object(generation, json!({"status": reported})), &mut original).unwrap();
            assert_eq!(original.fields["status"], expected);
        }
    }
}
