// What componentize-js makes of the imports in wit/controller.wit. A refusal is thrown, as an error's `payload`.

declare module "kubegraft:controller/kube@1.1.0" {
  type Kind = import("../types.js").Kind;
  type Key = import("../types.js").Key;
  type PatchType = import("../internal.js").PatchType;

  export class Cluster {
    static home(): Cluster;
    static named(name: string): Cluster;
    static connect(kubeconfig: Uint8Array, options: Uint8Array): Cluster;
    discover(kind: Kind): Uint8Array | undefined;
    get(kind: Kind, key: Key, options: Uint8Array): Uint8Array | undefined;
    list(kind: Kind, namespace: string | undefined, options: Uint8Array): { items: Uint8Array[]; next?: string };
    create(object: Uint8Array, options: Uint8Array): Uint8Array;
    update(object: Uint8Array, options: Uint8Array): Uint8Array;
    patch(kind: Kind, key: Key, how: PatchType | undefined, patch: Uint8Array, options: Uint8Array): Uint8Array;
    delete(kind: Kind, key: Key, options: Uint8Array): Uint8Array;
    [Symbol.dispose](): void;
  }
}

declare module "kubegraft:controller/runtime@1.1.0" {
  export function config(): Uint8Array;
  export function namespace(): string;
  export function pluginName(): string;
  export function log(level: string, message: string, fields: [string, string][]): void;
  export function event(regarding: Uint8Array, severity: string, reason: string, note: string): void;
  export function measure(metric: string, labels: [string, string][], value: number): void;
}

declare module "kubegraft:controller/state@1.1.0" {
  type Entry = import("../internal.js").StateEntry;

  export function get(key: string): Uint8Array | undefined;
  export function keys(prefix: string): string[];
  export function scan(prefix: string): [string, Uint8Array][];
  export function commit(expected: Entry[], changes: Entry[]): boolean;
  export function deletePrefix(prefix: string): void;
}

declare module "kubegraft:controller/charts@1.1.0" {
  import type { Cluster } from "kubegraft:controller/kube@1.1.0";
  type Key = import("../types.js").Key;

  export function status(cluster: Cluster, release: Key): Uint8Array | undefined;
  export function install(cluster: Cluster, release: Key, chart: Uint8Array): Uint8Array;
  export function uninstall(cluster: Cluster, release: Key): void;
}

declare module "kubegraft:controller/keys@1.1.0" {
  export function generateRsa(bits: number): Uint8Array;
}

declare module "kubegraft:controller/manager@1.1.0" {
  export function discovery(path: string): Uint8Array | undefined;
  export function indexed(index: string, uid: string, resourceVersion: string, values: string[]): void;
}
