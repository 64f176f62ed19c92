// Listing by a value that the plugin computes from each object.

/** @import { Cluster, FieldIndex, Kind, KubeObject } from "./types.js" */

import { currentHost } from "./host.js";

/**
 * The option `index` of a list, and a test for what the list returns. The test also tells the host what it finds.
 * @template {KubeObject} O
 * @param {FieldIndex<O>} index
 * @param {string} value
 * @param {{kind: Kind, cluster: Cluster, metadataOnly?: boolean}} view
 */
export function lookUp(index, value, { kind, cluster = "", metadataOnly = false }) {
  if (typeof index?.name !== "string" || typeof index.extract !== "function" || typeof value !== "string") {
    throw new TypeError("expected an index, such as { name, extract }, and then a string to look for");
  }
  // The host caches nothing of a kubeconfig's cluster.
  const isCached = typeof cluster === "string";
  // One UID has other content in another version, as metadata, or in a copy of its cluster.
  const name = `${index.name} (${kind.apiVersion}, cluster "${cluster}", metadata only: ${metadataOnly})`;
  return {
    option: isCached ? { name, value } : undefined,
    /** @param {O} object */
    matches(object) {
      const values = valuesOf(index, object);
      const { uid, resourceVersion } = object.metadata;
      if (isCached && uid && resourceVersion) currentHost().indexed(name, uid, resourceVersion, values);
      return values.includes(value);
    },
  };
}

/**
 * @template {KubeObject} O
 * @param {FieldIndex<O>} index
 * @param {O} object
 */
function valuesOf(index, object) {
  const given = index.extract(object);
  // A string would pass for a list of its characters.
  if (typeof given === "object" && given?.[Symbol.iterator]) {
    const values = [...given].filter((value) => value !== undefined && value !== null);
    if (values.every((value) => typeof value === "string")) return values;
  }
  throw new TypeError(`the index \`${index.name}\` must return a list of strings, and must not be async`);
}
