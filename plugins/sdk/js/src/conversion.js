// Conversion between the versions of a kind, each to and from one hub.

/** @import { Conversion, KubeObject, Manifest } from "./types.js" */

import { PluginError } from "./errors.js";
import { clone } from "./json.js";
import { checkedKind, groupOf, versionOf } from "./names.js";
import { expectNothing } from "./returned.js";

/** @param {Conversion} conversion */
export function conversionDocument({ hub, spokes, ...rest }) {
  const { kind } = checkedKind(hub);
  const isWhole = (/** @type {Conversion["spokes"][number]} */ { version, toHub, fromHub }) =>
    typeof version === "string" && typeof toHub === "function" && typeof fromHub === "function";
  if (!Array.isArray(spokes) || !spokes.every(isWhole)) {
    throw new TypeError(`the conversion of ${kind} needs a list of \`spokes\`, each { version, toHub, fromHub }`);
  }
  const versions = [versionOf(hub), ...spokes.map(({ version }) => version)];
  if (new Set(versions).size < versions.length || versions.some((version) => version.includes("/"))) {
    throw new TypeError(`each spoke of ${kind} needs a version of its own, such as \`v1\`, with no group`);
  }
  return { ...rest, group: groupOf(hub), kind, versions };
}

/**
 * @param {Manifest} manifest
 * @param {KubeObject} object
 */
export function conversionOf({ conversions }, { apiVersion, kind }) {
  return conversions?.find(({ hub }) => hub.kind === kind && groupOf(hub) === groupOf({ apiVersion }));
}

/**
 * @param {Manifest} manifest
 * @param {KubeObject} object
 */
export function requiredConversion(manifest, object) {
  const conversion = conversionOf(manifest, object);
  if (!conversion) throw new PluginError(`the manifest has no conversion of ${object.kind} in ${object.apiVersion}`);
  return conversion;
}

/**
 * Edits the object.
 * @param {Conversion} conversion
 * @param {KubeObject} object
 * @param {string} apiVersion
 */
export async function convert(conversion, object, apiVersion) {
  const [source, target] = [object.apiVersion, apiVersion].map((each) => spokeOf(conversion, each));
  if (source === target) return;
  if (source) await step(object, () => source.toHub(object), conversion.hub.apiVersion);
  if (target) await step(object, () => target.fromHub(object), apiVersion);
}

/**
 * Undefined for the hub.
 * @param {Conversion} conversion
 * @param {string} apiVersion
 */
function spokeOf({ hub, spokes }, apiVersion) {
  const spoke = spokes.find(({ version }) => apiVersion === `${groupOf(hub)}/${version}`);
  if (spoke || apiVersion === hub.apiVersion) return spoke;
  throw new PluginError(`the conversion of ${hub.kind} has no spoke for ${apiVersion}`);
}

/**
 * @param {KubeObject} object
 * @param {() => unknown} edit
 * @param {string} apiVersion
 */
async function step(object, edit, apiVersion) {
  const { kind, metadata = {} } = object;
  // The managed fields are often most of an object, and not worth copying.
  object.metadata = clone({ ...metadata, managedFields: undefined });
  await expectNothing(edit(), `the conversion to ${apiVersion}`, "edit the object");
  const edited = object.metadata ?? metadata;
  const hasAny = (/** @type {object | undefined} */ map) => Object.values(map ?? {}).some((it) => it !== undefined);
  for (const key of ["labels", "annotations"]) {
    if (hasAny(edited[key])) metadata[key] = edited[key];
    else if (hasAny(metadata[key])) delete metadata[key];
  }
  Object.assign(object, { apiVersion, kind, metadata });
}
