/** @import { PatchType, Request } from "./internal.js" */
/** @import * as T from "./types.js" */

import * as dropped from "./dropped.js";
import { NotFoundError, PluginError } from "./errors.js";
import { lookUp } from "./field-index.js";
import { currentHost } from "./host.js";
import { clone, isSame, parse, stringify } from "./json.js";
import { diff, replacesCollection } from "./merge-patch.js";
import { checkedKey, checkedKind, keyOf, spellKey } from "./names.js";
import { original, parseStored, refresh } from "./stored.js";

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
   * As `iterate`, for the objects that have a value in an index. If a watch covers the list, the host leaves out those
   * that an earlier one found not to have it, and that have not changed since.
   * @param {T.FieldIndex<O>} index
   * @param {string} value
   * @param {T.ListOptions} [options]
   * @returns {Generator<O, void>}
   */
  *iterateMatching(index, value, options = {}) {
    const view = { kind: this.#kind, cluster: this.#cluster, metadataOnly: options.metadataOnly };
    const { option, matches } = lookUp(index, value, view);
    const narrowed = { ...options, index: option };
    for (const object of this.iterate(narrowed)) if (matches(object)) yield object;
  }

  /**
   * All that `iterateMatching` yields.
   * @param {T.FieldIndex<O>} index
   * @param {string} value
   * @param {T.ListOptions} [options]
   */
  listMatching(index, value, options) {
    return [...this.iterateMatching(index, value, options)];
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
    // The API server refuses an apply that has them.
    const metadata = { ...object.metadata, managedFields: undefined };
    return this.#send("patch", keyOf(object), options, { ...this.#kind, ...object, metadata }, "apply");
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
   * Deletes each object that a live list finds, as `delete` does, and stops at the first error. Needs `list` and
   * `delete`. Without a namespace, it deletes in all.
   * @param {T.DeleteAllOfOptions} options
   */
  deleteAllOf({ propagationPolicy, gracePeriodSeconds, dryRun, ...which }) {
    // A misspelt selector thus reaches the list, which the host refuses before anything is deleted.
    for (const object of this.iterate({ ...which, live: true, metadataOnly: true })) {
      this.delete(object, { propagationPolicy, gracePeriodSeconds, dryRun });
    }
  }

  /**
   * Calls `change`, sends what has changed in the object as a merge patch, and refreshes the object from the reply.
   * That is all since it was read, or for an object that no `Api` returned, since this call began. Says whether there
   * was anything to send.
   *
   * Other writers' changes stand; a change to a list is a conflict if the object has changed since it was read. If
   * the kind has a status subresource, changes to the status stay in the object and wait for `editStatus`.
   * @param {O} object
   * @param {(object: O) => void} change
   */
  edit(object, change) {
    return this.#edit(object, () => change(object), { isStatus: false });
  }

  /**
   * As `edit`, for the status; other changes wait. Needs `patch` on that subresource. It is a conflict if the object
   * has changed since it was read.
   * @param {O} object
   * @param {(status: NonNullable<O["status"]>) => void} change
   */
  editStatus(object, change) {
    /** @type {T.KubeObject} */
    const fields = object;
    fields.status ??= {};
    return this.#edit(object, () => change(fields.status), { isStatus: true });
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
    const object = /** @type {any} */ (parseStored(stringify({ ...this.#kind, metadata: checkedKey(key) })));
    refusePromise(change(object));
    const waiting = this.#isStatusApart(object) ? { status: object.status } : {};
    refresh(object, this.create(object), waiting);
    return /** @type {O} */ (object);
  }

  /**
   * Adds a finalizer unless the object has it, in an `edit`. Call it before the work that the finalizer undoes.
   * @param {O} object
   * @param {string} name
   */
  ensureFinalizer(object, name) {
    this.edit(object, ({ metadata }) => {
      if (!metadata.finalizers?.includes(name)) (metadata.finalizers ??= []).push(name);
    });
  }

  /**
   * Removes a finalizer if the object has it, in an `edit`. An object that is already gone is a success.
   * @param {O} object
   * @param {string} name
   */
  releaseFinalizer(object, name) {
    /** @type {string[]} */
    const finalizers = object.metadata.finalizers ?? [];
    try {
      this.edit(object, ({ metadata }) => {
        if (finalizers.includes(name)) metadata.finalizers = finalizers.filter((other) => other !== name);
      });
    } catch (error) {
      if (!(error instanceof NotFoundError)) throw error;
    }
  }

  /**
   * @param {O} object
   * @param {() => unknown} change
   * @param {{isStatus: boolean}} part
   */
  #edit(object, change, { isStatus }) {
    const atEntry = stringify(object);
    refusePromise(change());
    const before = original(object) ?? parse(atEntry);
    const changes = diff(before, clone(object)) ?? {};
    const patch = this.#partOf(changes, { isStatus });
    if (isSame(patch, {})) return false;
    const line = dropped.lineOf(this.#kind, before, patch);
    if (line && dropped.isRecorded(line)) return false;
    const key = keyOf(before);
    if (spellKey(keyOf(object)) !== spellKey(key)) {
      throw new PluginError(`the edit renamed ${spellKey(key)}; leave its name and namespace as they are`);
    }

    // A custom resource's status endpoint ignores a UID, so only the version keeps this from a successor. A list
    // among the changes that wait needs it too: they will go against this reply.
    const lock = isStatus || replacesCollection(changes, before);
    const { uid, resourceVersion } = before.metadata;
    const metadata = { ...patch.metadata, uid, ...(lock && { resourceVersion }) };
    const reply = this.patch(key, { ...patch, metadata }, isStatus ? { subresource: "status" } : {});
    if (line && line === dropped.lineOf(this.#kind, reply, patch)) dropped.record(line);
    const waiting = Object.entries(changes).filter(([field]) => !Object.hasOwn(patch, field));
    refresh(object, reply, Object.fromEntries(waiting));
    return true;
  }

  /**
   * The changes that one write can store. A status with nothing in it reports nothing.
   * @param {T.KubeObject} changes
   * @param {{isStatus: boolean}} part
   */
  #partOf(changes, { isStatus }) {
    const { status, ...others } = changes;
    const hasStatus = status !== undefined && !isSame(status, {});
    if (isStatus) return hasStatus ? { status } : {};
    return hasStatus && !this.#isStatusApart(changes) ? changes : others;
  }

  /**
   * Whether these fields have a status that a write of the object would ignore.
   * @param {T.KubeObject} fields
   */
  #isStatusApart(fields) {
    return fields.status !== undefined && this.discover()?.subresources.includes("status");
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
