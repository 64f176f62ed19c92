import type { Admission } from "./admission.js";

/** A Kubernetes object, as `JSON.parse` would give it, except that an integer past 2^53 is a BigInt. */
export type KubeObject = Record<string, any>;

/** A type of object. Without a `plural`, the host discovers it. */
export interface Kind {
  apiVersion: string;
  kind: string;
  plural?: string;
}

/** Names one object of a kind. A cluster-scoped object has no namespace. An object's `metadata` will do. */
export interface Key {
  namespace?: string;
  name: string;
}

/** A cluster that a watch or a rule names, or one whose credentials the plugin holds. Default: the home cluster. */
export type Cluster = string | { kubeconfig: string; context?: string } | undefined;

export interface ReadOptions {
  /** Asks the API server even if the cache could answer. */
  live?: boolean;
  metadataOnly?: boolean;
}

export interface GetOptions extends ReadOptions {
  subresource?: string;
}

export interface ListOptions extends ReadOptions {
  /** Default: all namespaces. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** Only objects with an owner reference to this UID. */
  ownerUid?: string;
  /** The most objects in one request. Default: 500. */
  pageSize?: number;
}

export interface WriteOptions {
  subresource?: string;
  /** Who owns the written fields. Default: the name that the plugin runs under. */
  fieldManager?: string;
  fieldValidation?: "Ignore" | "Warn" | "Strict";
  dryRun?: boolean;
}

export interface StoreOptions extends WriteOptions {
  /** The kind that has the subresource, when the body is of another, as a Scale or an Eviction is. */
  parent?: Kind;
}

export interface PatchOptions extends WriteOptions {
  /** Default: `merge`. */
  type?: "merge" | "json" | "strategic";
}

export interface ApplyOptions extends WriteOptions {
  /** Takes over fields that another manager owns. */
  force?: boolean;
}

export interface DeleteOptions {
  /** What happens to its dependents. Default: `Background`, as for kubectl. */
  propagationPolicy?: "Orphan" | "Background" | "Foreground";
  gracePeriodSeconds?: number;
  preconditions?: { uid?: string; resourceVersion?: string };
  dryRun?: boolean;
}

export type DeleteAllOfOptions = Omit<ListOptions, keyof ReadOptions> & Omit<DeleteOptions, "preconditions">;

/**
 * A function from an object to the values by which `listMatching` finds it. An undefined among them is ignored.
 *
 * The host remembers the values under `name`. So no other index of the kind may have that name, and `extract` must
 * depend only on the object and the config.
 */
export interface FieldIndex<O extends KubeObject = KubeObject> {
  name: string;
  extract(object: O): Iterable<string | undefined | null> & object;
}

/** An API server's version. */
export interface ServerVersion {
  major: string;
  /** It may have a suffix, as in `34+`. */
  minor: string;
  /** Such as `v1.34.3`. */
  gitVersion: string;
}

/** One version of a group, such as `apps/v1` and `v1`. */
export interface GroupVersion {
  groupVersion: string;
  version: string;
}

export interface ApiGroup {
  name: string;
  versions: GroupVersion[];
  preferredVersion: GroupVersion;
}

/** A resource, such as `pods`, or a subresource, such as `pods/status`. */
export interface ApiResource {
  name: string;
  kind: string;
  namespaced: boolean;
  verbs: string[];
  shortNames?: string[];
  categories?: string[];
}

/** A value, or a promise of it. */
export type Awaitable<T> = T | Promise<T>;

/** What a reconcile returns: nothing when it is done, or else to run again with backoff, or after a delay. */
export type Outcome = void | { requeue: true } | { requeueAfterMs: number };

/** `changed` has both objects, `deleted` only `old`, and the others only `new`. */
export interface WatchEvent {
  /** `listed` is an object that already existed when this revision of the plugin began. */
  cause: "listed" | "added" | "changed" | "deleted";
  old?: KubeObject;
  new?: KubeObject;
}

/** Which keys an event wakes, besides those that last read the object. */
export type Mapping =
  | { type: "none" | "self" }
  | { type: "owner"; anyOwner?: boolean }
  | { type: "label"; nameLabel: string; namespaceLabel?: string; selector?: string }
  | { type: "router"; name: string; route(event: WatchEvent): Awaitable<Iterable<Key>> };

/**
 * A test that an event must pass to wake a key. The cache is updated either way. `generationChanged` passes every
 * update of a kind that has no generation.
 */
export type Filter =
  | { type: "generationChanged" | "labelsChanged" | "annotationsChanged" }
  | { type: "hasAnnotation" | "lacksAnnotation"; key: string }
  | { type: "matchesLabels"; selector: string }
  | { type: "anyOf"; filters: Filter[] };

/** Objects to cache, and the keys that their changes wake. It brings `get`, `list` and `watch` on them. */
export interface Watch {
  kind: Kind;
  /** Default: `self` for the primary watch, `none` for the others. */
  map?: Mapping;
  filters?: Filter[];
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  metadataOnly?: boolean;
  /** Lets the plugin run while the cluster does not serve the kind. */
  optional?: boolean;
  /** Whether an event also wakes the keys whose last reconcile read that object. Default: true. */
  trackReads?: boolean;
  cluster?: string;
}

/** One reconcile loop, whose keys name the objects of `primary`. */
export interface Controller {
  name: string;
  /** Without it, the keys are whatever `watches` map to, and need not name an object. */
  primary?: Watch;
  reconcile(key: Key): Awaitable<Outcome>;
  watches?: Watch[];
  workers?: number;
  /** How often to reconcile every key although nothing changed, such as `10m`. */
  resync?: string;
}

export type Operation = "CREATE" | "UPDATE" | "DELETE" | "CONNECT";

/** Who made a request. */
export interface UserInfo {
  username?: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

/** What is wrong with one field. */
export interface FieldError {
  field: string;
  message: string;
  reason:
    | "FieldValueInvalid"
    | "FieldValueRequired"
    | "FieldValueForbidden"
    | "FieldValueNotFound"
    | "FieldValueDuplicate"
    | "FieldValueNotSupported"
    | "FieldValueTooLong"
    | "FieldValueTooMany"
    | "FieldValueTypeInvalid";
}

/** What a defaulter and a validator share. They may read, and may not write. */
export interface WebhookOptions {
  name: string;
  /** Objects come in this version. */
  kind: Kind;
  /** Default: CREATE and UPDATE, and DELETE for a validator that has `validateDelete`. */
  operations?: Operation[];
  subresource?: string;
  namespaceSelector?: string;
  objectSelector?: string;
  /** Expressions in CEL, which must all be true for the webhook to be called. */
  matchConditions?: { name: string; expression: string }[];
  /** What becomes of a request if the webhook throws, or cannot be reached. Default: `Fail`. */
  failurePolicy?: "Fail" | "Ignore";
  /** Whole seconds, from `1s` to `30s`. Default: `10s`. */
  timeout?: string;
}

/** A mutating webhook. */
export interface Defaulter<O extends KubeObject = KubeObject> extends WebhookOptions {
  /** Edits the object in place. It is not called for a delete. */
  default(object: O, admission: Admission<O>): Awaitable<void>;
  /** Whether it is called again if a later webhook changes the object. Default: `Never`. */
  reinvocationPolicy?: "Never" | "IfNeeded";
  validate?: never;
  validateDelete?: never;
}

/** A validating webhook. */
export interface Validator<O extends KubeObject = KubeObject> extends WebhookOptions {
  /** Gets the new object. For an update, the old one is `admission.oldObject`. */
  validate?(object: O, admission: Admission<O>): Awaitable<void>;
  validateDelete?(object: O, admission: Admission<O>): Awaitable<void>;
  default?: never;
  reinvocationPolicy?: never;
}

export type Webhook = Defaulter<any> | Validator<any>;

/**
 * A version other than the hub, such as `v1`. Its functions edit an object in place, so what they leave alone carries
 * over. The SDK sets `apiVersion` and `kind`, and of their edits to the metadata it keeps only those to labels and
 * annotations.
 */
export interface Spoke {
  version: string;
  toHub(object: KubeObject): Awaitable<void>;
  fromHub(object: KubeObject): Awaitable<void>;
}

/** The conversion webhook of a kind, whose CRD the plugin must bring. It needs a spoke for each other version. */
export interface Conversion {
  hub: Kind;
  spokes: Spoke[];
}

export type Verb =
  | "get"
  | "list"
  | "watch"
  | "create"
  | "update"
  | "patch"
  | "delete"
  | "deletecollection"
  | "bind"
  | "escalate"
  | "use"
  | "approve"
  | "sign"
  | "attest"
  | "impersonate"
  | "*";

/** A right that the plugin asks for. By default it holds in every namespace of the home cluster. */
export interface Rule {
  kind: Kind;
  verbs: Verb[];
  subresource?: string;
  namespace?: string;
  resourceNames?: string[];
  cluster?: string;
}

export interface MetricDeclaration {
  /** Served as `kubegraft_plugin_<name>`. */
  name: string;
  help: string;
  /** The labels that every measurement must give. */
  labels?: string[];
}

/** Everything that a plugin watches and asks for. The host refuses whatever is not in it. */
export interface Manifest {
  controllers?: Controller[];
  webhooks?: Webhook[];
  conversions?: Conversion[];
  rules?: Rule[];
  /** Those that the plugin adds, so that an operator can find them after removing it. */
  finalizers?: { name: string; kind: Kind; cluster?: string }[];
  metrics?: import("./metrics.js").Metric[];
  /** Such as `128Mi` and `30s`. */
  limits?: { memory?: string; state?: string; cpuTime?: string; timeout?: string };
  capabilities?: {
    /** The origins that it uses `fetch` on. */
    network?: string[];
    /** The Helm repositories that it installs from. */
    charts?: string[];
    /** Whether it reaches clusters by a kubeconfig. */
    connect?: boolean;
  };
  /** Runs alone before each revision's first reconcile, to rebuild `state`. */
  start?(): Awaitable<void>;
  /** Lets the host use an instance for many calls, so that globals may or may not survive a call. */
  reuseInstances?: boolean;
  /** Keeps `metadata.managedFields` in the objects that the plugin reads, and so in the host's cache. */
  managedFields?: boolean;
}

/** What a plugin's main module exports. */
export interface Plugin {
  describe(config: any): Manifest;
  /** The JSON Schema that the host checks a config against. Without one, the config must be empty. */
  configSchema?: object;
}

export interface Chart {
  repo: string;
  name: string;
  /** A version, or a range as Helm's `--version` takes it. */
  version: string;
  values?: object;
}

/** One revision of a Helm release. */
export interface Release {
  revision: number;
  /** Helm's word for it, such as `deployed` or `failed`. */
  status: string;
  chart: string;
  version: string;
  appVersion: string;
  description: string;
  values: KubeObject;
}
