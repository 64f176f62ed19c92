/** @import { FieldError, KubeObject, Operation, UserInfo } from "./types.js" */
/** @import { AdmissionResult } from "./internal.js" */

/**
 * One request to an admission webhook, which is allowed unless `deny` or a method for a field error is called. Those
 * do not throw. What is thrown is never a denial: the webhook could not decide, so its failure policy does.
 * @template {KubeObject} [O=KubeObject]
 */
export class Admission {
  #result;

  /**
   * @param {KubeObject} request
   * @param {AdmissionResult} result Where it records what the webhook says.
   */
  constructor(request, result) {
    this.#result = result;
    /** The whole AdmissionRequest. */
    this.request = request;
    /** @type {Operation} */
    this.operation = request.operation;
    /** @type {string | undefined} */
    this.namespace = request.namespace || undefined;
    /**
     * Empty while the API server has yet to generate it.
     * @type {string}
     */
    this.name = request.name ?? "";
    /** @type {string | undefined} */
    this.subresource = request.subResource || undefined;
    /**
     * The stored object, for an update or a delete.
     * @type {O | undefined}
     */
    this.oldObject = request.oldObject ?? undefined;
    /** @type {UserInfo} */
    this.userInfo = request.userInfo ?? {};
    this.dryRun = Boolean(request.dryRun);
  }

  /**
   * Tells the client something, whether or not the request is allowed.
   * @param {string} message
   */
  warn(message) {
    (this.#result.warnings ??= []).push(checkedText(message));
  }

  /**
   * Denies the request, for a reason that is no one field's.
   * @param {string} message
   */
  deny(message) {
    this.#result.allowed = false;
    this.#result.message = [this.#result.message, checkedText(message)].filter(Boolean).join("; ");
  }

  /**
   * Denies the request for a field's value. The client is told of every such field.
   * @param {string} field Its path, such as `spec.ports[0].name`.
   * @param {string} message
   * @param {FieldError["reason"]} [reason]
   */
  invalid(field, message, reason = "FieldValueInvalid") {
    this.#result.allowed = false;
    (this.#result.causes ??= []).push({ field: checkedText(field), message: checkedText(message), reason });
  }

  /**
   * As `invalid`, for a field that is missing.
   * @param {string} field
   * @param {string} message
   */
  required(field, message) {
    this.invalid(field, message, "FieldValueRequired");
  }

  /**
   * As `invalid`, for a field that may not be set or changed.
   * @param {string} field
   * @param {string} message
   */
  forbidden(field, message) {
    this.invalid(field, message, "FieldValueForbidden");
  }

  /**
   * As `invalid`, for a field that names something that does not exist.
   * @param {string} field
   * @param {string} message
   */
  notFound(field, message) {
    this.invalid(field, message, "FieldValueNotFound");
  }
}

/**
 * The host would refuse the whole verdict, which a unit test would not show.
 * @param {string} text
 */
function checkedText(text) {
  if (typeof text !== "string") throw new TypeError(`a field's path and a message must be strings, not ${typeof text}`);
  return text;
}
