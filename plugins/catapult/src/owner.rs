//! The labels that tie a copy to its original, as an owner reference cannot cross clusters.

use kubegraft_sdk::{LabelMapping, prelude::*};

const NAME: &str = "owner.kubecarrier.io/name";
const NAMESPACE: &str = "owner.kubecarrier.io/namespace";
const TYPE: &str = "owner.kubecarrier.io/type";

pub fn type_label(original: &Kind) -> String {
    format!("{}.{}", original.name(), original.group())
}

/// Maps a copy to its original.
pub fn mapping(original: &Kind) -> LabelMapping {
    LabelMapping::name(NAME).namespace(NAMESPACE).selector(format!("{TYPE}={}", type_label(original)))
}

/// Labels `copy` as `original`'s. If it has another owner, this fails and changes nothing.
pub fn claim(copy: &mut impl Object, original: &impl Object) -> Result<()> {
    let kind = type_label(&original.kind());
    let labels = [(NAME, original.name()), (NAMESPACE, original.namespace().unwrap_or_default()), (TYPE, &kind)];
    for (key, new) in labels {
        if let Some(old) = copy.label(key).filter(|old| !old.is_empty() && *old != new) {
            bail!("tried to override owner reference: {key}={old} to ={new}");
        }
    }
    for (key, value) in labels {
        copy.set_label(key, value);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn original() -> DynamicObject {
        DynamicObject::new(&Kind::new("example.com/v1", "Db"), &Key::namespaced("team", "db"))
    }

    fn labelled(labels: &[(&str, &str)]) -> DynamicObject {
        let mut copy = DynamicObject::default();
        labels.iter().for_each(|(key, value)| copy.set_label(*key, *value));
        copy
    }

    #[test]
    fn absent_and_empty_labels_are_set_and_others_stay() {
        let mut copy = labelled(&[(NAME, ""), (NAMESPACE, "team"), ("app", "a")]);
        claim(&mut copy, &original()).unwrap();
        assert_eq!(copy, labelled(&[(NAME, "db"), (NAMESPACE, "team"), (TYPE, "Db.example.com"), ("app", "a")]));
    }

    #[test]
    fn the_first_conflict_is_reported_and_nothing_changes() {
        let foreign = labelled(&[(TYPE, "Other.example.com"), (NAMESPACE, "other")]);
        let mut copy = foreign.clone();
        let error = claim(&mut copy, &original()).unwrap_err();
        assert_eq!(error.to_string(), format!("tried to override owner reference: {NAMESPACE}=other to =team"));
        assert_eq!(copy, foreign);
    }
}
