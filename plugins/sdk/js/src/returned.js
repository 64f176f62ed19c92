/**
 * Checks what a plugin's function returns, since a value that is ignored would hide a mistake.
 * @param {unknown} returned
 * @param {string} what
 * @param {string} advice
 */
export async function expectNothing(returned, what, advice) {
  if ((await returned) !== undefined) throw new TypeError(`${what} must return nothing; ${advice}`);
}
