/** @import { Host } from "../internal.js" */

import { isSame } from "../json.js";

/** @returns {Pick<Host, "stateGet" | "stateKeys" | "stateScan" | "stateCommit" | "stateDeletePrefix">} */
export function memoryState() {
  /** @type {Map<string, Uint8Array>} */
  const values = new Map();
  /** @type {Host["stateScan"]} */
  const stateScan = (prefix) =>
    [...values].filter(([key]) => key.startsWith(prefix)).sort(([left], [right]) => (left < right ? -1 : 1));

  return {
    stateScan,
    stateGet: (key) => values.get(key),
    stateKeys: (prefix) => stateScan(prefix).map(([key]) => key),
    stateDeletePrefix: (prefix) => stateScan(prefix).forEach(([key]) => values.delete(key)),
    stateCommit(expected, changes) {
      if (!expected.every(([key, value]) => isSame(values.get(key), value))) return false;
      for (const [key, value] of changes) {
        if (value) values.set(key, value);
        else values.delete(key);
      }
      return true;
    },
  };
}
