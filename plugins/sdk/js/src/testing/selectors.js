// Label and field selectors.

import { ApiError } from "../errors.js";
import { own } from "../json.js";

const TERM = /^(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([^,\s]*)|\s(in|notin)\s*\((.*)\))?$/;

/**
 * Whether a list with these options includes the object.
 * @param {import("../types.js").KubeObject} object
 * @param {import("../types.js").ListOptions} options
 */
export function selects(object, { labelSelector = "", fieldSelector = "", ownerUid }) {
  /** @type {{uid: string}[]} */
  const owners = object.metadata.ownerReferences ?? [];
  return (
    matches(labelSelector, (name) => own(object.metadata.labels, name)) &&
    matches(fieldSelector, (path) => String(path.split(".").reduce(own, object) ?? "")) &&
    (ownerUid === undefined || owners.some(({ uid }) => uid === ownerUid))
  );
}

/**
 * @param {string} selector
 * @param {(name: string) => string | undefined} lookup
 */
function matches(selector, lookup) {
  return [...selector.matchAll(/(?:[^,(]|\([^)]*\))+/g)].every(([term]) => {
    const parsed = TERM.exec(term.trim());
    if (!parsed) throw new ApiError({ code: 400, reason: "BadRequest", message: `\`${term}\` is not a selector` });
    const [, negation, name, comparison, value, membership, values] = parsed;
    const actual = lookup(name);
    if (comparison) return (actual === value) !== (comparison === "!=");
    if (membership) return values.split(",").some((each) => each.trim() === actual) === (membership === "in");
    return (actual === undefined) === Boolean(negation);
  });
}
