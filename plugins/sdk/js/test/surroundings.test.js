import assert from "node:assert/strict";
import { test } from "node:test";

import { charts, Gauge, Histogram, log, state } from "../src/index.js";
import { hostOf, KEY, testInCall } from "./support.js";

testInCall("an update runs again after another call got in between", () => {
  const seen = [];
  const sum = state.update("n", (n = 0) => {
    if (seen.push(n) === 1) state.set("n", 10);
    return n + 1;
  });
  assert.deepEqual([sum, seen], [11, [0, 10]]);
  assert.throws(() => state.update("n", async (n) => n), /cannot hold a promise/);
});

testInCall("keys are found and removed by prefix", () => {
  for (const key of ["a/2", "a/1", "b"]) state.set(key, 2n ** 60n);
  assert.deepEqual([...state.scan("a/").keys()], ["a/1", "a/2"]);
  state.removePrefix("a/");
  assert.deepEqual([...state.scan()], [["b", 2n ** 60n]]);
});

testInCall("any value can be a field of a log line", (host) => {
  const cycle = [];
  cycle.push(cycle);
  log.warn("odd", { text: "a", n: 1n, list: [2n], error: new Error("b", { cause: "c" }), cycle });
  assert.deepEqual(host.logs[0].fields, {
    text: "a",
    n: "1",
    list: "[2]",
    error: "b: c",
    cycle: "[an unprintable object]",
  });
});

test("a measurement needs a declared metric and exactly its labels", async () => {
  const sizes = new Histogram({ name: "sizes", help: "Sizes.", labels: ["tier"] });
  const host = hostOf({ metrics: [sizes] });
  await host.call(() => {
    sizes.observe(3, { tier: "web" });
    assert.throws(() => sizes.observe(3), /has the labels \[tier\]/);
    assert.throws(() => new Gauge({ name: "other", help: "Undeclared." }).set(1), /not among/);
  });
  assert.deepEqual(host.measurements, [{ metric: "sizes", labels: { tier: "web" }, value: 3 }]);
});

testInCall("each install makes a revision", () => {
  const chart = { repo: "https://charts.example", name: "web", version: "1.0.0" };
  charts.install(KEY, chart);
  charts.install(KEY, chart);
  assert.equal(charts.status(KEY).revision, 2);
  charts.uninstall(KEY);
  assert.equal(charts.status(KEY), undefined);
});
