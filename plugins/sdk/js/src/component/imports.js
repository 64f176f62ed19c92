/** @import { Host } from "../internal.js" */
/** @import { Cluster } from "../types.js" */

import * as witCharts from "kubegraft:controller/charts@1.1.0";
import * as witKeys from "kubegraft:controller/keys@1.1.0";
import * as witKube from "kubegraft:controller/kube@1.1.0";
import * as witManager from "kubegraft:controller/manager@1.1.0";
import * as witRuntime from "kubegraft:controller/runtime@1.1.0";
import * as witState from "kubegraft:controller/state@1.1.0";

import { ApiError } from "../errors.js";
import { decode, encode } from "../json.js";
import { parseStored } from "../stored.js";

const decoder = new TextDecoder();

/**
 * The real host, for one call. `close` drops its handles, which a reused instance would otherwise pile up.
 * @param {string} [namespace] Given to `describe`, which cannot ask for it.
 * @returns {Host & {close(): void}}
 */
export function openHost(namespace) {
  /** @type {Map<string, witKube.Cluster>} */
  const handles = new Map();

  /** @param {Cluster} cluster */
  function open(cluster) {
    const identity = JSON.stringify(cluster ?? null);
    const handle = handles.get(identity) ?? openCluster(cluster);
    handles.set(identity, handle);
    return handle;
  }

  return {
    send: (request) => checked(() => sendRequest(open(request.cluster), request)),
    namespace: () => namespace ?? witRuntime.namespace(),
    pluginName: () => witRuntime.pluginName(),
    log: (level, message, fields) => witRuntime.log(level, message, Object.entries(fields)),
    event: (regarding, severity, reason, note) => witRuntime.event(encode(regarding), severity, reason, note),
    measure: (metric, labels, value) => witRuntime.measure(metric, Object.entries(labels), value),
    stateGet(key) {
      const value = witState.get(key);
      return value && adopted(value);
    },
    stateKeys: (prefix) => [...witState.keys(prefix)],
    stateScan: (prefix) => witState.scan(prefix).map(([key, value]) => [key, adopted(value)]),
    stateCommit: (expected, changes) => checked(() => witState.commit(expected, changes)),
    stateDeletePrefix: witState.deletePrefix,
    releaseStatus: (cluster, key) => decode(checked(() => witCharts.status(open(cluster), key))),
    releaseInstall: (cluster, key, chart) =>
      decode(checked(() => witCharts.install(open(cluster), key, encode(chart)))),
    releaseUninstall: (cluster, key) => checked(() => witCharts.uninstall(open(cluster), key)),
    generateRsa: (bits) => adopted(checked(() => witKeys.generateRsa(bits))),
    discovery: (path) => decode(checked(() => witManager.discovery(path))),
    indexed: witManager.indexed,
    close: () => handles.forEach((handle) => handle[Symbol.dispose]()),
  };
}

/**
 * The bindings run in another realm, whose arrays would fail a library's `instanceof`.
 * @param {Uint8Array} bytes
 */
function adopted(bytes) {
  return new Uint8Array(bytes);
}

/** @param {Cluster} cluster */
function openCluster(cluster) {
  if (cluster === undefined) return witKube.Cluster.home();
  if (typeof cluster === "string") return witKube.Cluster.named(cluster);
  const { kubeconfig, ...options } = cluster;
  return witKube.Cluster.connect(new TextEncoder().encode(kubeconfig), encode(options));
}

/**
 * @param {witKube.Cluster} cluster
 * @param {import("../internal.js").Request} request
 */
function sendRequest(cluster, { verb, kind, key, options, body, patchType }) {
  switch (verb) {
    case "discover":
      return decode(cluster.discover(kind));
    case "get":
    case "delete":
      return received(cluster[verb](kind, key, encode(options)));
    case "list": {
      const { items, next } = cluster.list(kind, key.namespace, encode(options));
      return { items: receivedInTurn(items), next };
    }
    case "create":
    case "update":
      return received(cluster[verb](encode(body), encode(options)));
    case "patch":
      return received(cluster.patch(kind, key, patchType, encode(body), encode(options)));
  }
}

/**
 * Decodes an object, and frees its bytes, which the engine would do only in a full collection.
 * @param {Uint8Array | undefined} bytes
 */
function received(bytes) {
  if (!bytes) return undefined;
  const source = decoder.decode(bytes);
  /** @type {ArrayBuffer} */ (bytes.buffer).transfer(0);
  return parseStored(source);
}

/**
 * An object that is decoded only when its turn comes is garbage by the next minor collection.
 * @param {Uint8Array[]} items
 */
function* receivedInTurn(items) {
  for (const bytes of items) yield received(bytes);
}

/**
 * @template T
 * @param {() => T} call
 */
function checked(call) {
  try {
    return call();
  } catch (error) {
    const status = /** @type {{payload?: any}} */ (error).payload;
    throw status ? ApiError.of({ ...status, details: decode(status.details) }) : error;
  }
}
