//! Owner references that the garbage collector will honour.

use super::Kind;
use crate::{ObjectMeta, OwnerReference, Result, bail};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Owner,
    Controller,
}

/// Adds a reference to `owner`, or refreshes the one that names it.
pub(super) fn link(child: &mut ObjectMeta, kind: &Kind, owner: &ObjectMeta, role: Role) -> Result<()> {
    let owner_kind = kind.name();
    let (Some(name), Some(uid)) = (&owner.name, &owner.uid) else {
        bail!("the owning {owner_kind} has no UID; create it first, and use the object that is returned");
    };
    // The collector looks for an owner in the child's namespace, and deletes a child that has none there.
    if let Some(namespace) = owner.namespace.as_deref().filter(|namespace| !namespace.is_empty())
        && child.namespace.as_deref() != Some(namespace)
    {
        bail!(
            "{owner_kind} {namespace}/{name} can own only objects in its namespace; \
             link others to it by a label, and delete them under a finalizer"
        );
    }

    let names_owner = |other: &OwnerReference| kind.matches(&other.api_version, &other.kind) && other.name == *name;
    let references = child.owner_references.get_or_insert_default();
    if role == Role::Controller
        && let Some(other) = references.iter().find(|other| other.controller == Some(true) && !names_owner(other))
    {
        bail!("the object is already controlled by {} {}, and can have only one controller", other.kind, other.name);
    }

    let index = references.iter().position(names_owner).unwrap_or_else(|| {
        references.push(OwnerReference { kind: owner_kind.into(), name: name.clone(), ..OwnerReference::default() });
        references.len() - 1
    });
    let reference = &mut references[index];
    reference.api_version = kind.api_version().into();
    reference.uid.clone_from(uid);
    if role == Role::Controller {
        (reference.controller, reference.block_owner_deletion) = (Some(true), Some(true));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::{DynamicObject, Key, Kind, Object};

    fn object(namespace: Option<&str>, name: &str) -> DynamicObject {
        let key = Key { namespace: namespace.map(Into::into), name: name.into() };
        let mut object = DynamicObject::new(&Kind::new("example.com/v1", "Thing"), &key);
        object.metadata.uid = Some(format!("uid-{name}"));
        object
    }

    #[test]
    fn a_namespaced_owner_owns_only_within_its_namespace() {
        let owner = object(Some("a"), "owner");
        object(Some("a"), "child").set_controller(&owner).unwrap();
        for namespace in [Some("b"), None] {
            let error = object(namespace, "child").add_owner(&owner).unwrap_err();
            assert!(error.to_string().starts_with("Thing a/owner can own only objects in its namespace"));
            object(namespace, "child").set_controller(&object(None, "global")).unwrap();
        }
    }

    #[test]
    fn a_second_controller_is_refused_and_a_second_owner_is_not() {
        let (first, second, mut child) = (object(None, "first"), object(None, "second"), object(None, "child"));
        child.set_controller(&first).unwrap();
        assert!(child.set_controller(&second).unwrap_err().to_string().contains("controlled by Thing first"));
        child.add_owner(&second).unwrap();
        child.add_owner(&first).unwrap();
        assert_eq!(child.owners().len(), 2);
        assert!(child.is_controlled_by(&first) && !child.is_controlled_by(&second));
    }

    #[test]
    fn a_reference_to_an_older_version_or_a_predecessor_is_refreshed() {
        let (mut owner, mut child) = (object(None, "owner"), object(None, "child"));
        child.set_controller(&owner).unwrap();
        (owner.api_version, owner.metadata.uid) = ("example.com/v2".into(), Some("successor".into()));
        assert!(!child.is_controlled_by(&owner));
        child.set_controller(&owner).unwrap();
        let [reference] = child.owners() else { panic!("{:?}", child.owners()) };
        assert_eq!((&*reference.api_version, &*reference.uid), ("example.com/v2", "successor"));
    }

    #[test]
    fn an_owner_must_exist() {
        let error = object(None, "child").add_owner(&DynamicObject::default()).unwrap_err();
        assert!(error.to_string().contains("create it first"));
    }
}
