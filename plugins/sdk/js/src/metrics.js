// Metrics. List each in the manifest's `metrics`.

/** @import { MetricDeclaration } from "./types.js" */

import { currentHost } from "./host.js";

/** What counters, gauges and histograms share. */
export class Metric {
  #declaration;

  /** @param {MetricDeclaration & {type: string}} declaration */
  constructor(declaration) {
    this.#declaration = declaration;
  }

  /** Its part of the manifest. */
  toJSON() {
    return this.#declaration;
  }

  /**
   * @protected
   * @param {number} value
   * @param {Record<string, string>} labels
   */
  measure(value, labels) {
    const { name, labels: declared = [] } = this.#declaration;
    const given = Object.keys(labels);
    if (given.length !== declared.length || !declared.every((label) => given.includes(label))) {
      throw new TypeError(`the metric ${name} has the labels [${declared}], and was given [${given}]`);
    }
    if (typeof value !== "number") throw new TypeError(`the metric ${name} takes a number, and then its labels`);
    currentHost().measure(name, Object.fromEntries(given.map((label) => [label, String(labels[label])])), value);
  }
}

/** A sum that only grows. */
export class Counter extends Metric {
  /** @param {MetricDeclaration} declaration */
  constructor(declaration) {
    super({ ...declaration, type: "counter" });
  }

  /** @param {Record<string, string>} [labels] */
  add(amount = 1, labels = {}) {
    this.measure(amount, labels);
  }
}

/** A value of which the last stands. */
export class Gauge extends Metric {
  /** @param {MetricDeclaration} declaration */
  constructor(declaration) {
    super({ ...declaration, type: "gauge" });
  }

  /**
   * @param {number} value
   * @param {Record<string, string>} [labels]
   */
  set(value, labels = {}) {
    this.measure(value, labels);
  }
}

/** Values counted under ascending upper bounds, by default Prometheus's. */
export class Histogram extends Metric {
  /** @param {MetricDeclaration & {buckets?: number[]}} declaration */
  constructor(declaration) {
    super({ ...declaration, type: "histogram" });
  }

  /**
   * @param {number} value
   * @param {Record<string, string>} [labels]
   */
  observe(value, labels = {}) {
    this.measure(value, labels);
  }
}
