import assert from "node:assert/strict";
import { test } from "node:test";

import { conditions, objects } from "../src/index.js";
import { pod } from "./support.js";

const named = (name) => pod({ name, uid: `uid-${name}` });

test("an owner must exist, and be in its child's namespace if it has one", () => {
  assert.throws(() => objects.addOwner(named("child"), pod()), /create it first/);
  for (const namespace of ["other", undefined]) {
    assert.throws(() => objects.addOwner(pod({ namespace }), named("owner")), /Pod ns\/owner can own only/);
  }
});

test("a second controller is refused and a second owner is not", () => {
  const [child, first, second] = ["child", "first", "second"].map(named);
  objects.setController(child, first);
  assert.throws(() => objects.setController(child, second), /controlled by Pod first/);
  objects.addOwner(child, second);
  objects.addOwner(child, first);
  assert.equal(child.metadata.ownerReferences.length, 2);
  assert.ok(objects.isControlledBy(child, first) && !objects.isControlledBy(child, second));
});

test("a reference to a predecessor is refreshed", () => {
  const [child, successor] = [named("child"), pod({ name: "owner", uid: "new" })];
  objects.setController(child, named("owner"));
  assert.ok(!objects.isControlledBy(child, successor));
  objects.setController(child, successor);
  assert.ok(objects.isControlledBy(child, successor) && child.metadata.ownerReferences.length === 1);
});

test("the transition time moves only with the status", (t) => {
  t.mock.timers.enable({ apis: ["Date"] });
  const object = pod({ generation: 7 });
  const secondAfter = (status, reason) => {
    t.mock.timers.tick(1000);
    conditions.set(object, { type: "Ready", status, reason });
    return conditions.find(object, "Ready").lastTransitionTime.replace("1970-01-01T00:00:", "");
  };
  const seconds = [secondAfter(false, "Starting"), secondAfter(false, "Waiting"), secondAfter(true, "Running")];
  assert.deepEqual(seconds, ["01Z", "01Z", "03Z"]);
  assert.equal(object.status.conditions[0].observedGeneration, 7);
  assert.throws(() => secondAfter("False", "Failed"), /true, false or "Unknown"/);
  conditions.remove(object, "Ready");
  assert.deepEqual(object.status.conditions, []);
});

test("a long message is cut between characters", () => {
  const object = pod();
  conditions.set(object, { type: "Ready", status: "Unknown", reason: "Failed", message: "€".repeat(20_000) });
  assert.equal(object.status.conditions[0].message, "€".repeat(10_922));
});
