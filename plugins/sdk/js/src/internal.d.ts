import type { Chart, Cluster, FieldError, Key, Kind, KubeObject, Release } from "./types.js";

export type Level = "debug" | "info" | "warn" | "error";
export type Severity = "normal" | "warning";
export type PatchType = "merge" | "json" | "strategic" | "apply";

/** A key of the state and its value, where undefined means absent. */
export type StateEntry = [string, Uint8Array | undefined];

/** One call to the Kubernetes API. The key of a list has only a namespace. */
export interface Request {
  verb: "discover" | "get" | "list" | "create" | "update" | "patch" | "delete";
  cluster: Cluster;
  kind: Kind;
  key: Key;
  options: Record<string, any>;
  body?: any;
  patchType?: PatchType;
}

/** What `admit` returns to the host. */
export interface AdmissionResult {
  allowed: boolean;
  object?: KubeObject;
  message?: string;
  causes?: FieldError[];
  warnings?: string[];
}

/** The imports of `wit/controller.wit`, with native values. A refusal is an `ApiError`. */
export interface Host {
  /** Returns an object or undefined; for a list, `{items, next}`. */
  send(request: Request): any;
  namespace(): string;
  pluginName(): string;
  log(level: Level, message: string, fields: Record<string, string>): void;
  event(regarding: KubeObject, severity: Severity, reason: string, note: string): void;
  measure(metric: string, labels: Record<string, string>, value: number): void;
  stateGet(key: string): Uint8Array | undefined;
  stateKeys(prefix: string): string[];
  stateScan(prefix: string): [string, Uint8Array][];
  stateCommit(expected: StateEntry[], changes: StateEntry[]): boolean;
  stateDeletePrefix(prefix: string): void;
  releaseStatus(cluster: Cluster, release: Key): Release | undefined;
  releaseInstall(cluster: Cluster, release: Key, chart: Chart): Release;
  releaseUninstall(cluster: Cluster, release: Key): void;
  generateRsa(bits: number): Uint8Array;
  /** Returns undefined if the cluster has no such document. */
  discovery(path: string): any;
  indexed(index: string, uid: string, resourceVersion: string, values: string[]): void;
}
