// Builds the project in the current folder into a component: node sdk/build.js OUTPUT

/** @import { Origins } from "./src/component/backtrace.js" */

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { homedir, tmpdir } from "node:os";
import * as path from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import { collectingEarlier } from "./engine.js";
import { BUNDLE, locate } from "./src/component/backtrace.js";

/** @typedef {typeof import("./toolchain/index.js")} Toolchain */

const SDK = path.dirname(fileURLToPath(import.meta.url));
const TOOLCHAIN_FILES = ["index.js", "package.json", "package-lock.json"];

/** Something that the plugin's author can fix. */
class BuildError extends Error {}

/** What package.json and crds/ say of the plugin. */
function readProject() {
  /** @param {string} file It may start with a byte order mark, which the decoder drops. */
  const readText = (file) => new TextDecoder().decode(fs.readFileSync(file));
  let project;
  try {
    project = JSON.parse(readText("package.json"));
  } catch (error) {
    throw new BuildError(`cannot read package.json: ${/** @type {Error} */ (error).message}`);
  }
  const { name, version, description = "", main = "src/plugin.js" } = project ?? {};
  if (typeof name !== "string" || typeof version !== "string") {
    throw new BuildError('package.json needs a "name" and a "version"');
  }
  if (!fs.existsSync(main)) throw new BuildError(`there is no ${main}; create it, or set "main" in package.json`);
  const crdFiles = fs.existsSync("crds") ? fs.readdirSync("crds").filter((file) => /^[^.].*\.ya?ml$/.test(file)) : [];
  const crds = crdFiles.sort().map((file) => readText(path.join("crds", file)));
  return { main, info: { name: name.replace(/^@.*\//, ""), version, description, crds } };
}

/**
 * Loads the toolchain from the cache, which npm fills on first use.
 * @returns {Promise<Toolchain>}
 */
function loadToolchain() {
  const digest = createHash("sha256").update(`${process.platform} ${process.arch}`);
  for (const file of TOOLCHAIN_FILES) digest.update(fs.readFileSync(path.join(SDK, "toolchain", file)));
  const cache = path.resolve(process.env.XDG_CACHE_HOME || path.join(homedir(), ".cache"), "kubegraft");
  const folder = path.join(cache, `js-${digest.digest("hex").slice(0, 16)}`);
  if (!fs.existsSync(folder)) installToolchain(folder);
  return import(pathToFileURL(path.join(folder, "index.js")).href);
}

/** @param {string} folder */
function installToolchain(folder) {
  console.error(`installing componentize-js and esbuild in ${folder}`);
  fs.mkdirSync(path.dirname(folder), { recursive: true });
  const staged = fs.mkdtempSync(`${folder}.`);
  try {
    for (const file of TOOLCHAIN_FILES) fs.copyFileSync(path.join(SDK, "toolchain", file), path.join(staged, file));
    const flags = ["--prefix", staged, "--ignore-scripts", "--include=optional", "--no-audit", "--no-fund"];
    const npm = spawnSync("npm", ["ci", ...flags], { cwd: staged, encoding: "utf8" });
    if (npm.error) throw new BuildError("cannot run npm; install it with Node.js, or with `apt install npm`");
    if (npm.status !== 0) throw new BuildError(`${npm.stderr.trim()}\ncould not install the toolchain`);
    fs.renameSync(staged, folder);
  } catch (error) {
    // Unless another build got there first.
    if (!fs.existsSync(folder)) throw error;
  } finally {
    fs.rmSync(staged, { recursive: true, force: true });
  }
}

/**
 * The engine resolves no packages, so the project, its dependencies and the SDK become one module.
 * @param {Toolchain} toolchain
 * @param {ReturnType<typeof readProject>} project
 */
async function bundle(toolchain, { main, info }) {
  const entry = `
    import * as plugin from ${JSON.stringify(path.resolve(main))};
    import { exportsOf } from ${JSON.stringify(path.join(SDK, "src/component/exports.js"))};
    export const { reconciler, lifecycle, router, webhooks } =
      exportsOf(plugin, ${JSON.stringify(info)}, () => KUBEGRAFT_ORIGINS);`;
  const options = /** @type {const} */ ({ bundle: true, format: "esm", platform: "browser", target: "es2022" });
  const { outputFiles, warnings } = await toolchain
    .build({
      ...options,
      stdin: { contents: entry, resolveDir: process.cwd(), sourcefile: "sdk/src/component/entry" },
      // One copy of the SDK, whether or not `npm install` has linked it.
      alias: { kubegraft: path.join(SDK, "src/index.js") },
      external: ["kubegraft:*"],
      outfile: BUNDLE,
      write: false,
      sourcemap: "external",
      sourcesContent: false,
      logLevel: "silent",
      logOverride: { "import-is-undefined": "debug" },
    })
    .catch(async (failure) => {
      if (!failure.errors) throw failure;
      throw new BuildError((await toolchain.formatMessages(failure.errors.map(advised), { kind: "error" })).join(""));
    });
  for (const warning of await toolchain.formatMessages(warnings, { kind: "warning" })) console.error(warning);
  const [map, code] = [".map", ".js"].map((end) => outputFiles.find((file) => file.path.endsWith(end))?.text ?? "");
  const origins = originsOf(toolchain, JSON.parse(map));
  // Last, so that it moves no line.
  return { code: `${code}\nconst KUBEGRAFT_ORIGINS = ${JSON.stringify(JSON.stringify(origins))};\n`, origins };
}

/**
 * esbuild's own advice on an unresolved import is about options that the author cannot set.
 * @param {{text: string, notes: {text?: string}[]}} error
 */
function advised(error) {
  if (!/^Could not resolve "[^./]/.test(error.text)) return error;
  return {
    ...error,
    notes: [{ text: "Run `npm install` for a package. A plugin has none of Node.js's own modules." }],
  };
}

/**
 * @param {Toolchain} toolchain
 * @param {{sources: string[], mappings: string}} sourceMap
 * @returns {Origins}
 */
function originsOf(toolchain, { sources, mappings }) {
  const files = sources.map((source) => {
    const inSdk = path.relative(SDK, decodeURIComponent(source));
    return inSdk.startsWith("..") ? decodeURIComponent(source) : `sdk/${inSdk}`;
  });
  const lines = toolchain.decode(mappings).map((segments) => {
    /** @type {Origins["lines"][number]} */
    const spans = [];
    for (const [column, file, line] of segments) {
      if (file === undefined || line === undefined) continue;
      if (spans.at(-1)?.[1] !== file || spans.at(-1)?.[2] !== line) spans.push([column, file, line]);
    }
    return spans;
  });
  return { files, lines };
}

/**
 * The modules' top level runs while building, and this is how its failure reads.
 * @param {string} report
 * @param {Origins} origins
 */
function loadFailure(report, origins) {
  const denied = /unknown imported function: '([^']*)'/.exec(report);
  if (!denied) return new BuildError(locate(report.replace(/^Failed to initialize component.*\n/, ""), origins));
  return new BuildError(
    `a module uses ${denied[1]} at its top level, which runs once, while building; ` +
      "call Math.random, crypto, fetch and timers only inside a function",
  );
}

/**
 * Writes the component, or leaves the output as it was.
 * @param {string} output
 */
async function build(output) {
  if (parseInt(process.versions.node) < 20) {
    throw new BuildError(`building a plugin needs Node.js 20 or later, and this is ${process.version}`);
  }
  const project = readProject();
  const toolchain = await loadToolchain();
  const { code, origins } = await bundle(toolchain, project);
  const work = fs.realpathSync(fs.mkdtempSync(path.join(tmpdir(), "kubegraft-")));
  try {
    const sourcePath = path.join(work, BUNDLE);
    fs.writeFileSync(sourcePath, code);
    // componentize-js names the source relative to the current folder.
    process.chdir(work);
    const witPath = fs.realpathSync(path.join(SDK, "wit"));
    const engine = path.join(work, "engine.wasm");
    fs.writeFileSync(engine, collectingEarlier(fs.readFileSync(toolchain.engineUrl)));
    const inputs = { sourcePath, witPath, engine };
    const { component } = await toolchain
      .componentize({ ...inputs, worldName: "program", disableFeatures: ["fetch-event", "stdio"] })
      .catch((error) => Promise.reject(loadFailure(error.message, origins)));
    fs.mkdirSync(path.dirname(output), { recursive: true });
    // A host that watches the file must never see half of it.
    const partial = path.join(path.dirname(output), `.${path.basename(output)}.${process.pid}`);
    fs.writeFileSync(partial, component);
    fs.renameSync(partial, output);
  } finally {
    process.chdir(SDK);
    fs.rmSync(work, { recursive: true, force: true });
  }
}

try {
  if (process.argv.length !== 3) throw new BuildError("usage: node sdk/build.js OUTPUT");
  await build(path.resolve(process.argv[2]));
} catch (error) {
  if (!(error instanceof BuildError || (error instanceof Error && "syscall" in error))) throw error;
  console.error(error.message.trimEnd());
  process.exitCode = 1;
}
