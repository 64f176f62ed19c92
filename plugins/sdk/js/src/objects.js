// Questions about an object's metadata, and owner references that the garbage collector will honour.

/** @import { KubeObject } from "./types.js" */

import { PluginError } from "./errors.js";
import { groupOf, keyOf, spellKey } from "./names.js";

/** @typedef {{apiVersion: string, kind: string, name: string, uid: string, controller?: boolean}} OwnerReference */

/**
 * Whether the object was deleted, and lingers for its finalizers.
 * @param {KubeObject} object
 */
export function isDeleting(object) {
  return Boolean(object.metadata.deletionTimestamp);
}

/**
 * Whether this very owner, and no predecessor of its name, controls the object.
 * @param {KubeObject} object
 * @param {KubeObject} owner
 */
export function isControlledBy(object, owner) {
  return referencesOf(object).some(({ controller, uid }) => controller && uid === owner.metadata.uid);
}

/**
 * Has the object deleted once this owner and its others are gone.
 * @param {KubeObject} object
 * @param {KubeObject} owner
 */
export function addOwner(object, owner) {
  link(object, referenceTo(owner, object));
}

/**
 * As `addOwner`, for the one owner that manages the object.
 * @param {KubeObject} object
 * @param {KubeObject} owner
 */
export function setController(object, owner) {
  const reference = { ...referenceTo(owner, object), controller: true, blockOwnerDeletion: true };
  const rival = referencesOf(object).find((other) => other.controller && !namesSameOwner(other, reference));
  if (rival) throw new PluginError(`${spellKey(keyOf(object))} is already controlled by ${rival.kind} ${rival.name}`);
  link(object, reference);
}

/**
 * @param {KubeObject} object
 * @returns {OwnerReference[]}
 */
function referencesOf(object) {
  return object.metadata?.ownerReferences ?? [];
}

/**
 * @param {KubeObject} owner
 * @param {KubeObject} child
 * @returns {OwnerReference}
 */
function referenceTo(owner, child) {
  const [key, uid] = [keyOf(owner), owner.metadata?.uid];
  if (!uid) {
    throw new PluginError(
      `the owner ${spellKey(key)} has no UID; create it first, and use the object that is returned`,
    );
  }
  // The collector looks for an owner in the child's namespace, and deletes a child that has none there.
  if (key.namespace && key.namespace !== keyOf(child).namespace) {
    throw new PluginError(
      `${owner.kind} ${spellKey(key)} can own only objects in its namespace; ` +
        "link others to it by a label, and delete them under a finalizer",
    );
  }
  return { apiVersion: owner.apiVersion, kind: owner.kind, name: key.name, uid };
}

/**
 * @param {KubeObject} object
 * @param {OwnerReference} reference
 */
function link(object, reference) {
  const known = referencesOf(object).find((other) => namesSameOwner(other, reference));
  if (known) Object.assign(known, reference);
  else (object.metadata ??= {}).ownerReferences = [...referencesOf(object), reference];
}

/**
 * @param {OwnerReference} left
 * @param {OwnerReference} right
 */
function namesSameOwner(left, right) {
  return groupOf(left) === groupOf(right) && left.kind === right.kind && left.name === right.name;
}
