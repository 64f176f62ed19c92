// What each `spec.action` of a Trial does.

/** @import { Key, KubeObject, Outcome } from "kubegraft" */

import * as kg from "kubegraft";

import * as queries from "./queries.js";
import * as store from "./store.js";

export const Trial = { apiVersion: "conformance.kubegraft.io/v1", kind: "Trial", plural: "trials" };
export const reports = new kg.Counter({ name: "reports", help: "Reports that Trials asked for.", labels: ["trial"] });

const trials = new kg.Api(Trial);
const configMaps = new kg.Api(kg.kinds.ConfigMap);
let calls = 0;

/** @typedef {{key: Key, trial: KubeObject, text: string, greeting: string}} Task */

/**
 * Each returns its result, or how to requeue.
 * @type {Record<string, (task: Task) => KubeObject>}
 */
const actions = {
  echo: ({ trial, text, greeting }) => ({
    text,
    number: BigInt(trial.spec.number ?? 0) + 2n,
    greeting,
    namespace: kg.namespace(),
    started: kg.state.get("started"),
  }),
  read: ({ key }) => read(key, false),
  "read-live": ({ key }) => read(key, true),
  write,
  store({ key, trial, text }) {
    store.run({ ...key, name: `sample-${trial.spec.number}` }, JSON.parse(text));
    return { stored: true };
  },
  drop({ key, text }) {
    configMaps.createOrEdit({ ...key, name: text }, (object) => (object.data = {}));
    return { keys: kg.state.keys("kubegraft") };
  },
  walk: ({ key }) => walk(key, false),
  "walk-live": ({ key }) => walk(key, true),
  match: ({ key, text }) => queries.matching(key, text),
  sweep({ key: { namespace } }) {
    configMaps.deleteAllOf({ namespace, labelSelector: "trial=sweep", pageSize: 2, gracePeriodSeconds: 7 });
    return { swept: true };
  },
  discover: queries.discover,
  managers: ({ key }) => queries.managers(key),
  errors,
  retry({ key }) {
    const attempts = attempt(key);
    if (attempts < 3) throw new kg.PluginError(`attempt ${attempts} failed`);
    return { attempts };
  },
  terminal({ text }) {
    throw new kg.TerminalError(text);
  },
  requeue({ key }) {
    const attempts = attempt(key);
    if (attempts >= 3) return { attempts };
    return { outcome: attempts === 1 ? { requeue: true } : { requeueAfterMs: 50 } };
  },
  state: useState,
  report({ key, trial, text }) {
    kg.log.info("reporting", { text });
    kg.events.warning(trial, "Reported", text);
    reports.add(2, { trial: key.name });
    return { reported: true };
  },
  crash: ({ text }) => explode(text),
  instance: () => ({ calls: ++calls }),
};

/**
 * @param {Key} key
 * @param {string} greeting
 * @returns {Outcome}
 */
export function reconcile(key, greeting) {
  const trial = trials.find(key);
  if (!trial) return;
  const { action, text = "" } = trial.spec;
  if (!Object.hasOwn(actions, action)) throw new kg.TerminalError(`there is no action "${action}"`);
  const { outcome, ...result } = actions[action]({ key, trial, text, greeting });
  if (!outcome) trials.patch(key, { status: { result } }, { subresource: "status" });
  return outcome;
}

/** @param {Key} key */
function attempt({ name }) {
  return kg.state.update(`attempts/${name}`, (attempts = 0) => attempts + 1);
}

/**
 * @param {string} message
 * @returns {never}
 */
function explode(message) {
  throw new Error(message);
}

/**
 * @param {Key} key
 * @param {boolean} live
 */
function read({ namespace, name }, live) {
  const { value } = configMaps.get({ namespace, name }, { live }).data;
  const listed = configMaps.list({ namespace, labelSelector: `trial=${name}`, pageSize: 2, live });
  const absent = configMaps.find({ namespace, name: `${name}-absent` }, { live }) === undefined;
  return { value, names: listed.map(({ metadata }) => metadata.name), absent };
}

/**
 * @param {Key} key
 * @param {boolean} live
 */
function walk({ namespace }, live) {
  let bytes = 0;
  for (const listed of configMaps.iterate({ namespace, live })) {
    for (const { data } of [listed, configMaps.get(listed.metadata)]) bytes += data?.value.length ?? 0;
  }
  return { bytes };
}

/** @param {Task} task */
function write({ key, trial, text }) {
  const owned = { metadata: { ...key }, data: { create: text } };
  kg.objects.setController(owned, trial);
  const created = configMaps.create(owned);
  created.data.update = "yes";
  configMaps.update(created);
  configMaps.patch(key, { data: { merge: "yes" } });
  configMaps.patch(key, [{ op: "add", path: "/data/json", value: "yes" }], { type: "json" });
  configMaps.patch(key, { data: { strategic: "yes" } }, { type: "strategic" });
  const desired = { metadata: key, data: { apply: "yes", merge: "forced" } };
  const { data } = configMaps.apply(desired, { force: true, fieldManager: "applier" });
  configMaps.delete({ ...key, name: `${key.name}-doomed` });
  trials.update({ ...trial, status: { ...trial.status, phase: "Written" } }, { subresource: "status" });
  return { data };
}

/** @param {Task} task */
function errors({ key }) {
  const absent = { ...key, name: `${key.name}-absent` };
  return {
    notFound: refusal(kg.NotFoundError, () => configMaps.patch(absent, { data: { a: "b" } })),
    alreadyExists: refusal(kg.AlreadyExistsError, () => configMaps.create({ metadata: key })),
    conflict: refusal(kg.ConflictError, () => configMaps.patch(key, { metadata: { resourceVersion: "1" } })),
    forbidden: refusal(kg.ForbiddenError, () => new kg.Api(kg.kinds.Secret).delete(key)),
  };
}

/**
 * @param {typeof kg.ApiError} expected
 * @param {() => unknown} call
 */
function refusal(expected, call) {
  try {
    call();
  } catch (error) {
    if (error instanceof expected) return { code: error.code, reason: error.reason };
    throw error;
  }
  throw new kg.PluginError(`a call succeeded instead of throwing ${expected.name}`);
}

/** @param {Task} task */
function useState({ key, text }) {
  const prefix = `${key.name}/`;
  for (const name of "bac") kg.state.set(prefix + name, text);
  kg.state.remove(`${prefix}c`);
  const [keys, value] = [kg.state.keys(prefix), kg.state.get(`${prefix}a`)];
  kg.state.removePrefix(prefix);
  return { keys, value, left: kg.state.keys(prefix).length };
}
