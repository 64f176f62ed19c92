// Stacks that name the project's files and lines, although the engine runs one bundle.

import { causeChain, isError } from "../errors.js";
import { fieldText } from "../text.js";

export const BUNDLE = "plugin.bundle.js";
const PLACE_IN_BUNDLE = /[^\s@]*plugin\.bundle\.js:(\d+):(\d+)/g;
const MAX_FRAMES = 30;

/**
 * For each line of the bundle, the columns at which it starts to come from another place. All count from 0.
 * @typedef {{files: string[], lines: [column: number, file: number, line: number][][]}} Origins
 */

/**
 * Replaces each place in the bundle with the file and line that it came from.
 * @param {string} text
 * @param {Origins} origins
 */
export function locate(text, { files, lines }) {
  return text.replace(PLACE_IN_BUNDLE, (place, line, column) => {
    const spans = lines[line - 1] ?? [];
    const span = spans.findLast(([start]) => start < Number(column)) ?? spans[0];
    return span ? `${files[span[1]]}:${span[2] + 1}` : place;
  });
}

/** @param {unknown} thrown */
export function headline(thrown) {
  return isError(thrown) ? String(thrown) : fieldText(thrown);
}

/**
 * @param {unknown} thrown
 * @param {Origins} origins
 */
export function backtraceOf(thrown, origins) {
  const sections = causeChain(thrown).map((link) => {
    const frames = (isError(link) && link.stack ? link.stack : "")
      .split("\n")
      .filter((frame) => frame.includes(BUNDLE))
      .map((frame) => locate(frame, origins).replace(/^(.*?)@(.*)/, spellFrame))
      .filter((frame) => !/\(sdk\/src\/(component\/|dispatch|host|errors)/.test(frame));
    return [headline(link), ...frames.slice(0, MAX_FRAMES)].join("\n");
  });
  return sections.join("\ncaused by ");
}

/**
 * From SpiderMonkey's spelling to the one that Node.js has made familiar.
 * @param {string} _
 * @param {string} name
 * @param {string} place
 */
function spellFrame(_, name, place) {
  return `    at ${name.replace(/^.*\*/, "").replace(/[/<]*<$/, ".<anonymous>") || "<anonymous>"} (${place})`;
}
