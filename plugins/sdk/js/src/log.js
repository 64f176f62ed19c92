// Structured logs. The host adds the plugin, controller, key and reconcile id.

import { currentHost } from "./host.js";
import { fieldText } from "./text.js";

/** Logs detail that is hidden by default. */
export const debug = loggerAt("debug");
/** Logs something that happened. */
export const info = loggerAt("info");
/** Logs something that may need attention. */
export const warn = loggerAt("warn");
/** Logs a failure. One that is thrown is logged anyway. */
export const error = loggerAt("error");

/**
 * @param {import("./internal.js").Level} level
 * @returns {(message: string, fields?: Record<string, unknown>) => void}
 */
function loggerAt(level) {
  return (message, fields = {}) => {
    const texts = Object.entries(fields).map(([name, value]) => [name, fieldText(value)]);
    currentHost().log(level, fieldText(message), Object.fromEntries(texts));
  };
}
