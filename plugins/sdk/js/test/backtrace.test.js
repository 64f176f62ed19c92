import assert from "node:assert/strict";
import { test } from "node:test";

import { backtraceOf } from "../src/component/backtrace.js";

const origins = {
  files: ["src/plugin.js", "sdk/src/dispatch.js"],
  lines: [
    [
      [2, 0, 9],
      [20, 0, 10],
    ],
    [[0, 1, 0]],
  ],
};

test("a stack names the project's lines and its causes, without the SDK's way in", () => {
  const error = new TypeError("outer", { cause: { code: 7 } });
  error.stack = [
    "explode@plugin.bundle.js:1:21",
    "async*reconcile/<@plugin.bundle.js:1:20",
    "callReconcile@plugin.bundle.js:2:1",
    "export_reconciler@/tmp/initializer.js:9:9",
  ].join("\n");
  assert.deepEqual(backtraceOf(error, origins).split("\n"), [
    "TypeError: outer",
    "    at explode (src/plugin.js:11)",
    "    at reconcile.<anonymous> (src/plugin.js:10)",
    'caused by {"code":7}',
  ]);
});
