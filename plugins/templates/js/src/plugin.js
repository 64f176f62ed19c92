// Keeps a greeting for each Starter in a ConfigMap of the same name.

/** @import { Key, Manifest } from "kubegraft" */

import { Api, conditions, kinds, objects } from "kubegraft";

export const KIND = { apiVersion: "example.com/v1", kind: "Starter", plural: "starters" };

/**
 * What the plugin watches, and what it may write. The host refuses anything else.
 * @returns {Manifest}
 */
export function describe() {
  return {
    controllers: [
      {
        name: "starter",
        primary: { kind: KIND },
        watches: [{ kind: kinds.ConfigMap, map: { type: "owner" } }],
        reconcile,
      },
    ],
    rules: [
      { kind: KIND, subresource: "status", verbs: ["patch"] },
      // Some clusters demand this of whoever makes a Starter an object's controller.
      { kind: KIND, subresource: "finalizers", verbs: ["update"] },
      { kind: kinds.ConfigMap, verbs: ["create", "patch"] },
    ],
  };
}

/**
 * Runs whenever a Starter or its ConfigMap changes. An error is retried with backoff.
 * @param {Key} key
 */
function reconcile(key) {
  const api = new Api(KIND);
  const object = api.find(key);
  // The garbage collector deletes the ConfigMap with its owner.
  if (!object || objects.isDeleting(object)) return;
  const existing = new Api(kinds.ConfigMap).find(key);
  if (existing && !objects.isControlledBy(existing, object)) {
    throw new Error(`ConfigMap ${key.name} is someone else's; rename one`);
  }
  const greeting = `Hello, ${object.spec.name}!`;

  const configMap = { metadata: { ...key }, data: { greeting } };
  objects.setController(configMap, object);
  new Api(kinds.ConfigMap).apply(configMap, { force: true });

  api.editStatus(object, (status) => {
    status.greeting = greeting;
    conditions.set(object, { type: "Ready", status: true, reason: "Greeted" });
  });
}
