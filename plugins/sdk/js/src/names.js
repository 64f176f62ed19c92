/** @import { Key, Kind, KubeObject } from "./types.js" */

/** @param {Pick<Kind, "apiVersion">} kind */
export function groupOf({ apiVersion }) {
  return apiVersion.slice(0, Math.max(0, apiVersion.lastIndexOf("/")));
}

/** @param {Pick<Kind, "apiVersion">} kind */
export function versionOf({ apiVersion }) {
  return apiVersion.slice(apiVersion.lastIndexOf("/") + 1);
}

/**
 * @param {KubeObject} object
 * @returns {Key}
 */
export function keyOf({ metadata }) {
  return { namespace: metadata?.namespace || undefined, name: metadata?.name ?? "" };
}

/** @param {Key} key */
export function spellKey({ namespace, name }) {
  return namespace ? `${namespace}/${name}` : name;
}

/**
 * @param {Key} key
 * @returns {Key}
 */
export function checkedKey(key) {
  if (typeof key?.name !== "string") {
    throw new TypeError("expected a key, such as { namespace, name } or an object's metadata");
  }
  return { namespace: key.namespace || undefined, name: key.name };
}

/**
 * @param {Kind} kind
 * @returns {Kind}
 */
export function checkedKind(kind) {
  if (typeof kind?.apiVersion !== "string" || typeof kind.kind !== "string") {
    throw new TypeError('expected a kind, such as kinds.ConfigMap or { apiVersion: "example.com/v1", kind: "Thing" }');
  }
  return { apiVersion: kind.apiVersion, kind: kind.kind };
}
