// Runs a plugin natively against an in-memory host, for unit tests.

export { FakeHost } from "./fake-host.js";
