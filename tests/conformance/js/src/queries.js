// The actions `match`, `discover` and `managers`.

/** @import { FieldIndex, Key, KubeObject } from "kubegraft" */

import { Api, discovery, kinds } from "kubegraft";

const configMaps = new Api(kinds.ConfigMap);

/**
 * @param {Key} key
 * @param {string} value
 */
export function matching({ namespace }, value) {
  let checked = 0;
  /** @type {FieldIndex} */
  const index = {
    name: "values",
    extract({ data = {} }) {
      checked++;
      return Object.values(data);
    },
  };
  const found = configMaps.listMatching(index, value, { namespace, labelSelector: "trial=match", pageSize: 2 });
  return { names: found.map(({ metadata }) => metadata.name), checked };
}

export function discover() {
  /** @param {string} groupVersion */
  const names = (groupVersion) => discovery.serverResources(groupVersion)?.map(({ name }) => name);
  return {
    version: discovery.serverVersion().gitVersion,
    groups: discovery.serverGroups().map(({ preferredVersion }) => preferredVersion.groupVersion),
    core: names("v1"),
    apps: names("apps/v1"),
    absent: names("absent.kubegraft.io/v1") === undefined,
  };
}

/** @param {Key} key */
export function managers(key) {
  const object = configMaps.get(key);
  configMaps.apply(object);
  /** @type {KubeObject[]} */
  const entries = object.metadata.managedFields ?? [];
  return { managers: entries.map(({ manager }) => manager) };
}
