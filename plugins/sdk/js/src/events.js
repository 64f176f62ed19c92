// Kubernetes Events, recorded in the background. The manifest needs `rule`.

/** @import { KubeObject, Rule } from "./types.js" */

import { currentHost } from "./host.js";
import { Event } from "./kinds.js";

/**
 * Allows recording Events.
 * @type {Rule}
 */
export const rule = { kind: Event, verbs: ["create", "patch"] };

/** Records that something went as it should. The reason is one word in CamelCase. */
export const normal = recorderOf("normal");
/** Records that something went wrong. */
export const warning = recorderOf("warning");

/**
 * @param {import("./internal.js").Severity} severity
 * @returns {(regarding: KubeObject, reason: string, note: string) => void}
 */
function recorderOf(severity) {
  return ({ apiVersion, kind, metadata }, reason, note) =>
    currentHost().event({ apiVersion, kind, metadata }, severity, reason, note);
}
