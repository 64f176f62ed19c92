import * as log from "../log.js";
import { fieldText } from "../text.js";

/**
 * Sends the console to the host's log, each method at its level. The component has no stderr, on which the engine
 * would follow each backtrace with a misleading report of its own.
 */
export function redirectConsole() {
  const methods = {
    debug: log.debug,
    trace: log.debug,
    log: log.info,
    info: log.info,
    warn: log.warn,
    error: log.error,
  };
  for (const [name, write] of Object.entries(methods)) {
    const value = (/** @type {unknown[]} */ ...parts) => write(parts.map(fieldText).join(" "));
    Object.defineProperty(console, name, { value, writable: true, configurable: true });
  }
}
