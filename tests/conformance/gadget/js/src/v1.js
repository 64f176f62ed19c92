// Converts v1, which has one `endpoint` where the hub has a `host` and a `port`.

/** @type {import("kubegraft").Spoke} */
export const v1 = {
  version: "v1",

  toHub({ spec }) {
    if (spec?.endpoint === undefined) return;
    Object.assign(spec, split(spec.endpoint));
    delete spec.endpoint;
  },

  fromHub({ spec }) {
    if (!spec) return;
    spec.endpoint = spec.port === undefined ? spec.host : `${spec.host ?? ""}:${spec.port}`;
    delete spec.host;
    delete spec.port;
  },
};

/** @param {string} endpoint */
function split(endpoint) {
  const colon = endpoint.lastIndexOf(":");
  const digits = endpoint.slice(colon + 1);
  // Only an int32 that would be written back the same is a port.
  const port = Number(digits) | 0;
  if (colon < 0 || String(port) !== digits) return { host: endpoint };
  return { host: endpoint.slice(0, colon), port };
}
