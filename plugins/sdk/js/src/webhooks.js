// Admission webhooks, which the API server calls before it stores a change.

/** @import { AdmissionResult } from "./internal.js" */
/** @import { KubeObject, Operation, Webhook } from "./types.js" */

import { Admission } from "./admission.js";
import { parse, stringify } from "./json.js";
import { diff, merge } from "./merge-patch.js";
import { checkedKind, groupOf, versionOf } from "./names.js";
import { expectNothing } from "./returned.js";

const OPERATIONS = ["CREATE", "UPDATE", "DELETE", "CONNECT"];
const HANDLERS = ["default", "validate", "validateDelete"];

/**
 * @param {Webhook} webhook
 * @returns {Operation[]}
 */
export function operationsOf(webhook) {
  /** @type {Operation[]} */
  const writes = webhook.default || webhook.validate ? ["CREATE", "UPDATE"] : [];
  return webhook.operations ?? (webhook.validateDelete ? [...writes, "DELETE"] : writes);
}

/**
 * Unknown keys pass through, for the host to name.
 * @param {Webhook} webhook
 */
export function webhookDocument(webhook) {
  check(webhook);
  const { kind, subresource, ...rest } = webhook;
  const plural = checkedKind(kind).kind === "*" ? "*" : kind.plural;
  const rule = {
    apiGroups: [groupOf(kind)],
    apiVersions: [versionOf(kind)],
    [plural ? "resources" : "kinds"]: [(plural ?? kind.kind) + (subresource ? `/${subresource}` : "")],
    operations: operationsOf(webhook),
  };
  return { ...rest, operations: undefined, type: webhook.default ? "Mutating" : "Validating", rules: [rule] };
}

/**
 * Most of these mistakes would let requests through unchecked.
 * @param {Webhook} webhook
 */
function check(webhook) {
  const refusal = (/** @type {string} */ problem) => new TypeError(`the webhook \`${webhook.name}\` ${problem}`);
  for (const [key, value] of Object.entries(webhook)) {
    // A misspelt function would vanish in JSON, before the host could name it.
    if (value !== undefined && HANDLERS.includes(key) !== (typeof value === "function")) {
      throw refusal(`cannot have that \`${key}\`; its functions are ${HANDLERS.join(", ")}`);
    }
  }
  if (!webhook.default === !(webhook.validate || webhook.validateDelete)) {
    throw refusal("needs either `default`, or one or both of `validate` and `validateDelete`");
  }
  const operations = operationsOf(webhook);
  if (!Array.isArray(operations) || !operations.every((operation) => OPERATIONS.includes(operation))) {
    throw refusal(`needs its \`operations\` to be a list of some of ${OPERATIONS.join(", ")}`);
  }
  if (webhook.default) return;
  if (operations.includes("DELETE") === !webhook.validateDelete) {
    throw refusal("needs both DELETE and `validateDelete`, or neither");
  }
  if (operations.some((operation) => operation !== "DELETE") === !webhook.validate) {
    throw refusal("needs both `validate` and an operation for it, or neither");
  }
}

/**
 * @param {Webhook} webhook
 * @param {KubeObject} request An AdmissionRequest, whose object a defaulter edits.
 */
export async function admit(webhook, request) {
  /** @type {AdmissionResult} */
  const result = { allowed: true };
  const admission = new Admission(request, result);
  const { operation, object, oldObject } = request;
  if (!webhook.default) {
    const returned =
      operation === "DELETE" ? webhook.validateDelete?.(oldObject, admission) : webhook.validate?.(object, admission);
    await expectNothing(returned, `the validator \`${webhook.name}\``, "call `deny` or `invalid` to deny");
  } else if (object) {
    const before = stringify(object);
    await expectNothing(webhook.default(object, admission), `the defaulter \`${webhook.name}\``, "edit the object");
    if (result.allowed) result.object = changed(before, stringify(object));
  }
  return result;
}

/**
 * The object, if it has changed. Its text comes from native code, and so tells much sooner than a diff that it has not.
 * @param {string} before
 * @param {string} after
 */
function changed(before, after) {
  if (before === after) return undefined;
  const given = parse(before);
  const patch = diff(given, parse(after));
  return patch && merge(given, patch);
}
