export { componentize } from "@bytecodealliance/componentize-js";
export { decode } from "@jridgewell/sourcemap-codec";
export { build, formatMessages } from "esbuild";
