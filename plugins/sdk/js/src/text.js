import { explain, isError } from "./errors.js";
import { stringify } from "./json.js";

/**
 * A value as a log shows it. It never throws, since logging must not be what fails a call.
 * @param {unknown} value
 */
export function fieldText(value) {
  try {
    if (isError(value)) return explain(value);
    return typeof value === "object" ? stringify(value) : String(value);
  } catch {
    return `[an unprintable ${typeof value}]`;
  }
}
