import assert from "node:assert/strict";
import { test } from "node:test";

import { Api, events, kinds, NotFoundError, state } from "../src/index.js";
import { clone, parse, stringify } from "../src/json.js";
import { manifestDocument } from "../src/manifest.js";
import { FakeHost } from "../src/testing/index.js";
import { admit } from "../src/webhooks.js";
import { hostOf, pod } from "./support.js";

const allow = () => {};
const deny = (_, admission) => admission.deny("no");
const setting = (fields) => (object) => void Object.assign(object, fields);
const onPods = (settings) => ({ name: "a", kind: kinds.Pod, ...settings });
const documentOf = (...webhooks) => clone(manifestDocument({ webhooks, conversions: [] }));
const hostWith = (...webhooks) => hostOf({ webhooks, rules: [{ kind: kinds.Pod, verbs: ["*"] }, events.rule] });

async function answer(edit, object) {
  return clone(await admit(onPods({ default: edit }), { operation: object ? "CREATE" : "DELETE", object }));
}

test("the manifest has webhooks only if there are any", () => {
  assert.ok(!("webhooks" in documentOf() || "conversions" in documentOf()));
  const options = {
    namespaceSelector: "team",
    objectSelector: "!skip",
    matchConditions: [{ name: "real", expression: "!request.dryRun" }],
    failurePolicy: "Ignore",
    timeout: "3s",
    reinvocationPolicy: "IfNeeded",
  };
  const { webhooks } = documentOf(
    { name: "a", kind: kinds.Deployment, default: allow, operations: ["UPDATE"], subresource: "scale", ...options },
    { name: "b", kind: { apiVersion: "a.io/v2", kind: "Goose" }, validate: allow, validateDelete: allow },
  );
  const scale = { apiGroups: ["apps"], apiVersions: ["v1"], resources: ["deployments/scale"], operations: ["UPDATE"] };
  const geese = { apiGroups: ["a.io"], apiVersions: ["v2"], kinds: ["Goose"] };
  assert.deepEqual(webhooks, [
    { name: "a", type: "Mutating", rules: [scale], ...options },
    { name: "b", type: "Validating", rules: [{ ...geese, operations: ["CREATE", "UPDATE", "DELETE"] }] },
  ]);
});

test("a plugin needs no controllers, but an async describe is still refused", async () => {
  const describe = () => ({ webhooks: [onPods({ validate: deny })] });
  assert.equal((await new FakeHost({ describe }).admitCreate(pod())).message, "no");
  await assert.rejects(new FakeHost({ describe: async () => describe() }).start(), /must not be async/);
});

test("a webhook that would skip a check is refused", () => {
  for (const [settings, message] of [
    [{}, /needs either/],
    [{ default: allow, validate: allow }, /needs either/],
    [{ validate: allow, validateDelet: allow }, /cannot have that `validateDelet`/],
    [{ validate: allow, operations: "CREATE" }, /to be a list/],
    [{ validate: allow, operations: ["CREATE", "DELETE"] }, /both DELETE and/],
    [{ validate: allow, validateDelete: allow, operations: ["CREATE"] }, /both DELETE and/],
    [{ validateDelete: allow, operations: ["CREATE", "DELETE"] }, /both `validate` and/],
  ]) {
    assert.throws(() => documentOf(onPods(settings)), message);
  }
});

test("a defaulter changes only what it sets", async () => {
  const kept = '"big":9223372036854775807,"zero":0,"empty":{},"null":null,"list":[null,{"a":null}],"__proto__":1';
  const result = await answer(setting({ off: false }), parse(`{${kept}}`));
  assert.equal(stringify(result), `{"allowed":true,"object":{${kept},"off":false}}`);
});

test("a defaulter that changes nothing returns no object", async () => {
  for (const spec of [
    { a: 1, b: [2] },
    { b: [2n], a: 1 },
    { a: 1, b: [2], c: null, d: undefined },
  ]) {
    assert.deepEqual(await answer(setting({ spec }), { spec: { a: 1, b: [2] } }), { allowed: true });
  }
});

test("a defaulter is skipped on delete, and returns no object with a denial", async () => {
  assert.deepEqual(await answer(deny, null), { allowed: true });
  const result = await answer((object, admission) => admission.deny((object.note = "no")), pod());
  assert.deepEqual(result, { allowed: false, message: "no" });
});

test("a validator sees the defaulted object and reports every field", async () => {
  async function validate({ a }, admission) {
    const { operation, namespace, name, userInfo, dryRun, oldObject } = await admission;
    admission.warn(`${operation} of ${namespace}/${name} by ${userInfo.username}, ${dryRun}`);
    admission.invalid("a", `${oldObject.a} to ${a}`);
    admission.required("b", "give it");
  }
  const host = hostWith(onPods({ name: "v", validate }), onPods({ default: setting({ a: 2 }) }));
  const given = pod();
  assert.deepEqual(await host.admitUpdate(pod({}, { a: 1 }), given, { userInfo: { username: "ann" }, dryRun: true }), {
    allowed: false,
    object: pod({}, { a: 2 }),
    message: "",
    causes: [
      { field: "a", message: "1 to 2", reason: "FieldValueInvalid" },
      { field: "b", message: "give it", reason: "FieldValueRequired" },
    ],
    warnings: ["UPDATE of ns/a by ann, true"],
  });
  assert.deepEqual(given, pod());
});

test("a delete is validated only when asked", async () => {
  assert.ok((await hostWith(onPods({ validate: deny })).admitDelete(pod())).allowed);
  const host = hostWith(onPods({ validateDelete: ({ why }, admission) => admission.deny(why) }));
  assert.ok((await host.admitCreate(pod())).allowed);
  assert.equal((await host.admitDelete(pod({}, { why: "in use" }))).message, "in use");
});

test("a webhook is called only for what it matches", async () => {
  const [web, other, global] = [{ labels: { tier: "web" } }, { namespace: "other" }, { namespace: undefined }];
  for (const [isCalled, settings, object = pod(), options] of [
    [false, { kind: kinds.Deployment }],
    [true, { kind: { apiVersion: "*/*", kind: "*" } }],
    [false, { operations: ["UPDATE"] }],
    [false, {}, pod(), { subresource: "status" }],
    [false, { subresource: "status" }],
    [true, { kind: kinds.Deployment, subresource: "scale" }, pod(), { subresource: "scale", parent: kinds.Deployment }],
    [true, { objectSelector: "tier in (web)" }, pod(web)],
    [false, { objectSelector: "tier in (db)" }, pod(web)],
    [true, { namespaceSelector: "team" }],
    [false, { namespaceSelector: "team" }, pod(other)],
    [true, { namespaceSelector: "kubernetes.io/metadata.name=other" }, pod(other)],
    [true, { namespaceSelector: "team" }, pod(global)],
    [false, { kind: kinds.Namespace, namespaceSelector: "team" }, pod(global, { kind: "Namespace" })],
  ]) {
    const host = hostWith(onPods({ validate: deny, ...settings }));
    host.add({ apiVersion: "v1", kind: "Namespace", metadata: { name: "ns", labels: { team: "a" } } });
    assert.equal((await host.admitCreate(object, options)).allowed, !isCalled, stringify(settings));
  }
});

test("removing a label does not escape the object selector", async () => {
  const host = hostWith(onPods({ validate: deny, objectSelector: "a" }));
  assert.ok(!(await host.admitUpdate(pod({ labels: { a: "b" } }), pod())).allowed);
});

test("a defaulter is called again if it asks", async () => {
  const appending = (name) => onPods({ name, default: (object) => void (object.calls += name) });
  for (const [reinvocationPolicy, calls] of Object.entries({ Never: "ab", IfNeeded: "aba" })) {
    const host = hostWith({ ...appending("a"), reinvocationPolicy }, appending("b"));
    assert.equal((await host.admitCreate(pod({}, { calls: "" }))).object.calls, calls);
  }
});

test("an error is no denial, and follows the failure policy", async () => {
  const validate = ({ metadata }) => new Api(kinds.Pod).get(metadata);
  await assert.rejects(hostWith(onPods({ validate })).admitCreate(pod()), NotFoundError);
  const host = hostWith(onPods({ validate, failurePolicy: "Ignore" }));
  assert.ok((await host.admitCreate(pod())).allowed);
  assert.match(host.logs[0].message, /not found/);
});

test("a returned value, or a field error without a message, is a crash", async () => {
  for (const settings of [
    { validate: () => false },
    { validate: async () => "no" },
    { default: (object) => ({ ...object }) },
    { validate: (_, admission) => admission.invalid("is wrong") },
  ]) {
    await assert.rejects(hostWith(onPods({ ...settings, failurePolicy: "Ignore" })).admitCreate(pod()), TypeError);
  }
});

test("a webhook can only read", async () => {
  const effects = [
    () => new Api(kinds.Pod).create(pod()),
    () => state.get("a"),
    () => events.normal(pod(), "Seen", ""),
  ];
  for (const validate of effects) {
    const host = hostWith(onPods({ validate }));
    await assert.rejects(host.admitCreate(pod()), { name: "ForbiddenError", message: /a webhook can/ });
    await host.call(validate);
  }
});
