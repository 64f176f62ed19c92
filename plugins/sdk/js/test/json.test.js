import assert from "node:assert/strict";
import { test } from "node:test";

import { parse, stringify } from "../src/json.js";
import { diff } from "../src/merge-patch.js";

test("only an integer that a Number cannot hold becomes a BigInt", () => {
  const text =
    '[9007199254740991,9007199254740993,{"n":-9223372036854775808},1234567890123456.5,1e21,0.12345678901234566]';
  const values = [
    9007199254740991,
    9007199254740993n,
    { n: -(2n ** 63n) },
    1234567890123456.5,
    1e21,
    0.12345678901234566,
  ];
  assert.deepEqual(parse(text), values);
  assert.equal(parse("9007199254740993"), 9007199254740993n);
});

test("text that looks like a long integer or the encoder's mark stays text", () => {
  const value = {
    '"[9007199254740993': ['\\",9007199254740993', "bigint7", "bigint-bigint7", "9007199254740993", 2n ** 60n],
  };
  assert.deepEqual(parse(stringify(value)), value);
});

test("a cycle is still an error", () => {
  const value = { n: 1n };
  value.self = value;
  assert.throws(() => stringify(value), /circular/);
});

test("a diff treats the names of Object's own members as any other key", () => {
  const to = parse('{"__proto__":"a","n":9007199254740993}');
  assert.equal(stringify(diff({ constructor: "b" }, to)), '{"constructor":null,"__proto__":"a","n":9007199254740993}');
  assert.equal(diff(to, parse(stringify(to))), undefined);
});
