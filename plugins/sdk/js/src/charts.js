// Helm releases. The manifest must list the repository, and its rules must cover what Helm touches.

/** @import { Chart, Cluster, Key } from "./types.js" */

import { currentHost } from "./host.js";
import { checkedKey } from "./names.js";

/**
 * The latest revision, if there is such a release. It runs no Helm.
 * @param {Key} release
 * @param {{cluster?: Cluster}} [options]
 */
export function status(release, { cluster } = {}) {
  return currentHost().releaseStatus(cluster, checkedKey(release));
}

/**
 * Installs or upgrades, and returns the new revision. Each call makes one, so ask for the `status` first.
 * @param {Key} release
 * @param {Chart} chart
 * @param {{cluster?: Cluster}} [options]
 */
export function install(release, chart, { cluster } = {}) {
  return currentHost().releaseInstall(cluster, checkedKey(release), chart);
}

/**
 * Removes a release, if there is one.
 * @param {Key} release
 * @param {{cluster?: Cluster}} [options]
 */
export function uninstall(release, { cluster } = {}) {
  currentHost().releaseUninstall(cluster, checkedKey(release));
}
