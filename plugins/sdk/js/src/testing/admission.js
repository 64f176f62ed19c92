// The API server's part in admission: which webhooks a request meets, in what order and in which version.

/** @import { AdmissionResult } from "../internal.js" */
/** @import * as T from "../types.js" */
/** @import { Fake } from "./fake.js" */

import { clone } from "../json.js";
import { Namespace } from "../kinds.js";
import { checkedKind, groupOf, keyOf, versionOf } from "../names.js";
import { operationsOf } from "../webhooks.js";

const LABELLED = { apiVersion: "testing.kubegraft.io/v1", kind: "Labelled" };

/**
 * @typedef {object} RequestOptions
 * @property {T.UserInfo} [userInfo]
 * @property {boolean} [dryRun]
 * @property {string} [subresource]
 * @property {T.Kind} [parent] The kind that has the subresource, when the body is of another, as a Scale is.
 */

/**
 * For a delete, both objects are the old one.
 * @typedef {RequestOptions & {operation: T.Operation, object: T.KubeObject, oldObject?: T.KubeObject}} Attempt
 */

/**
 * What the webhooks made of a request.
 * @typedef {object} Verdict
 * @property {boolean} allowed
 * @property {T.KubeObject} object As the defaulters left it, in the version that it was given in.
 * @property {string} message What the first webhook to deny it gave to `deny`.
 * @property {T.FieldError[]} causes That webhook's field errors.
 * @property {string[]} warnings
 */

/**
 * @typedef {object} Calls
 * @property {(webhook: T.Webhook, request: T.KubeObject) => Promise<AdmissionResult>} admit
 * @property {(object: T.KubeObject, apiVersion: string) => Promise<T.KubeObject>} convert Returns a copy.
 */

/** One request on its way through the webhooks. */
export class Chain {
  #fake;
  #calls;
  #attempt;
  #kind;
  /** @type {Verdict} */
  #verdict;

  /**
   * @param {Fake} fake
   * @param {Calls} calls
   * @param {Attempt} attempt
   */
  constructor(fake, calls, attempt) {
    this.#fake = fake;
    this.#calls = calls;
    this.#attempt = attempt;
    this.#kind = checkedKind(attempt.parent ?? /** @type {T.Kind} */ (attempt.object));
    this.#verdict = { allowed: true, object: clone(attempt.object), message: "", causes: [], warnings: [] };
  }

  /** @param {T.Webhook[]} webhooks */
  async run(webhooks) {
    const repeatable = [];
    const stale = new Set();
    for (const isRepeat of [false, true]) {
      for (const defaulter of webhooks.filter((webhook) => webhook.default)) {
        if ((isRepeat && !stale.has(defaulter)) || !this.#matches(defaulter)) continue;
        if (await this.#call(defaulter)) for (const earlier of repeatable) stale.add(earlier);
        if (!this.#verdict.allowed) return this.#verdict;
        if (defaulter.reinvocationPolicy === "IfNeeded") repeatable.push(defaulter);
      }
    }
    // The API server calls them all at once, so one's denial stops no other.
    for (const webhook of webhooks) {
      if (!webhook.default && this.#matches(webhook)) await this.#call(webhook);
    }
    return this.#verdict;
  }

  /** @param {T.Webhook} webhook */
  #matches(webhook) {
    const { operation, subresource = "", oldObject } = this.#attempt;
    return (
      operationsOf(webhook).includes(operation) &&
      ["*", groupOf(this.#kind)].includes(groupOf(webhook.kind)) &&
      ["*", this.#kind.kind].includes(webhook.kind.kind) &&
      ["*", subresource].includes(webhook.subresource ?? "") &&
      [this.#verdict.object, oldObject].some(
        (it) => it && this.#selects(webhook.objectSelector, it.metadata?.labels),
      ) &&
      this.#selectsNamespace(webhook.namespaceSelector)
    );
  }

  /** @param {string | undefined} selector */
  #selectsNamespace(selector) {
    const { object } = this.#verdict;
    const isNamespace = this.#kind.apiVersion === Namespace.apiVersion && this.#kind.kind === Namespace.kind;
    const name = keyOf(object)[isNamespace ? "name" : "namespace"];
    if (!selector || name === undefined) return true;
    const namespace = isNamespace ? object : this.#fake.read("get", Namespace, { name });
    return this.#selects(selector, { ...namespace?.metadata.labels, "kubernetes.io/metadata.name": name });
  }

  /**
   * Has the fake list an object with these labels, so that the host's own parser reads the selector.
   * @param {string | undefined} labelSelector
   * @param {object | undefined} labels
   */
  #selects(labelSelector, labels) {
    if (!labelSelector) return true;
    const probe = { ...LABELLED, metadata: { name: "probe", labels } };
    this.#fake.send({ seed: { cluster: "home", object: { json: probe } } });
    return this.#fake.read("list", LABELLED, { name: "" }, { options: { labelSelector } }).items.length > 0;
  }

  /**
   * Returns whether it changed the object.
   * @param {T.Webhook} webhook
   */
  async #call(webhook) {
    const verdict = this.#verdict;
    const result = await this.#calls.admit(webhook, await this.#request(webhook));
    const { allowed, object, message = "", causes = [], warnings = [] } = result;
    verdict.warnings = [...new Set([...verdict.warnings, ...warnings])];
    if (verdict.allowed) Object.assign(verdict, { allowed, message, causes });
    if (object) verdict.object = await this.#calls.convert(object, verdict.object.apiVersion);
    return object !== undefined;
  }

  /** @param {T.Webhook} webhook */
  async #request(webhook) {
    const { operation, oldObject, subresource, userInfo = { username: "test" }, dryRun = false } = this.#attempt;
    const { object } = this.#verdict;
    const body = checkedKind(/** @type {T.Kind} */ (object));
    if (body.kind === this.#kind.kind && versionOf(webhook.kind) !== "*") {
      body.apiVersion = body.apiVersion.replace(/[^/]*$/, versionOf(webhook.kind));
    }
    return {
      uid: "00000000-0000-0000-0000-000000000000",
      kind: { group: groupOf(body), version: versionOf(body), kind: body.kind },
      operation,
      ...keyOf(object),
      subResource: subresource,
      userInfo: clone(userInfo),
      dryRun,
      object: operation === "DELETE" ? null : await this.#calls.convert(object, body.apiVersion),
      oldObject: oldObject ? await this.#calls.convert(oldObject, body.apiVersion) : null,
    };
  }
}
