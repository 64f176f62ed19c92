// Turns a host's calls into calls of the functions that a manifest names.

/** @import { Key, KubeObject, Manifest, Outcome, Plugin, WatchEvent } from "./types.js" */

import { convert, requiredConversion } from "./conversion.js";
import { PluginError } from "./errors.js";
import { allWatches } from "./manifest.js";
import { checkedKey } from "./names.js";
import { admit } from "./webhooks.js";

/**
 * @param {Plugin} plugin
 * @param {unknown} config
 */
export function callDescribe(plugin, config) {
  const manifest = plugin.describe(config);
  const lists = [manifest?.controllers, manifest?.webhooks, manifest?.conversions].filter((list) => list !== undefined);
  if (lists.length === 0 || !lists.every(Array.isArray)) {
    throw new TypeError(
      "`describe` must return a manifest with a list of `controllers`, `webhooks` or `conversions`, and must not be async",
    );
  }
  return manifest;
}

/**
 * @param {Manifest} manifest
 * @param {string} name
 * @param {Key} key
 * @returns {Promise<Outcome>}
 */
export async function callReconcile(manifest, name, key) {
  const controller = manifest.controllers?.find((each) => each.name === name);
  if (!controller) throw new PluginError(`the manifest has no controller \`${name}\``);
  /** @type {any} */
  const outcome = await controller.reconcile(checkedKey(key));
  if (outcome === undefined || outcome?.requeue === true || Number.isFinite(outcome?.requeueAfterMs)) return outcome;
  throw new TypeError(`the reconcile of \`${name}\` must return nothing, { requeue: true } or { requeueAfterMs }`);
}

/**
 * @param {Manifest} manifest
 * @param {string} name
 * @param {WatchEvent} event
 */
export async function callRoute(manifest, name, event) {
  for (const { map } of allWatches(manifest)) {
    if (map?.type === "router" && map.name === name) return [...(await map.route(event))].map(checkedKey);
  }
  throw new PluginError(`the manifest has no router \`${name}\``);
}

/**
 * @param {Manifest} manifest
 * @param {string} name
 * @param {KubeObject} request
 */
export function callAdmit(manifest, name, request) {
  const webhook = manifest.webhooks?.find((each) => each.name === name);
  if (!webhook) throw new PluginError(`the manifest has no webhook \`${name}\``);
  return admit(webhook, request);
}

/**
 * Edits the object, and returns it.
 * @param {Manifest} manifest
 * @param {KubeObject} object
 * @param {string} apiVersion
 */
export async function callConvert(manifest, object, apiVersion) {
  await convert(requiredConversion(manifest, object), object, apiVersion);
  return object;
}
