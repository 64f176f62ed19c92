import assert from "node:assert/strict";
import { test } from "node:test";

import { conditions, kinds, objects } from "kubegraft";
import { FakeHost } from "kubegraft/testing";

import * as plugin from "../src/plugin.js";

test("the greeting reaches an owned ConfigMap and the status", async () => {
  const key = { namespace: "default", name: "sample" };
  const sample = { apiVersion: "example.com/v1", kind: "Starter", metadata: key, spec: { name: "world" } };
  const host = new FakeHost(plugin, { objects: [sample] });

  await host.reconcile(key);

  const object = host.get(plugin.KIND, key);
  const configMap = host.get(kinds.ConfigMap, key);
  assert.equal(configMap.data.greeting, "Hello, world!");
  assert.equal(object.status.greeting, configMap.data.greeting);
  assert.ok(objects.isControlledBy(configMap, object));
  assert.ok(conditions.isTrue(object, "Ready"));
});
