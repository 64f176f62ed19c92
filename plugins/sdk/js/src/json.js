// JSON whose integers keep all their digits: one that a Number cannot hold is a BigInt.

const MAY_HOLD_LONG_INTEGER = /(?:^|[:,[])\s*-?\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+([.eE][\d.eE+-]*)?/g;

const encoder = new TextEncoder();
const decoder = new TextDecoder();

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const rounded = JSON.parse(text);
  if (!MAY_HOLD_LONG_INTEGER.test(text)) return rounded;
  const quoted = text.replace(STRING_OR_NUMBER, (token, fraction) =>
    token[0] === '"' || fraction || Number.isSafeInteger(Number(token)) ? token : `"${token}"`,
  );
  return restoreDigits(rounded, JSON.parse(quoted));
}

/**
 * Only a long integer is a number in the first tree and a string in the second.
 * @param {any} rounded
 * @param {any} quoted
 * @returns {any}
 */
function restoreDigits(rounded, quoted) {
  if (typeof rounded === "number" && typeof quoted === "string") return BigInt(quoted);
  if (typeof rounded === "object" && rounded !== null) {
    for (const key of Object.keys(rounded)) rounded[key] = restoreDigits(rounded[key], quoted[key]);
  }
  return rounded;
}

/** @param {unknown} value */
export function stringify(value = null) {
  try {
    return JSON.stringify(value);
  } catch {
    // A BigInt; or a cycle, which throws again below.
    const rest = JSON.stringify(value, (_, each) => (typeof each === "bigint" ? null : each));
    let mark = "bigint";
    while (rest.includes(mark)) mark += `-${mark}`;
    const marked = JSON.stringify(value, (_, each) => (typeof each === "bigint" ? `${mark}${each}` : each));
    return marked.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
  }
}

/** @param {unknown} value */
export function encode(value) {
  return encoder.encode(stringify(value));
}

/**
 * @param {Uint8Array | undefined} bytes
 * @returns {any}
 */
export function decode(bytes) {
  return bytes && parse(decoder.decode(bytes));
}

/**
 * A deep copy, as the host would see the value.
 * @template T
 * @param {T} value
 * @returns {T}
 */
export function clone(value) {
  return value === undefined ? value : parse(stringify(value));
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export function isRecord(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * A ConfigMap may well have a key named `constructor`.
 * @param {unknown} record
 * @param {string} key
 */
export function own(record, key) {
  return isRecord(record) && Object.hasOwn(record, key) ? record[key] : undefined;
}

/**
 * @param {any} left
 * @param {any} right
 * @returns {boolean}
 */
export function isSame(left, right) {
  if (typeof left !== "object" || typeof right !== "object" || !left || !right) return left === right;
  const keys = Object.keys(left);
  return (
    Array.isArray(left) === Array.isArray(right) &&
    keys.length === Object.keys(right).length &&
    keys.every((key) => Object.hasOwn(right, key) && isSame(left[key], right[key]))
  );
}
