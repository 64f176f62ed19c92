// Status conditions, as `metav1.Condition` defines them.

/** @import { KubeObject } from "./types.js" */

const MAX_MESSAGE_BYTES = 32768;

/**
 * @typedef {object} Condition
 * @property {string} type
 * @property {"True" | "False" | "Unknown"} status
 * @property {string} reason
 * @property {string} message
 * @property {string} lastTransitionTime
 * @property {number} [observedGeneration]
 */

/**
 * The object's condition of this type.
 * @param {KubeObject} object
 * @param {string} type
 */
export function find(object, type) {
  return conditionsOf(object).find((condition) => condition.type === type);
}

/**
 * Whether the condition is there, with the status `True`.
 * @param {KubeObject} object
 * @param {string} type
 */
export function isTrue(object, type) {
  return find(object, type)?.status === "True";
}

/**
 * Records a condition for the object's generation. `lastTransitionTime` moves only when the status does, so
 * repeating it causes no write.
 * @param {KubeObject} object
 * @param {{type: string, status: boolean | "Unknown", reason: string, message?: string}} observed
 */
export function set(object, { type, status: holds, reason, message = "" }) {
  // The string "False" is truthy.
  if (typeof holds !== "boolean" && holds !== "Unknown") throw new TypeError('`status` is true, false or "Unknown"');
  const status = holds === "Unknown" ? holds : holds ? "True" : "False";
  const known = find(object, type);
  const condition = {
    type,
    status,
    reason,
    message: clipMessage(message),
    observedGeneration: object.metadata.generation,
    lastTransitionTime:
      known?.status === status ? known.lastTransitionTime : `${new Date().toISOString().slice(0, 19)}Z`,
  };
  if (known) Object.assign(known, condition);
  else (object.status ??= {}).conditions = [...conditionsOf(object), condition];
}

/**
 * Removes the condition of this type, if it is there.
 * @param {KubeObject} object
 * @param {string} type
 */
export function remove(object, type) {
  if (find(object, type)) object.status.conditions = conditionsOf(object).filter((other) => other.type !== type);
}

/**
 * @param {KubeObject} object
 * @returns {Condition[]}
 */
function conditionsOf(object) {
  return object.status?.conditions ?? [];
}

/** @param {string} message */
function clipMessage(message) {
  // No UTF-16 unit takes more than three bytes.
  if (message.length * 3 <= MAX_MESSAGE_BYTES) return message;
  return message.slice(0, new TextEncoder().encodeInto(message, new Uint8Array(MAX_MESSAGE_BYTES)).read);
}
