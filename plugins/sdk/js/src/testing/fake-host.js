/** @import { Host, Level, Request, Severity, StateEntry } from "../internal.js" */
/** @import * as T from "../types.js" */
/** @import { Attempt, Calls, RequestOptions } from "./admission.js" */

import { conversionDocument, conversionOf, requiredConversion } from "../conversion.js";
import { callAdmit, callConvert, callDescribe, callReconcile, callRoute } from "../dispatch.js";
import { ApiError, explain, ForbiddenError, PluginError } from "../errors.js";
import { usingHost } from "../host.js";
import { clone, decode as decodeJson, isSame, stringify } from "../json.js";
import { allRules, manifestDocument } from "../manifest.js";
import { diff } from "../merge-patch.js";
import { checkedKey, checkedKind, keyOf } from "../names.js";
import { Chain } from "./admission.js";
import { decode, encode, Fake, objectsIn } from "./fake.js";

/**
 * Holds objects and state in memory, and refuses what the plugin's manifest does not allow. A failure or a crash of
 * the plugin reaches the test as the error that it threw.
 */
export class FakeHost {
  /**
   * Each create, update, patch and delete that succeeded.
   * @type {Request[]}
   */
  writes = [];
  /** @type {{regarding: T.Key, severity: Severity, reason: string, note: string}[]} */
  events = [];
  /** @type {{level: Level, message: string, fields: Record<string, string>}[]} */
  logs = [];
  /** @type {{metric: string, labels: Record<string, string>, value: number}[]} */
  measurements = [];

  #plugin;
  #config;
  #host;
  /** @type {T.Manifest} */
  #manifest = { controllers: [] };
  #fake = new Fake();
  /** @type {{verb: Request["verb"], kind: T.Kind, error: ApiError}[]} */
  #failures = [];
  /** @type {Map<string, object | undefined>} */
  #discovery = new Map();
  /** @type {Map<string, string>} */
  #indexed = new Map();

  /**
   * @param {T.Plugin} plugin The plugin's main module.
   * @param {{config?: object, objects?: T.KubeObject[], namespace?: string, overrides?: Partial<Host>}} [options]
   *   `overrides` stands in for what the fake lacks, such as `generateRsa`.
   */
  constructor(plugin, { config = {}, objects = [], namespace = "default", overrides } = {}) {
    this.#plugin = plugin;
    this.#config = config;
    this.#host = { ...this.#imports(namespace), ...overrides };
    for (const object of objects) this.add(object);
  }

  /**
   * Stores an object as it is given, over any of its name, and returns it with a UID and a version.
   * @param {T.KubeObject} object
   * @param {T.Cluster} [cluster]
   * @returns {T.KubeObject}
   */
  add(object, cluster) {
    checkedKind(/** @type {T.Kind} */ (object));
    return objectsIn(this.#fake.send({ seed: { cluster: this.#fake.cluster(cluster), object: { json: object } } }));
  }

  /**
   * A copy of a stored object.
   * @param {T.Kind} kind
   * @param {T.Key} key
   * @param {T.Cluster} [cluster]
   * @returns {T.KubeObject | undefined}
   */
  get(kind, key, cluster) {
    return this.#fake.read("get", kind, checkedKey(key), { cluster });
  }

  /**
   * Answers the next such request with an error.
   * @param {Request["verb"]} verb
   * @param {T.Kind} kind
   * @param {import("../errors.js").Status} status
   */
  failNext(verb, kind, status) {
    this.#failures.push({ verb, kind, error: ApiError.of(status) });
  }

  /**
   * Gives `discovery` the document at a path. Asking for any other fails the test.
   * @param {string} path Such as `/version` or `/apis/apps/v1`.
   * @param {object | undefined} document Undefined means that it is not served.
   */
  setDiscovery(path, document) {
    this.#discovery.set(path, document);
  }

  /**
   * Runs one reconcile, by default of the first controller.
   * @param {T.Key} key
   * @param {string} [controller]
   */
  reconcile(key, controller) {
    return this.call((manifest) => callReconcile(manifest, controller ?? manifest.controllers?.[0]?.name ?? "", key));
  }

  /**
   * Runs a router.
   * @param {string} router
   * @param {T.WatchEvent} event
   */
  route(router, event) {
    return this.call((manifest) => callRoute(manifest, router, event));
  }

  /** Runs the manifest's `start`. */
  start() {
    return this.call((manifest) => manifest.start?.());
  }

  /**
   * Runs the defaulters that match and then the validators, as the API server would, but stores nothing. Every match
   * condition counts as true.
   * @param {T.KubeObject} object
   * @param {RequestOptions} [options]
   */
  admitCreate(object, options) {
    return this.#admit({ ...options, operation: "CREATE", object });
  }

  /**
   * As `admitCreate`, for an update.
   * @param {T.KubeObject} oldObject
   * @param {T.KubeObject} object
   * @param {RequestOptions} [options]
   */
  admitUpdate(oldObject, object, options) {
    return this.#admit({ ...options, operation: "UPDATE", object, oldObject });
  }

  /**
   * As `admitCreate`, for a delete.
   * @param {T.KubeObject} object
   * @param {RequestOptions} [options]
   */
  admitDelete(object, options) {
    return this.#admit({ ...options, operation: "DELETE", object, oldObject: object });
  }

  /**
   * A copy of the object in another version.
   * @param {T.KubeObject} object
   * @param {string} apiVersion Such as `example.com/v2`.
   */
  convert(object, apiVersion) {
    return this.#asWebhook(() => this.#converted(object, apiVersion));
  }

  /**
   * Rejects unless the object comes back the same from each other version of its kind.
   * @param {T.KubeObject} object
   */
  assertRoundTrip(object) {
    return this.#asWebhook(async (manifest) => {
      const given = clone(object);
      const { group, versions } = conversionDocument(requiredConversion(manifest, given));
      for (const version of versions) {
        const back = await this.#converted(await this.#converted(given, `${group}/${version}`), given.apiVersion);
        if (isSame(given, back)) continue;
        throw new Error(`a round trip through ${version} changes ${stringify(diff(given, back))}`);
      }
    });
  }

  /**
   * Runs any code that uses the SDK.
   * @template R
   * @param {(manifest: T.Manifest) => R | Promise<R>} call
   */
  call(call) {
    return usingHost(this.#host, () => {
      this.#manifest = callDescribe(this.#plugin, clone(this.#config));
      this.#fake.send({ setManifest: manifestDocument(this.#manifest) });
      for (const { kind } of allRules(this.#manifest)) {
        if (kind.plural) this.#fake.send({ setPlural: { kind, plural: kind.plural } });
      }
      return call(this.#manifest);
    });
  }

  /**
   * @template R
   * @param {(manifest: T.Manifest) => Promise<R>} call
   */
  #asWebhook(call) {
    return this.call((manifest) => {
      this.#fake.isInWebhook = true;
      return call(manifest).finally(() => (this.#fake.isInWebhook = false));
    });
  }

  /**
   * @param {T.KubeObject} object
   * @param {string} apiVersion
   */
  async #converted(object, apiVersion) {
    return clone(await callConvert(this.#manifest, clone(object), apiVersion));
  }

  /** @param {Attempt} attempt */
  #admit(attempt) {
    return this.#asWebhook(async (manifest) => {
      /** @type {Calls} */
      const calls = {
        admit: ({ name, failurePolicy }, request) =>
          callAdmit(manifest, name, request).catch((error) => {
            if (failurePolicy !== "Ignore" || !(error instanceof PluginError)) throw error;
            this.#host.log("error", explain(error), { webhook: name });
            return { allowed: true };
          }),
        // Without a conversion only `apiVersion` changes, as for a CRD that has none.
        convert: async (object, apiVersion) =>
          conversionOf(manifest, object) ? this.#converted(object, apiVersion) : clone({ ...object, apiVersion }),
      };
      return new Chain(this.#fake, calls, attempt).run(manifest.webhooks ?? []);
    });
  }

  /** @param {Request} request */
  #send(request) {
    if (typeof request.cluster === "object" && !this.#manifest.capabilities?.connect) {
      const message = "the manifest needs `capabilities: { connect: true }`";
      throw new ForbiddenError({ code: 403, reason: "Forbidden", message });
    }
    const spelt = this.#fake.spell(request);
    const index = this.#failures.findIndex(
      ({ verb, kind }) =>
        verb === request.verb && kind.apiVersion === request.kind.apiVersion && kind.kind === request.kind.kind,
    );
    if (index >= 0) {
      this.#fake.send({ review: spelt });
      throw this.#failures.splice(index, 1)[0].error;
    }
    // The test may have mocked the clock.
    if (request.verb === "delete") this.#fake.send({ setTime: Math.floor(Date.now() / 1000) });
    const reply = objectsIn(this.#fake.call(spelt));
    if (["create", "update", "patch", "delete"].includes(request.verb)) this.writes.push(clone(request));
    return reply;
  }

  /**
   * @param {string} namespace
   * @returns {Host}
   */
  #imports(namespace) {
    const fake = this.#fake;
    /** @param {StateEntry[]} entries */
    const encoded = (entries) => entries.map(([key, value]) => [key, encode(value)]);
    /** @type {(request: string, cluster: T.Cluster, key: T.Key, chart?: T.Chart) => any} */
    const release = (request, cluster, key, chart) => {
      const { bytes } = fake.call({
        [request]: { cluster: fake.cluster(cluster), release: key, chart: { json: chart } },
      });
      return bytes && decodeJson(decode(bytes));
    };

    return {
      send: (request) => this.#send(request),
      namespace: () => namespace,
      pluginName: () => "plugin",
      log: (level, message, fields) => this.logs.push({ level, message, fields }),
      event: (object, severity, reason, note) => {
        const type = severity === "normal" ? "Normal" : "Warning";
        fake.call({ event: { regarding: { json: object }, severity: type, reason, note } });
        this.events.push({ regarding: keyOf(object), severity, reason, note });
      },
      measure: (metric, labels, value) => {
        if (!this.#manifest.metrics?.some((declared) => declared.toJSON().name === metric)) {
          throw new Error(`the metric ${metric} is not among the manifest's \`metrics\``);
        }
        this.measurements.push({ metric, labels, value });
      },
      stateGet(key) {
        const { bytes } = fake.call({ getState: { key } });
        return bytes && decode(bytes);
      },
      stateKeys: (prefix) => fake.call({ listState: { prefix } }).keys,
      stateScan: (prefix) =>
        fake.call({ scanState: { prefix } }).entries.map((/** @type {any} */ [key, value]) => [key, decode(value)]),
      stateCommit: (expected, changes) =>
        fake.call({ commitState: { expected: encoded(expected), changes: encoded(changes) } }).committed,
      stateDeletePrefix: (prefix) => fake.call({ clearState: { prefix } }),
      releaseStatus: (cluster, key) => release("releaseStatus", cluster, key),
      releaseInstall: (cluster, key, chart) => release("install", cluster, key, chart),
      releaseUninstall: (cluster, key) => release("uninstall", cluster, key),
      generateRsa: () => {
        throw new Error("the fake makes no keys; give it `overrides: { generateRsa }` to return yours");
      },
      discovery: (path) => {
        if (!this.#discovery.has(path)) {
          throw new Error(`the fake has no discovery document at ${path}; give it one with \`setDiscovery\``);
        }
        const document = this.#discovery.get(path);
        return document ? clone(document) : undefined;
      },
      // The fake leaves nothing out of a list, so it points out what would make the real host leave out a match.
      indexed: (index, uid, resourceVersion, values) => {
        const [version, now] = [[index, uid, resourceVersion], [...new Set(values)].sort()].map(stringify);
        const earlier = this.#indexed.get(version) ?? now;
        if (earlier !== now) {
          const advice = "each name needs one function of the object";
          throw new Error(`the index ${index} gave an unchanged object ${earlier} and then ${now}; ${advice}`);
        }
        this.#indexed.set(version, now);
      },
    };
  }
}
