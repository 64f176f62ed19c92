// The clusters and state of a test, which `kubegraft test-host` holds. Nothing says when a test is done with a
// `FakeHost`, so all share one such process, which ends with this one. `node --test` has a process for each file.

/** @import { Request } from "../internal.js" */
/** @import { Cluster, Key, Kind } from "../types.js" */

import { Buffer } from "node:buffer";
import { env } from "node:process";
import { MessageChannel, receiveMessageOnPort, Worker } from "node:worker_threads";

import { ApiError } from "../errors.js";
import { stringify } from "../json.js";
import { parseStored } from "../stored.js";

const PROTOCOL = 1;
/** The code of an error that fails the test. */
const TEST_FAILURE = 501;
/** No test runner can time out a thread that is blocked. */
const TIMEOUT_MS = 60_000;

/** @type {((line: string) => string) | undefined} */
let exchange;
let fakes = 0;

/** Starts the process, and returns a function that sends it a line and waits for its response. */
function start() {
  const { port1, port2: port } = new MessageChannel();
  const answered = new Int32Array(new SharedArrayBuffer(4));
  const workerData = { program: env.KUBEGRAFT || "kubegraft", port, answered };
  new Worker(new URL("./relay.js", import.meta.url), { workerData, transferList: [port], execArgv: [] }).unref();
  /** @type {string | undefined} */
  let failure;
  return (/** @type {string} */ line) => {
    if (failure) throw new Error(failure);
    port1.postMessage(line);
    let received;
    while (!(received = receiveMessageOnPort(port1)) && Atomics.wait(answered, 0, 0, TIMEOUT_MS) !== "timed-out") {
      Atomics.store(answered, 0, 0);
    }
    failure = received ? received.message.failure : "`kubegraft test-host` has not responded for a minute";
    if (failure) throw new Error(failure);
    return received?.message.line;
  };
}

export class Fake {
  #id = fakes++;
  isInWebhook = false;

  constructor() {
    this.send({ open: { sdk: "js", plugin: "plugin" } });
  }

  /** @param {object} command */
  send(command) {
    exchange ??= start();
    const response = JSON.parse(exchange(stringify({ protocol: PROTOCOL, fake: this.#id, command })));
    if (!response.error) return response;
    const { code, reason, message } = response.error;
    throw code === TEST_FAILURE ? new Error(message) : ApiError.of({ code, reason, message });
  }

  /** @param {object} request */
  call(request) {
    return this.send({ [this.isInWebhook ? "callAsWebhook" : "call"]: request });
  }

  /**
   * Makes a request of the test's own, which no rule binds.
   * @param {"get" | "list"} verb
   * @param {Kind} kind
   * @param {Key} key
   * @param {{cluster?: Cluster, options?: object}} [where]
   */
  read(verb, kind, key, { cluster, options = {} } = {}) {
    return objectsIn(this.send({ callAsTest: this.spell({ verb, cluster, kind, key, options }) }));
  }

  /** @param {Cluster} cluster */
  cluster(cluster) {
    if (typeof cluster !== "object") return cluster === undefined ? "home" : { named: cluster };
    const { kubeconfig, ...options } = cluster;
    return this.call({ connect: { kubeconfig: { text: kubeconfig }, options: { json: options } } }).cluster;
  }

  /**
   * Each verb reads the arguments that it has.
   * @param {Request} request
   */
  spell({ verb, cluster, kind, key, options, body, patchType }) {
    const about = { cluster: this.cluster(cluster), kind, key, namespace: key.namespace, options: { json: options } };
    return { [verb]: { ...about, how: patchType, [verb === "patch" ? "patch" : "object"]: { json: body } } };
  }
}

/** @param {Uint8Array | undefined} bytes */
export function encode(bytes) {
  return bytes && { base64: Buffer.from(bytes).toString("base64") };
}

/** @param {{base64: string}} blob */
export function decode({ base64 }) {
  return new Uint8Array(Buffer.from(base64, "base64"));
}

/**
 * What `Host.send` returns for a response.
 * @param {any} response
 */
export function objectsIn({ bytes, page }) {
  const parse = (/** @type {{base64: string}} */ { base64 }) => parseStored(Buffer.from(base64, "base64").toString());
  return page ? { items: page.items.map(parse), next: page.next ?? undefined } : bytes && parse(bytes);
}
