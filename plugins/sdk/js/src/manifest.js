// Turns what `describe` returns into the host's manifest. Unknown keys pass through, for the host to name.

/** @import { Controller, Manifest, Rule, Watch } from "./types.js" */

import { conversionDocument } from "./conversion.js";
import { checkedKind, groupOf } from "./names.js";
import { webhookDocument } from "./webhooks.js";

/**
 * The watches of every controller, primary ones included.
 * @param {Manifest} manifest
 */
export function allWatches({ controllers = [] }) {
  return controllers.flatMap(({ primary, watches = [] }) => (primary ? [primary, ...watches] : watches));
}

/**
 * The rules that the watches bring, and those given.
 * @param {Manifest} manifest
 * @returns {Rule[]}
 */
export function allRules(manifest) {
  /** @type {Rule["verbs"]} */
  const verbs = ["get", "list", "watch"];
  const implied = allWatches(manifest).map(({ kind, namespace, cluster }) => ({ kind, verbs, namespace, cluster }));
  return [...implied, ...(manifest.rules ?? [])];
}

/**
 * Its functions stay in, and vanish in JSON.
 * @param {Manifest} manifest
 */
export function manifestDocument(manifest) {
  const { controllers = [], webhooks, conversions } = manifest;
  const rules = allRules(manifest);
  const clusters = [...new Set(rules.flatMap(({ cluster }) => cluster ?? []))];
  return {
    ...manifest,
    manifestVersion: 1,
    controllers: controllers.map(controllerDocument),
    webhooks: webhooks?.length ? webhooks.map(webhookDocument) : undefined,
    conversions: conversions?.length ? conversions.map(conversionDocument) : undefined,
    rules: ruleDocuments(rules),
    finalizers: manifest.finalizers?.map((finalizer) => ({ ...finalizer, ...checkedKind(finalizer.kind) })),
    capabilities: { ...manifest.capabilities, clusters },
    start: manifest.start !== undefined,
    reuseInstances: manifest.reuseInstances || undefined,
    managedFields: manifest.managedFields || undefined,
  };
}

/** @param {Controller} controller */
function controllerDocument(controller) {
  const { name, primary, watches, reconcile } = controller;
  if (typeof reconcile !== "function") throw new TypeError(`the controller \`${name}\` needs a function \`reconcile\``);
  if (!primary && !watches?.some(({ map }) => map && map.type !== "none")) {
    throw new TypeError(
      `the controller \`${name}\` would get no keys; give it a \`primary\`, or a watch with a \`map\``,
    );
  }
  const keys = primary ? { primary: watchDocument(primary) } : { primary: undefined, anyKey: true };
  return { ...controller, ...keys, watches: watches?.map(watchDocument) };
}

/** @param {Watch} watch */
function watchDocument(watch) {
  if (watch.map?.type === "router" && typeof watch.map.route !== "function") {
    throw new TypeError(`the router \`${watch.map.name}\` needs a function \`route\``);
  }
  return { ...watch, ...checkedKind(watch.kind) };
}

/**
 * Joins rules that differ only in their verbs, for the operator who reviews them.
 * @param {Rule[]} rules
 */
function ruleDocuments(rules) {
  /** @type {Map<string, {verbs: string[]}>} */
  const merged = new Map();
  for (const { kind, verbs, subresource, cluster, namespace, ...rest } of rules) {
    if (!Array.isArray(verbs)) throw new TypeError('a rule needs a list of `verbs`, such as ["patch"]');
    const apiGroups = [groupOf(checkedKind(kind))];
    const names = [(kind.plural ?? kind.kind) + (subresource ? `/${subresource}` : "")];
    const target = { cluster, namespace, apiGroups, [kind.plural ? "resources" : "kinds"]: names, ...rest };
    const identity = JSON.stringify(target);
    merged.set(identity, { ...target, verbs: [...new Set([...(merged.get(identity)?.verbs ?? []), ...verbs])] });
  }
  return [...merged.values()];
}
