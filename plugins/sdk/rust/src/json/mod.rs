//! Pure functions on JSON. Integers stay integers throughout.

mod decode;
mod fill;
mod graft;
pub(crate) mod merge_patch;
mod outline;

pub(crate) use decode::decode;
pub(crate) use fill::{Lacking, fill, restore_conditions};
#[cfg(not(target_family = "wasm"))]
pub(crate) use graft::remove_nulls;
pub(crate) use graft::{graft, graft_sparingly};
pub(crate) use outline::Outline;

/// Arbitrary documents, with so few keys and values that two of them overlap.
#[cfg(test)]
pub(crate) fn documents() -> impl proptest::strategy::Strategy<Value = serde_json::Value> {
    use proptest::{collection, prelude::*, sample::select};
    use serde_json::{Value, json};

    fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        collection::vec((select(vec!["a", "b", "c", "name"]), values), 0..4).prop_map(Value::from_iter)
    }
    let leaves = select(vec![json!(true), json!(1), json!(9_007_199_254_740_993_i64), json!(0.5), json!("x")]);
    object(leaves.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![collection::vec(inner.clone(), 0..4).prop_map(Value::Array), object(inner)]
    }))
}
