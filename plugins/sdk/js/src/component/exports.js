// The exports of wit/controller.wit. A refusal is thrown as a plain value; anything else traps.

/** @import { Key, Manifest, Plugin, WatchEvent } from "../types.js" */

import * as witRuntime from "kubegraft:controller/runtime@1.1.0";

import { callAdmit, callConvert, callDescribe, callReconcile, callRoute } from "../dispatch.js";
import { explain, PluginError, TerminalError } from "../errors.js";
import { usingHost } from "../host.js";
import { decode, encode } from "../json.js";
import { manifestDocument } from "../manifest.js";
import { backtraceOf, headline } from "./backtrace.js";
import { redirectConsole } from "./console.js";
import { openHost } from "./imports.js";

const NO_CONFIG = { type: "object", properties: {}, additionalProperties: false };

/**
 * Runs once, while building.
 * @param {Plugin} plugin
 * @param {object} info What package.json and crds/ say.
 * @param {() => string} origins As JSON, which only a crash pays to parse.
 */
export function exportsOf(plugin, info, origins) {
  if (typeof plugin.describe !== "function") {
    throw new TypeError("the main module must export a function `describe` that returns the manifest");
  }
  const infoJson = encode({ ...info, configSchema: plugin.configSchema ?? NO_CONFIG });
  redirectConsole();

  /**
   * @template T
   * @param {(manifest: Manifest) => T | Promise<T>} call
   * @param {(error: PluginError) => unknown} refusal
   * @param {{config: Uint8Array, namespace: string}} [described]
   */
  async function enter(call, refusal, described) {
    const host = openHost(described?.namespace);
    try {
      return await usingHost(host, () => call(callDescribe(plugin, decode(described?.config ?? witRuntime.config()))));
    } catch (error) {
      if (error instanceof PluginError) throw refusal(error);
      host.log("error", `uncaught ${headline(error)}`, { backtrace: backtraceOf(error, JSON.parse(origins())) });
      throw trap();
    } finally {
      host.close();
    }
  }

  return {
    reconciler: {
      info: () => infoJson,
      /** @type {(config: Uint8Array, namespace: string) => Promise<Uint8Array>} */
      describe: (config, namespace) =>
        enter((manifest) => encode(manifestDocument(manifest)), explain, { config, namespace }),
      /** @type {(controller: string, key: Key) => Promise<object>} */
      reconcile: (controller, key) =>
        enter((manifest) => callReconcile(manifest, controller, key), witFailure).then(witOutcome),
    },
    lifecycle: {
      start: () => enter(async (manifest) => void (await manifest.start?.()), witFailure),
    },
    router: {
      /** @type {(watch: string, cause: WatchEvent["cause"], old?: Uint8Array, now?: Uint8Array) => Promise<Key[]>} */
      route: (watch, cause, old, now) =>
        enter((manifest) => callRoute(manifest, watch, { cause, old: decode(old), new: decode(now) }), witFailure),
    },
    webhooks: {
      /** @type {(webhook: string, request: Uint8Array) => Promise<Uint8Array>} */
      admit: (webhook, request) =>
        enter(async (manifest) => encode(await callAdmit(manifest, webhook, decode(request))), explain),
      /** @type {(objects: Uint8Array[], apiVersion: string) => Promise<Uint8Array[]>} */
      convert: (objects, apiVersion) =>
        enter(async (manifest) => {
          // One at a time, so that a long list is never held decoded.
          const converted = [];
          for (const object of objects) converted.push(encode(await callConvert(manifest, decode(object), apiVersion)));
          return converted;
        }, explain),
    },
  };
}

/** @param {PluginError} error */
function witFailure(error) {
  return { tag: error instanceof TerminalError ? "terminal" : "retry", val: explain(error) };
}

/** @param {import("../types.js").Outcome} outcome */
function witOutcome(outcome) {
  if (!outcome) return { tag: "done" };
  if (!("requeueAfterMs" in outcome) || !Number.isFinite(outcome.requeueAfterMs)) return { tag: "requeue" };
  const delay = Math.min(Math.max(0, Math.ceil(outcome.requeueAfterMs)), Number.MAX_SAFE_INTEGER);
  return { tag: "requeue-after-ms", val: BigInt(delay) };
}

/** The host then counts a crash, and never reuses this instance. */
function trap() {
  return new Error("the plugin crashed");
}
