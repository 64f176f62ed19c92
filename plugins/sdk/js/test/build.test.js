import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execPath } from "node:process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

const script = fileURLToPath(new URL("../build.js", import.meta.url));

test("a wrong project is refused with its fix", (t) => {
  const cwd = mkdtempSync(join(tmpdir(), "kubegraft-"));
  t.after(() => rmSync(cwd, { recursive: true }));
  for (const [text, message] of [
    ["{", /^cannot read package.json: .*\n$/],
    ['{"name": "a"}', /^package.json needs a "name" and a "version"\n$/],
    ['\uFEFF{"name": "a", "version": "1"}', /^there is no src\/plugin.js; create it/],
  ]) {
    writeFileSync(join(cwd, "package.json"), text);
    const { status, stderr } = spawnSync(execPath, [script, "out.wasm"], { cwd, encoding: "utf8" });
    assert.equal(status, 1);
    assert.match(stderr, message);
  }
});
