import { test } from "node:test";

import { FakeHost } from "../src/testing/index.js";

export const KEY = { namespace: "ns", name: "a" };

export function pod(metadata = {}, fields = {}) {
  return { apiVersion: "v1", kind: "Pod", metadata: { ...KEY, ...metadata }, ...fields };
}

export function hostOf(manifest, options) {
  return new FakeHost({ describe: () => ({ controllers: [], ...manifest }) }, options);
}

/** A test that runs as one call of a plugin that may do anything. */
export function testInCall(name, body) {
  const anything = { kind: { apiVersion: "*/*", kind: "*" }, verbs: ["*"] };
  const host = hostOf({ rules: [anything, { ...anything, subresource: "status" }] });
  test(name, () => host.call(() => body(host)));
}
