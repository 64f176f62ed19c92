//! Which events a watch lets through.

use crate::{
    interface::Filter,
    model::{Event, Object},
};

pub(super) fn passes(filter: &Filter, event: &Event) -> bool {
    let unless_same =
        |same: fn(&Object, &Object) -> bool| !matches!(event, Event::Changed { old, new } if same(old, new));
    match filter {
        Filter::GenerationChanged {} => unless_same(|old, new| old.generation == new.generation),
        Filter::LabelsChanged {} => unless_same(|old, new| old.labels().eq(new.labels())),
        Filter::AnnotationsChanged {} => unless_same(|old, new| old.annotations_json() == new.annotations_json()),
        Filter::HasAnnotation { key } => event.latest().has_annotation(key),
        Filter::LacksAnnotation { key } => !event.latest().has_annotation(key),
        Filter::MatchesLabels { selector } => selector.matches(event.latest()),
        Filter::AnyOf { filters } => filters.iter().any(|filter| passes(filter, event)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_filter_looks_only_at_its_own_part() {
        let old = Object::with_metadata(json!({"generation": 1}));
        let update = |metadata| Event::Changed { old: old.clone(), new: Object::with_metadata(metadata) };
        let events = [
            update(json!({"generation": 2})),
            update(json!({"generation": 1, "labels": {"a": "b"}})),
            update(json!({"generation": 1, "annotations": {"paused": ""}})),
            Event::Deleted(old.clone()),
        ];
        let passed = |filter: Value| {
            events.each_ref().map(|event| passes(&serde_json::from_value(filter.clone()).unwrap(), event))
        };

        assert_eq!(passed(json!({"type": "generationChanged"})), [true, false, false, true]);
        assert_eq!(passed(json!({"type": "labelsChanged"})), [false, true, false, true]);
        assert_eq!(passed(json!({"type": "annotationsChanged"})), [false, false, true, true]);
        assert_eq!(passed(json!({"type": "hasAnnotation", "key": "paused"})), [false, false, true, false]);
        assert_eq!(passed(json!({"type": "lacksAnnotation", "key": "paused"})), [true, true, false, true]);
        assert_eq!(passed(json!({"type": "matchesLabels", "selector": "a=b"})), [false, true, false, false]);
        let either = json!({"type": "anyOf", "filters": [{"type": "generationChanged"}, {"type": "labelsChanged"}]});
        assert_eq!(passed(either), [true, true, false, true]);
    }
}
