// The webhooks of the Gadget example, with no controller.

/** @import { Admission, Key, Manifest } from "kubegraft" */

import { Api, ApiError } from "kubegraft";

import { v1 } from "./v1.js";

/** @typedef {{spec?: {host?: string, port?: number, replicas?: number, parent?: string, protected?: boolean}}} Gadget */

export const Gadget = { apiVersion: "example.kubegraft.io/v2", kind: "Gadget" };
const gadgets = new Api(Gadget);

export const configSchema = {
  type: "object",
  properties: {
    defaultPort: { type: "integer", default: 8080, description: "The port of a Gadget that names none." },
    maxReplicas: { type: "integer", default: 10, description: "The most replicas that a Gadget may have." },
    reuse: { type: "boolean", default: false, description: "Whether an instance may serve many calls." },
  },
  additionalProperties: false,
};

/**
 * @param {{defaultPort?: number, maxReplicas?: number, reuse?: boolean}} config
 * @returns {Manifest}
 */
export function describe({ defaultPort = 8080, maxReplicas = 10, reuse = false }) {
  return {
    webhooks: [
      { name: "default", kind: Gadget, default: (gadget) => setDefaults(gadget, defaultPort) },
      {
        name: "validate",
        kind: Gadget,
        validate: (gadget, admission) => validate(gadget, admission, maxReplicas),
        validateDelete,
      },
    ],
    conversions: [{ hub: Gadget, spokes: [v1] }],
    rules: [{ kind: Gadget, verbs: ["get"] }],
    reuseInstances: reuse,
  };
}

/**
 * @param {Gadget} gadget
 * @param {number} defaultPort
 */
function setDefaults(gadget, defaultPort) {
  gadget.spec ??= {};
  gadget.spec.port ??= defaultPort;
  gadget.spec.replicas ??= 1;
}

/**
 * @param {Gadget} gadget
 * @param {Admission<Gadget>} admission
 * @param {number} maxReplicas
 */
function validate({ spec = {} }, admission, maxReplicas) {
  const { host, port, replicas = 0, parent } = spec;
  const { operation, namespace, oldObject } = admission;
  if (!host) admission.required("spec.host", "give a host");
  if (port !== undefined) {
    if (port < 1 || port > 65535) admission.invalid("spec.port", "must be from 1 to 65535");
    else if (port < 1024) admission.warn("spec.port: ports below 1024 need privileges");
  }
  if (replicas < 0 || replicas > maxReplicas) admission.invalid("spec.replicas", `must be from 0 to ${maxReplicas}`);
  if (operation === "UPDATE" && host !== oldObject?.spec?.host) admission.forbidden("spec.host", "cannot change");
  // An unchanged parent is not checked, or deleting it would freeze its children.
  if (parent !== undefined && parent !== oldObject?.spec?.parent && !exists({ namespace, name: parent })) {
    admission.notFound("spec.parent", "there is no such Gadget");
  }
}

/** @param {Key} key */
function exists(key) {
  try {
    return gadgets.find(key) !== undefined;
  } catch (error) {
    // No object can have such a name.
    if (error instanceof ApiError && error.code === 400) return false;
    throw error;
  }
}

/**
 * @param {Gadget} gadget
 * @param {Admission<Gadget>} admission
 */
function validateDelete({ spec }, admission) {
  if (spec?.protected) admission.deny("it is protected; unset spec.protected first");
}
