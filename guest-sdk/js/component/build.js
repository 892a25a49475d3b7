/** Builds a JavaScript or TypeScript project into a component: `node build.js JOB_FILE WORK_FOLDER OUTPUT`. */

import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { SourceMap } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

import { componentize } from "@bytecodealliance/componentize-js";
import * as esbuild from "esbuild";

import "./free-arguments.js";

const HOST = "shufflebox:job/host@1.0.0";
const INFO = "shufflebox:task/info@1.0.0";
const BUNDLE = "bundle.js";
const SDK = fileURLToPath(new URL("../src", import.meta.url));

/** @param {string} jobFile */
const entry = (jobFile) => `
  import * as host from "${HOST}";
  import { index } from "${INFO}";
  import definition from ${JSON.stringify(jobFile)};
  import { Guest } from "./guest.ts";
  import { locate } from "./stack.ts";
  const guest = new Guest(definition, { ...host, index }, (stack) => locate(stack, "${BUNDLE}", shuffleboxOrigins));
  export const describe = (params) => guest.describe(params);
  export const map = (context) => guest.map(context);
  export const combine = (groups) => guest.combine(groups);
  export const reduce = (context) => guest.reduce(context);
`;

/**
 * The job, its dependencies and the SDK as one module, which ends with where each of its lines came from.
 * @param {string} jobFile
 */
async function bundle(jobFile) {
  const { outputFiles } = await esbuild.build({
    stdin: { contents: entry(jobFile), resolveDir: SDK, sourcefile: "entry.js" },
    absWorkingDir: dirname(jobFile),
    alias: { shufflebox: join(SDK, "index.ts") },
    external: [HOST, INFO],
    bundle: true,
    format: "esm",
    target: "es2022",
    // The engine is no browser, but it has the web's APIs and none of Node's.
    platform: "browser",
    sourcemap: "external",
    outfile: BUNDLE,
    write: false,
  });
  const [map, code] = outputFiles.map((file) => file.text);
  return `${code}\nvar shuffleboxOrigins = ${JSON.stringify(origins(code, map).join("\n"))};\n`;
}

/**
 * `FILE:LINE` for each line of the bundle, and nothing for the SDK's.
 * @param {string} code
 * @param {string} map
 */
function origins(code, map) {
  const sourceMap = new SourceMap(JSON.parse(map));
  return code.split("\n").map((line, index) => {
    const origin = sourceMap.findEntry(index, Math.max(0, line.search(/\S/)));
    if (!("originalSource" in origin) || origin.originalSource.startsWith(".shufflebox/")) return "";
    return `${origin.originalSource}:${origin.originalLine + 1}`;
  });
}

/**
 * The world `task-job` as one text, with the package that it builds on nested in it.
 * @param {string} workFolder
 */
async function world(workFolder) {
  const read = (/** @type {string} */ name) => readFile(join(workFolder, "wit", name), "utf8");
  return `${await read("task/task.wit")}${(await read("job.wit")).replace(/^(package .*);$/m, "$1 {")}}`;
}

const [jobFile, workFolder, output] = process.argv.slice(2);
// componentize-js splits its paths at spaces, so it gets none of the project's.
const scratch = await mkdtemp(join(tmpdir(), "shufflebox-"));
try {
  const sourcePath = join(scratch, BUNDLE);
  await writeFile(sourcePath, await bundle(jobFile));
  const options = { sourcePath, witWorld: await world(workFolder) };
  const { component } = await componentize({ ...options, disableFeatures: ["http", "fetch-event"] });
  await writeFile(output, component);
} catch (error) {
  const failure = /** @type {Error} */ (error);
  // esbuild has printed its errors already.
  if (!("errors" in failure)) console.error(failure.message);
  process.exitCode = 1;
} finally {
  await rm(scratch, { recursive: true });
}
