import assert from "node:assert/strict";
import { test } from "node:test";

import { stringify } from "../src/json.js";
import { manifestDocument } from "../src/manifest.js";
import { hostOf } from "./support.js";

const hub = { apiVersion: "a.io/v2", kind: "Goose" };
const METADATA = { name: "a", resourceVersion: "7", managedFields: [{ fieldsV1: { "f:a": {} } }], novel: 2n ** 62n };

const goose = (version, spec = {}, metadata = METADATA) => ({ ...hub, apiVersion: `a.io/${version}`, metadata, spec });
const manifestOf = (...spokes) => ({ conversions: [{ hub, spokes }] });
const hostDoing = (toHub, fromHub = toHub) => hostOf(manifestOf({ version: "v1", toHub, fromHub }));

function spoke(version, field) {
  const renaming = (from, to) => (object) => {
    const { [from]: value, ...rest } = object.spec;
    object.spec = { ...rest, [to]: value };
  };
  return { version, toHub: renaming(field, "two"), fromHub: renaming("two", field) };
}

test("spoke to spoke goes through the hub", async () => {
  const manifest = manifestOf(spoke("v1", "one"), spoke("v3", "three"));
  const versions = ["v2", "v1", "v3"];
  assert.deepEqual(manifestDocument(manifest).conversions, [{ group: "a.io", kind: "Goose", versions }]);
  const host = hostOf(manifest);
  assert.deepEqual(await host.convert(goose("v1", { one: 0, b: "" }), "a.io/v3"), goose("v3", { three: 0, b: "" }));
  await host.assertRoundTrip(goose("v3", { three: 1 }));
});

test("the type and the metadata are carried over", async () => {
  const given = goose("v1", {}, { ...METADATA, labels: { a: "b" } });
  for (const edit of [
    (object) => Object.keys(object).forEach((key) => delete object[key]),
    ({ metadata }) => void Object.assign(metadata, { name: "b", resourceVersion: null, annotations: {} }),
  ]) {
    const { apiVersion, kind, metadata } = await hostDoing(edit).convert(given, hub.apiVersion);
    assert.deepEqual([{ apiVersion, kind }, stringify(metadata)], [hub, stringify(given.metadata)]);
  }
});

test("labels and annotations may change", async () => {
  const host = hostDoing(({ metadata }) => void Object.assign(metadata, { annotations: metadata.labels, labels: {} }));
  const { metadata } = await host.convert(goose("v1", {}, { ...METADATA, labels: { a: "b" } }), hub.apiVersion);
  assert.deepEqual(metadata, { ...METADATA, annotations: { a: "b" } });
});

test("a round trip names what it loses", async () => {
  const host = hostDoing(({ spec }) => void delete spec.two);
  await assert.rejects(host.assertRoundTrip(goose("v2", { two: 1 })), /through v1 changes {"spec":{"two":null}}/);
});

test("what cannot be converted is refused", async () => {
  const host = hostDoing((object) => ({ ...object }));
  await assert.rejects(host.convert(goose("v2"), "a.io/v9"), { name: "PluginError", message: /no spoke for a.io.v9/ });
  await assert.rejects(host.convert({ ...goose("v2"), kind: "Duck" }, "a.io/v1"), /no conversion of Duck/);
  await assert.rejects(host.convert(goose("v1"), "a.io/v2"), { name: "TypeError", message: /edit the object/ });
  assert.throws(() => manifestDocument(manifestOf(spoke("v2", "two"))), /a version of its own/);
  assert.throws(() => manifestDocument(manifestOf({ version: "v1" })), /toHub, fromHub/);
});

test("a webhook gets objects in its own version", async () => {
  const add = ({ spec }, { oldObject }) => void (spec.two += oldObject.spec.two);
  const host = hostOf({ ...manifestOf(spoke("v1", "one")), webhooks: [{ name: "a", kind: hub, default: add }] });
  const { object } = await host.admitUpdate(goose("v1", { one: 1 }), goose("v1", { one: 2 }));
  assert.deepEqual(object, goose("v1", { one: 3 }));
});
