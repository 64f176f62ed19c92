//! Discovery documents and field indexes.

use std::collections::BTreeSet;

use crate::{host::Error, testing::world::with};

pub(crate) fn discovery(path: &str) -> Result<Option<Vec<u8>>, Error> {
    let Some(document) = with(|world, _| world.discovery.get(path).cloned()) else {
        panic!("the test kit has no discovery document at {path}; give it one with `TestHost::given_discovery`")
    };
    Ok(document.map(|document| document.to_string().into_bytes()))
}

/// The fake leaves nothing out of a list, so this points out what would make the real host leave out a match.
pub(crate) fn indexed(index: &str, uid: &str, version: &str, values: &[String]) {
    let values = BTreeSet::from_iter(values.iter().cloned());
    if let Some(earlier) = with(|world, _| world.indexed.insert([index, uid, version].map(Into::into), values.clone()))
    {
        assert!(
            earlier == values,
            "the index {index} gave an unchanged object {earlier:?} and then {values:?}; each name needs one function \
             of the object"
        );
    }
}
