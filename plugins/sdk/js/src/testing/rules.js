// Checks a request against a manifest's rules, as the host does.

/** @import { Request } from "../internal.js" */
/** @import { Manifest, Rule, Verb } from "../types.js" */

import { ForbiddenError } from "../errors.js";
import { allRules } from "../manifest.js";
import { groupOf } from "../names.js";

/**
 * Throws the `ForbiddenError` that a missing rule would cause.
 * @param {Manifest} manifest
 * @param {Request} request
 */
export function checkRules(manifest, request) {
  /** @param {string} message */
  const forbidden = (message) => new ForbiddenError({ code: 403, reason: "Forbidden", message });
  if (typeof request.cluster === "object") {
    if (manifest.capabilities?.connect) return;
    throw forbidden("the manifest needs `capabilities: { connect: true }`");
  }
  const missing = verbsOf(request).find((verb) => !allRules(manifest).some((rule) => allows(rule, verb, request)));
  const target = [request.kind.kind, request.options.subresource ?? []].flat().join("/");
  if (missing) throw forbidden(`no rule of the manifest allows ${missing} on ${target}`);
}

/**
 * @param {Request} request
 * @returns {Verb[]}
 */
function verbsOf({ verb, patchType, options, body }) {
  if (verb === "discover") return [];
  const mayCreate = (verb === "update" || patchType === "apply") && !options.subresource && !body.metadata?.uid;
  return mayCreate ? [verb, "create"] : [verb];
}

/**
 * @param {Rule} rule
 * @param {Verb} verb
 * @param {Request} request
 */
function allows(rule, verb, { cluster, kind: bodyKind, key, options }) {
  const kind = options.parent ?? bodyKind;
  const name = key.name || options.fieldSelector?.replace(/^metadata\.name=/, "");
  return (
    (rule.verbs.includes(verb) || rule.verbs.includes("*")) &&
    rule.cluster === cluster &&
    [groupOf(kind), "*"].includes(groupOf(rule.kind)) &&
    [kind.kind, "*"].includes(rule.kind.kind) &&
    rule.subresource === options.subresource &&
    [undefined, key.namespace].includes(rule.namespace) &&
    (!rule.resourceNames?.length || (verb !== "create" && rule.resourceNames.includes(name)))
  );
}
