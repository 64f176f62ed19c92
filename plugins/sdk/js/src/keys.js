// Key generation that would take seconds in WebAssembly.

import { currentHost } from "./host.js";

/**
 * A private key as PKCS#8 DER. The host keeps no copy.
 * @param {2048 | 3072 | 4096} [bits]
 */
export function generateRsa(bits = 2048) {
  return currentHost().generateRsa(bits);
}
