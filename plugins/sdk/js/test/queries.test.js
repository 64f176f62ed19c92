// Field indexes, deleting by a selector, managed fields and discovery.

import assert from "node:assert/strict";
import { mock } from "node:test";

import { currentHost } from "../src/host.js";
import { Api, ConflictError, discovery } from "../src/index.js";
import { clone } from "../src/json.js";
import { KEY, testInCall } from "./support.js";

const Thing = { apiVersion: "example.com/v1", kind: "Thing" };
const things = new Api(Thing);
const byUser = { name: "user", extract: ({ users = [] }) => users };

function add(host, key, ...users) {
  const [namespace, name] = key.split("/");
  return host.add({ ...Thing, metadata: { namespace, name, labels: { name } }, users });
}

/** Returns a function that gives the arguments of each later call of one of the host's imports. */
function spyOn(name) {
  const spy = mock.method(currentHost(), name);
  return () => clone(spy.mock.calls.map((call) => call.arguments));
}

testInCall("an index finds any of an object's values and follows a write", (host) => {
  const usedByBo = () =>
    things.listMatching(byUser, "bo", { namespace: "a", pageSize: 1 }).map((it) => it.metadata.name);
  add(host, "a/both", "al", null, "bo");
  add(host, "b/elsewhere", "bo");
  const blank = add(host, "a/blank");
  assert.deepEqual(usedByBo(), ["both"]);
  things.edit(blank, ({ users }) => users.push("bo"));
  assert.deepEqual(usedByBo(), ["blank", "both"]);
});

testInCall("an index tells the host of what does not match", (host) => {
  const { uid, resourceVersion } = add(host, "a/b", "al").metadata;
  const [sent, indexed] = ["send", "indexed"].map(spyOn);
  assert.deepEqual(things.listMatching(byUser, "bo"), []);
  const { name, value } = sent()[0][0].options.index;
  assert.deepEqual([value, indexed()], ["bo", [[name, uid, resourceVersion, ["al"]]]]);
});

testInCall("metadata has values of its own, but two indexes of one name fail the test", (host) => {
  add(host, "a/b", "al");
  assert.equal(things.listMatching(byUser, "al").length, 1);
  assert.deepEqual(things.listMatching(byUser, "al", { metadataOnly: true }), []);
  assert.throws(() => things.listMatching({ name: "user", extract: () => [] }, "al"), /the index user/);
});

testInCall("an index or a value that would be misread is a crash", (host) => {
  add(host, "a/b");
  for (const values of ["al", [1], undefined, null, Promise.resolve([])]) {
    assert.throws(() => things.listMatching({ name: "odd", extract: () => values }, "a"), /a list of strings/);
  }
  assert.throws(() => things.listMatching("user", "al"), /expected an index/);
  assert.throws(() => things.listMatching(byUser, { namespace: "a" }), /a string to look for/);
});

testInCall("deleteAllOf keeps to its selectors and ignores only what is gone", (host) => {
  for (const key of ["a/gone", "a/kept", "a/one", "a/two", "b/one"]) add(host, key);
  host.failNext("delete", Thing, { code: 409, reason: "Conflict", message: "a successor" });
  assert.throws(() => things.deleteAllOf({ namespace: "a" }), ConflictError);
  assert.throws(() => things.deleteAllOf({ namspace: "a" }), /namspace/);
  host.failNext("delete", Thing, { code: 404, reason: "NotFound", message: "gone" });
  things.deleteAllOf({ namespace: "a", labelSelector: "name!=kept", pageSize: 2 });
  const deleted = host.writes.map(({ key }) => `${key.namespace}/${key.name}`);
  assert.deepEqual(deleted, ["a/one", "a/two"]);
});

testInCall("deleteAllOf lists live and deletes by UID", (host) => {
  const { uid } = add(host, "a/b").metadata;
  const sent = spyOn("send");
  things.deleteAllOf({ propagationPolicy: "Orphan" });
  const [list, deletion] = sent().map(([request]) => request.options);
  assert.deepEqual(list, { live: true, metadataOnly: true });
  assert.deepEqual(deletion, { propagationPolicy: "Orphan", preconditions: { uid } });
});

testInCall("managed fields are left out of an edit and an apply", (host) => {
  const managedFields = [{ manager: "them", fieldsV1: { "f:users": {} } }];
  host.add({ ...Thing, metadata: { ...KEY, managedFields } });
  const object = things.get(KEY);
  things.edit(object, () => (object.users = ["al"]));
  things.apply(object);
  const sent = host.writes.map(({ body }) => body.metadata.managedFields);
  assert.deepEqual([object.metadata.managedFields, sent], [managedFields, [undefined, undefined]]);
});

testInCall("discovery reads the document at each path", (host) => {
  assert.throws(discovery.serverVersion, /no discovery document at \/version/);
  host.setDiscovery("/version", { gitVersion: "v1.34.3" });
  host.setDiscovery("/apis", { groups: [{ name: "apps" }] });
  host.setDiscovery("/api/v1", { resources: [{ name: "pods" }] });
  host.setDiscovery("/apis/a.io/v1", undefined);
  const groups = discovery.serverGroups().map(({ name }) => name);
  assert.deepEqual([discovery.serverVersion().gitVersion, groups], ["v1.34.3", ["", "apps"]]);
  assert.deepEqual(["v1", "a.io/v1"].map(discovery.serverResources), [[{ name: "pods" }], undefined]);
});
