import assert from "node:assert/strict";
import { test } from "node:test";

import { Api, events, InvalidError, kinds } from "../src/index.js";
import { hostOf, KEY, pod, testInCall } from "./support.js";

const pods = new Api(kinds.Pod);

test("what no rule allows is forbidden", async () => {
  const host = hostOf({ rules: [{ kind: kinds.Pod, verbs: ["patch"], namespace: "ns" }] }, { objects: [pod()] });
  const refuses = (message, call) => assert.rejects(host.call(call), { name: "ForbiddenError", message });
  await host.call(() => pods.patch(KEY, {}));
  await refuses(/patch on Pod$/, () => pods.patch({ ...KEY, namespace: "other" }, {}));
  await refuses(/patch on Pod\/status/, () => pods.patch(KEY, {}, { subresource: "status" }));
  await refuses(/create on Pod/, () => pods.apply(pod()));
  await refuses(/patch on Pod$/, () => new Api(kinds.Pod, { cluster: "edge" }).patch(KEY, {}));
  await refuses(/connect: true/, () => new Api(kinds.Pod, { cluster: { kubeconfig: "" } }).get(KEY));
  await refuses(/create on Event/, () => events.normal(pod(), "Seen", ""));
});

testInCall("lists honour selectors", (host) => {
  for (const [name, tier] of [["a", "web"], ["b", "db"], ["c"]])
    host.add(pod({ name, labels: { tier } }, { spec: { nodeName: name } }));
  const names = (options) => pods.list(options).reduce((all, { metadata }) => all + metadata.name, "");
  const selected = { "tier=web": "a", "tier!=web": "bc", "tier in (web, db),tier notin (db)": "a", "!tier": "c" };
  for (const [labelSelector, expected] of Object.entries(selected)) assert.equal(names({ labelSelector }), expected);
  assert.equal(names({ fieldSelector: "spec.nodeName=b" }), "b");
  assert.equal(names({ ownerUid: "none" }) + names({ namespace: "n" }), "");
});

testInCall("the status and the rest are written apart, and a dry run not at all", (host) => {
  host.add(pod({}, { spec: { nodeName: "a" } }));
  const both = { spec: { nodeName: "moved" }, status: { phase: "Running" } };
  pods.patch(KEY, both, { dryRun: true });
  const first = pods.patch(KEY, both, { subresource: "status" });
  assert.deepEqual([first.spec.nodeName, first.metadata.generation], ["a", 1]);
  const second = pods.patch(KEY, { ...both, status: null });
  assert.deepEqual([second.status.phase, second.metadata.generation], ["Running", 2]);
  assert.deepEqual(pods.patch(KEY, both), second);
});

testInCall("a JSON patch is all or nothing", (host) => {
  host.add(pod({}, { spec: { args: ["x"] } }));
  const changes = [
    { op: "add", path: "/spec/args/-", value: "y" },
    { op: "replace", path: "/spec/args/0", value: 1 },
  ];
  const failing = [...changes, { op: "test", path: "/kind", value: "Node" }];
  assert.throws(() => pods.patch(KEY, failing, { type: "json" }), InvalidError);
  assert.deepEqual(pods.patch(KEY, changes, { type: "json" }).spec.args, [1, "y"]);
});
