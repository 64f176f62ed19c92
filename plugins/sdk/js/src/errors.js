// The failures that a plugin expects. Anything else that it throws is a crash.

/** Fails the call, which is tried again after a delay that doubles each time. */
export class PluginError extends Error {
  name = "PluginError";
}

/** Fails the call in a way that retrying cannot fix: the key waits until something changes. */
export class TerminalError extends PluginError {
  name = "TerminalError";
}

/**
 * A Kubernetes Status.
 * @typedef {{code: number, reason: string, message: string, details?: Record<string, any>}} Status
 */

/** A refusal by the API server or the host. */
export class ApiError extends PluginError {
  name = "ApiError";

  /** @param {Status} status */
  constructor({ code, reason, message, details }) {
    super(message);
    /** The HTTP status, or 0 if no server answered. A write may then still have landed. */
    this.code = code;
    this.reason = reason;
    this.details = details;
  }

  /**
   * The error for a Status, of the most specific class.
   * @param {Status} status
   * @returns {ApiError}
   */
  static of(status) {
    if (status.reason === "KindNotServed") return new KindNotServedError(status);
    if (status.reason === "AlreadyExists") return new AlreadyExistsError(status);
    /** @type {Record<number, typeof ApiError>} */
    const byCode = { 403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 422: InvalidError };
    return new (byCode[status.code] ?? ApiError)(status);
  }
}

/** The object does not exist. */
export class NotFoundError extends ApiError {
  name = "NotFoundError";
}

/** The cluster does not serve the kind, as when its CRD is missing. */
export class KindNotServedError extends ApiError {
  name = "KindNotServedError";
}

/** The name to create is taken. */
export class AlreadyExistsError extends ApiError {
  name = "AlreadyExistsError";
}

/** The object changed since it was read, or another manager owns an applied field. */
export class ConflictError extends ApiError {
  name = "ConflictError";
}

/** The manifest, RBAC or an admission check does not allow it. */
export class ForbiddenError extends ApiError {
  name = "ForbiddenError";
}

/** The object failed validation. */
export class InvalidError extends ApiError {
  name = "InvalidError";
}

/**
 * The bindings run in another realm, whose errors `instanceof` alone would miss.
 * @param {unknown} value
 * @returns {value is Error}
 */
export function isError(value) {
  return value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
}

/**
 * An error, its `cause`, that one's, and so on.
 * @param {unknown} error
 */
export function causeChain(error) {
  const chain = new Set([error]);
  for (const link of chain) {
    if (isError(link) && link.cause !== undefined) chain.add(link.cause);
  }
  return [...chain];
}

/**
 * Words an error as `context: context: cause`.
 * @param {unknown} error
 */
export function explain(error) {
  const messages = causeChain(error).map((link) => (isError(link) ? link.message || link.name : String(link)));
  return messages.filter((message, index) => !messages[index - 1]?.endsWith(message)).join(": ");
}
