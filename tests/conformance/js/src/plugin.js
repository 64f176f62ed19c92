// The conformance guest's manifest. ../README.md says what it must do.

/** @import { Manifest, WatchEvent } from "kubegraft" */

import { events, kinds, log, PluginError, state } from "kubegraft";

import { reconcile, reports, Trial } from "./actions.js";
import { Sample } from "./store.js";

export const configSchema = {
  type: "object",
  properties: {
    namespace: { type: "string" },
    greeting: { type: "string" },
    reuse: { type: "boolean" },
    managedFields: { type: "boolean" },
  },
  required: ["namespace", "greeting"],
  additionalProperties: false,
};

/**
 * @param {{namespace: string, greeting: string, reuse?: boolean, managedFields?: boolean}} config
 * @returns {Manifest}
 */
export function describe({ namespace, greeting, reuse = false, managedFields = false }) {
  if (!greeting) throw new PluginError("greeting is empty");
  return {
    controllers: [
      {
        name: "trial",
        primary: { kind: Trial, namespace, filters: [{ type: "generationChanged" }] },
        watches: [
          { kind: kinds.ConfigMap, namespace, trackReads: false },
          { kind: kinds.Secret, namespace, map: { type: "router", name: "secrets", route } },
        ],
        reconcile: (key) => reconcile(key, greeting),
      },
      {
        name: "loose",
        watches: [{ kind: kinds.Secret, namespace, map: { type: "router", name: "loose", route: routeLoosely } }],
        reconcile: ({ name }) => log.info("keyed", { name }),
      },
    ],
    rules: [
      { kind: Trial, subresource: "status", namespace, verbs: ["update", "patch"] },
      { kind: kinds.ConfigMap, namespace, verbs: ["create", "update", "patch", "delete"] },
      { kind: Sample, namespace, verbs: ["get", "create", "update", "patch"] },
      { kind: Sample, subresource: "status", namespace, verbs: ["update", "patch"] },
      { ...events.rule, namespace },
    ],
    limits: { cpuTime: "100s" },
    metrics: [reports],
    start: () => state.set("started", greeting),
    reuseInstances: reuse,
    managedFields,
  };
}

/** @param {WatchEvent} event */
function* route(event) {
  for (const secret of [event.old, event.new]) {
    const trial = secret?.metadata.labels?.trial;
    if (secret && trial) yield { namespace: secret.metadata.namespace, name: `${trial}-${event.cause}` };
  }
}

/** @param {WatchEvent} event */
function routeLoosely(event) {
  const name = event.new?.metadata.annotations?.loose;
  return name ? [{ name }] : [];
}
