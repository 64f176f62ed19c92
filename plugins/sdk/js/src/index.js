// Kubernetes controllers as kubegraft plugins. A plugin is a module that exports `describe`, which returns its Manifest.

export { Api } from "./api.js";
export * as charts from "./charts.js";
export * as conditions from "./conditions.js";
export * as discovery from "./discovery.js";
export {
  AlreadyExistsError,
  ApiError,
  ConflictError,
  ForbiddenError,
  InvalidError,
  KindNotServedError,
  NotFoundError,
  PluginError,
  TerminalError,
} from "./errors.js";
export * as events from "./events.js";
export { namespace, pluginName } from "./host.js";
export * as keys from "./keys.js";
export * as kinds from "./kinds.js";
export * as log from "./log.js";
export { Counter, Gauge, Histogram } from "./metrics.js";
export * as objects from "./objects.js";
export * as state from "./state.js";

/**
 * @template {KubeObject} [O=KubeObject]
 * @typedef {import("./admission.js").Admission<O>} Admission
 */
/**
 * @template {KubeObject} [O=KubeObject]
 * @typedef {import("./types.js").Defaulter<O>} Defaulter
 */
/**
 * @template {KubeObject} [O=KubeObject]
 * @typedef {import("./types.js").Validator<O>} Validator
 */
/**
 * @template {KubeObject} [O=KubeObject]
 * @typedef {import("./types.js").FieldIndex<O>} FieldIndex
 */
/** @typedef {import("./types.js").Cluster} Cluster */
/** @typedef {import("./types.js").Controller} Controller */
/** @typedef {import("./types.js").Conversion} Conversion */
/** @typedef {import("./types.js").FieldError} FieldError */
/** @typedef {import("./types.js").Key} Key */
/** @typedef {import("./types.js").Kind} Kind */
/** @typedef {import("./types.js").KubeObject} KubeObject */
/** @typedef {import("./types.js").Manifest} Manifest */
/** @typedef {import("./types.js").Outcome} Outcome */
/** @typedef {import("./types.js").Rule} Rule */
/** @typedef {import("./types.js").Spoke} Spoke */
/** @typedef {import("./types.js").Watch} Watch */
/** @typedef {import("./types.js").WatchEvent} WatchEvent */
