// What the home cluster serves, as client-go's discovery client tells it. It needs no rule.

/** @import { ApiGroup, ApiResource, ServerVersion } from "./types.js" */

import { PluginError } from "./errors.js";
import { currentHost } from "./host.js";

/**
 * The API server's version.
 * @returns {ServerVersion}
 */
export function serverVersion() {
  return required("/version");
}

/**
 * The API groups with their versions. The first is the core group, whose name is empty.
 * @returns {ApiGroup[]}
 */
export function serverGroups() {
  const v1 = { groupVersion: "v1", version: "v1" };
  return [{ name: "", versions: [v1], preferredVersion: { ...v1 } }, ...required("/apis").groups];
}

/**
 * The resources and subresources of a group's version, if the cluster serves that.
 * @param {string} groupVersion Such as `apps/v1` or `v1`.
 * @returns {ApiResource[] | undefined}
 */
export function serverResources(groupVersion) {
  const document = currentHost().discovery(`/${groupVersion.includes("/") ? "apis" : "api"}/${groupVersion}`);
  return document && (document.resources ?? []);
}

/** @param {string} path */
function required(path) {
  const document = currentHost().discovery(path);
  if (!document) throw new PluginError(`the cluster does not serve ${path}`);
  return document;
}
