/** @import { PatchType, Request } from "./internal.js" */
/** @import * as T from "./types.js" */

import { NotFoundError, PluginError } from "./errors.js";
import { currentHost } from "./host.js";
import { clone } from "./json.js";
import { diff, replacesCollection } from "./merge-patch.js";
import { checkedKey, checkedKind, keyOf, spellKey } from "./names.js";

/**
 * The objects of one kind in one cluster. It holds no connection, so it can be a module's constant.
 * Its methods are synchronous: the host suspends the plugin while a request is under way.
 * @template {T.KubeObject} [O=T.KubeObject]
 */
export class Api {
  #kind;
  #cluster;

  /**
   * @param {T.Kind} kind
   * @param {{cluster?: T.Cluster}} [options]
   */
  constructor(kind, { cluster } = {}) {
    this.#kind = checkedKind(kind);
    this.#cluster = cluster;
  }

  /**
   * How the cluster serves the kind, if it does.
   * @returns {{plural: string, namespaced: boolean, verbs: string[], subresources: string[]} | undefined}
   */
  discover() {
    return this.#send("discover", { name: "" }, {});
  }

  /**
   * The object, if it exists.
   * @param {T.Key} key
   * @param {T.GetOptions} [options]
   * @returns {O | undefined}
   */
  find(key, options = {}) {
    return this.#send("get", key, options);
  }

  /**
   * The object, or else a `NotFoundError`.
   * @param {T.Key} key
   * @param {T.GetOptions} [options]
   * @returns {O}
   */
  get(key, options) {
    const object = this.find(key, options);
    if (object) return object;
    const message = `${this.#kind.kind} "${spellKey(key)}" not found`;
    throw new NotFoundError({ code: 404, reason: "NotFound", message });
  }

  /**
   * The matching objects, with one page in memory at a time.
   * @param {T.ListOptions} [options]
   * @returns {Generator<O, void>}
   */
  *iterate({ namespace, pageSize, ...options } = {}) {
    /** @type {string | undefined} */
    let next;
    do {
      const page = this.#send("list", { namespace, name: "" }, { ...options, limit: pageSize, continue: next });
      yield* page.items;
      next = page.next;
    } while (next !== undefined);
  }

  /**
   * All that `iterate` yields.
   * @param {T.ListOptions} [options]
   */
  list(options) {
    return [...this.iterate(options)];
  }

  /**
   * Creates an object, and returns it as stored.
   * @param {Partial<O>} object
   * @param {T.StoreOptions} [options]
   */
  create(object, options = {}) {
    return this.#store("create", object, options);
  }

  /**
   * Replaces an object, and returns it as stored. A stale `resourceVersion` is a conflict.
   * @param {O} object
   * @param {T.StoreOptions} [options]
   */
  update(object, options = {}) {
    return this.#store("update", object, options);
  }

  /**
   * Patches an object, and returns it as stored.
   * @param {T.Key} key
   * @param {object} patch
   * @param {T.PatchOptions} [options]
   * @returns {O}
   */
  patch(key, patch, { type = "merge", ...options } = {}) {
    return this.#send("patch", key, options, patch, type);
  }

  /**
   * Applies an object on the server. Needs `create` and `patch`. A field that another manager owns is a conflict,
   * unless forced.
   * @param {Partial<O>} object
   * @param {T.ApplyOptions} [options]
   * @returns {O}
   */
  apply(object, options = {}) {
    return this.#send("patch", keyOf(object), options, { ...this.#kind, ...object }, "apply");
  }

  /**
   * Deletes by key, or this very object and no successor. Says whether it was still there.
   * @param {T.Key | O} target
   * @param {T.DeleteOptions} [options]
   */
  delete(target, options = {}) {
    const { uid, ...key } = /** @type {T.KubeObject} */ (target).metadata ?? target;
    try {
      this.#send("delete", key, uid ? { ...options, preconditions: { uid, ...options.preconditions } } : options);
      return true;
    } catch (error) {
      if (error instanceof NotFoundError) return false;
      throw error;
    }
  }

  /**
   * Sends what `change` does to the object as a merge patch, and refreshes the object from the reply. Says whether
   * there was anything to send. Other writers' changes stand; a change to a list is a conflict if the object has
   * changed since it was read.
   * @param {O} object
   * @param {(object: O) => void} change
   */
  edit(object, change) {
    const before = clone(object);
    refusePromise(change(object));
    const patch = diff(before, clone(object));
    return this.#sendEdit(object, before, patch, { lock: replacesCollection(patch, before) });
  }

  /**
   * As `edit`, for the status. Needs `patch` on that subresource. It is a conflict if the object has changed since
   * it was read.
   * @param {O} object
   * @param {(status: NonNullable<O["status"]>) => void} change
   */
  editStatus(object, change) {
    /** @type {T.KubeObject} */
    const fields = object;
    fields.status ??= {};
    const before = clone({ metadata: fields.metadata, status: fields.status });
    refusePromise(change(fields.status));
    const patch = diff({ status: before.status }, { status: clone(object.status) });
    // A custom resource's status endpoint ignores a UID, so only the version keeps this from a successor.
    return this.#sendEdit(object, before, patch, { lock: true, subresource: "status" });
  }

  /**
   * Edits the object, or if there is none, creates what `change` makes of one with only a name.
   * @param {T.Key} key
   * @param {(object: O) => void} change
   */
  createOrEdit(key, change) {
    const stored = this.find(key);
    if (stored) {
      this.edit(stored, change);
      return stored;
    }
    const object = /** @type {any} */ ({ ...this.#kind, metadata: checkedKey(key) });
    refusePromise(change(object));
    return this.create(object);
  }

  /**
   * Adds a finalizer unless the object has it. Call it before the work that the finalizer undoes.
   * @param {O} object
   * @param {string} name
   */
  ensureFinalizer(object, name) {
    if (object.metadata.finalizers?.includes(name)) return;
    this.edit(object, ({ metadata }) => (metadata.finalizers ??= []).push(name));
  }

  /**
   * Removes a finalizer if the object has it. An object that is already gone is a success.
   * @param {O} object
   * @param {string} name
   */
  releaseFinalizer(object, name) {
    /** @type {string[]} */
    const finalizers = object.metadata.finalizers ?? [];
    if (!finalizers.includes(name)) return;
    try {
      this.edit(object, ({ metadata }) => (metadata.finalizers = finalizers.filter((other) => other !== name)));
    } catch (error) {
      if (!(error instanceof NotFoundError)) throw error;
    }
  }

  /**
   * @param {O} object
   * @param {T.KubeObject} before
   * @param {T.KubeObject | undefined} patch
   * @param {{lock: boolean, subresource?: string}} options
   */
  #sendEdit(object, before, patch, { lock, ...options }) {
    if (!patch) return false;
    const key = keyOf(before);
    if (spellKey(keyOf(object)) !== spellKey(key)) {
      throw new PluginError(`the edit renamed ${spellKey(key)}; leave its name and namespace as they are`);
    }
    const { uid, resourceVersion } = before.metadata;
    const metadata = { ...patch.metadata, uid, ...(lock && { resourceVersion }) };
    const stored = this.patch(key, { ...patch, metadata }, options);
    for (const field of Object.keys(object)) delete object[field];
    Object.assign(object, stored);
    return true;
  }

  /**
   * @param {"create" | "update"} verb
   * @param {T.KubeObject} object
   * @param {T.StoreOptions} options
   * @returns {O}
   */
  #store(verb, object, options) {
    const parent = options.parent && checkedKind(options.parent);
    return this.#send(verb, keyOf(object), { ...options, parent }, { ...this.#kind, ...object });
  }

  /**
   * @param {Request["verb"]} verb
   * @param {T.Key} key
   * @param {object} options
   * @param {unknown} [body]
   * @param {PatchType} [patchType]
   */
  #send(verb, key, options, body, patchType) {
    const request = { verb, cluster: this.#cluster, kind: this.#kind, key: checkedKey(key), options, body, patchType };
    return currentHost().send(request);
  }
}

/**
 * Changes made after an `await` would be lost without a word.
 * @param {unknown} result
 */
function refusePromise(result) {
  if (result instanceof Promise) throw new TypeError("an edit must not be async; await what it needs beforehand");
}
