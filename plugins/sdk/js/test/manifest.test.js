import assert from "node:assert/strict";
import { test } from "node:test";

import { kinds, log } from "../src/index.js";
import { clone } from "../src/json.js";
import { manifestDocument } from "../src/manifest.js";
import { FakeHost } from "../src/testing/index.js";
import { hostOf, KEY, pod } from "./support.js";

const controller = (settings) => ({ name: "main", primary: { kind: kinds.Deployment }, reconcile() {}, ...settings });

test("a watch brings its rights and its cluster", () => {
  const remote = { kind: { apiVersion: "example.com/v1", kind: "Thing" }, cluster: "edge", namespace: "ns" };
  const rules = [{ kind: kinds.Deployment, verbs: ["patch", "get"] }];
  const document = clone(manifestDocument({ controllers: [controller({ watches: [remote] })], rules }));
  const reads = ["get", "list", "watch"];
  assert.deepEqual(document.rules, [
    { apiGroups: ["apps"], resources: ["deployments"], verbs: [...reads, "patch"] },
    { cluster: "edge", namespace: "ns", apiGroups: ["example.com"], kinds: ["Thing"], verbs: reads },
  ]);
  assert.deepEqual([document.capabilities, document.start], [{ clusters: ["edge"] }, false]);
});

test("a misspelt key reaches the host, which names the nearest valid one", () => {
  const rules = [{ kind: kinds.Pod, verbs: ["get"], namspace: "ns" }];
  const document = clone(manifestDocument({ controllers: [controller({ wokers: 1 })], rules }));
  assert.deepEqual([document.controllers[0].wokers, document.rules[1].namspace], [1, "ns"]);
});

test("a controller without its function is refused when described", () => {
  assert.throws(() => manifestDocument({ controllers: [controller({ reconcile: undefined })] }), /`main` needs/);
});

test("anyKey and managedFields are named only if used", () => {
  const plain = clone(manifestDocument({ controllers: [controller()], managedFields: false }));
  assert.deepEqual([plain.managedFields, plain.controllers[0].anyKey], [undefined, undefined]);

  const keyed = controller({ primary: undefined, watches: [{ kind: kinds.Pod, map: { type: "self" } }] });
  const { controllers, managedFields, rules } = clone(manifestDocument({ controllers: [keyed], managedFields: true }));
  assert.deepEqual([controllers[0].primary, controllers[0].anyKey], [undefined, true]);
  assert.deepEqual([managedFields, rules[0].resources], [true, ["pods"]]);
});

test("a controller that nothing wakes is refused", () => {
  const watches = [{ kind: kinds.Pod }, { kind: kinds.Pod, map: { type: "none" } }];
  const controllers = [controller({ primary: undefined, watches })];
  assert.throws(() => manifestDocument({ controllers }), /`main` would get no keys/);
});

test("calls find their handler by name and get the config", async () => {
  const watches = [{ kind: kinds.Pod, map: { type: "router", name: "pods", route: ({ old }) => [old.metadata] } }];
  const describe = ({ delay }) => ({
    controllers: [
      controller(),
      controller({ name: "later", watches, reconcile: async () => ({ requeueAfterMs: delay }) }),
    ],
    start: () => log.info("started"),
  });
  const host = new FakeHost({ describe }, { config: { delay: 3 } });
  await host.start();
  assert.deepEqual(host.logs, [{ level: "info", message: "started", fields: {} }]);
  assert.equal(await host.reconcile(KEY), undefined);
  assert.deepEqual(await host.reconcile(KEY, "later"), { requeueAfterMs: 3 });
  assert.deepEqual(await host.route("pods", { cause: "deleted", old: pod({ uid: "u" }) }), [KEY]);
  await assert.rejects(host.reconcile(KEY, "absent"), /no controller `absent`/);
});

test("an outcome that would be misread is a crash", async () => {
  for (const outcome of [30, { requeueAfter: 30 }, { requeueAfterMs: NaN }, pod()]) {
    const host = hostOf({ controllers: [controller({ reconcile: () => outcome })] });
    await assert.rejects(host.reconcile(KEY), { name: "TypeError", message: /must return nothing/ });
  }
});
