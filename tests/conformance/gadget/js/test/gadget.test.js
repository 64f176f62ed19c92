import assert from "node:assert/strict";
import { test } from "node:test";

import { FakeHost } from "kubegraft/testing";

import * as plugin from "../src/plugin.js";

const v2 = (spec, name = "a") => ({ ...plugin.Gadget, metadata: { namespace: "team", name }, spec });
const v1 = (spec) => ({ ...v2(spec), apiVersion: "example.kubegraft.io/v1" });
const host = new FakeHost(plugin, { config: { defaultPort: 9000, maxReplicas: 3 }, objects: [v2({}, "parent")] });

test("an endpoint is split only at a canonical port", async () => {
  for (const [endpoint, spec = { host: endpoint }] of [
    ["a:80", { host: "a", port: 80 }],
    ["[::1]:0", { host: "[::1]", port: 0 }],
    ["a:-2147483648", { host: "a", port: -(2 ** 31) }],
    [":80", { host: "", port: 80 }],
    [undefined, {}],
    ...["", "80", "a:", "a:b", "a:080", "a:-0", "a:1\n", "a:2147483648"].map((whole) => [whole]),
  ]) {
    const status = { url: "u" };
    const old = { ...v1({ endpoint, replicas: 0 }), status };
    assert.deepEqual(await host.convert(old, plugin.Gadget.apiVersion), { ...v2({ ...spec, replicas: 0 }), status });
    await host.assertRoundTrip(old);
  }
  await host.assertRoundTrip(v2(undefined));
});

test("defaults fill only what is absent", async () => {
  assert.deepEqual((await host.admitCreate(v1({ endpoint: "a" }))).object, v1({ endpoint: "a:9000", replicas: 1 }));
  const given = v2({ host: "a", port: 80, replicas: 0, parent: "parent" });
  const { allowed, object, warnings } = await host.admitCreate(given);
  assert.deepEqual([allowed, object, warnings], [true, given, ["spec.port: ports below 1024 need privileges"]]);
});

test("every field error is reported", async () => {
  const { causes } = await host.admitUpdate(v2({ host: "a" }), v2({ port: 0, replicas: 4, parent: "absent" }));
  assert.deepEqual(causes.map(Object.values), [
    ["spec.host", "give a host", "FieldValueRequired"],
    ["spec.port", "must be from 1 to 65535", "FieldValueInvalid"],
    ["spec.replicas", "must be from 0 to 3", "FieldValueInvalid"],
    ["spec.host", "cannot change", "FieldValueForbidden"],
    ["spec.parent", "there is no such Gadget", "FieldValueNotFound"],
  ]);
});

test("a parent is checked only when it is set", async () => {
  for (const parent of ["absent", "", "a/b"]) {
    const orphan = v2({ host: "a", parent });
    assert.ok(!(await host.admitCreate(orphan)).allowed);
    assert.ok((await host.admitUpdate(orphan, orphan)).allowed);
  }
});

test("a protected gadget cannot be deleted", async () => {
  assert.ok((await host.admitDelete(v2({ protected: false }))).allowed);
  const { message } = await host.admitDelete(v2({ protected: true }));
  assert.equal(message, "it is protected; unset spec.protected first");
});
