/**
 * The step that runs on every build: `node bundle.js JOB_FILE SDK FOLDER`. It writes two files into the folder:
 *
 * - `job.js`, the job, its dependencies and the SDK as one module;
 * - `origins`, where each part of that came from, as `stack.ts` in the SDK reads it.
 */

import { writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

import { decode } from "@jridgewell/sourcemap-codec";
import * as esbuild from "esbuild";

/** @param {string} jobFile */
const entry = (jobFile) => `
  import "./runtime/globals.ts";
  import { Guest } from "./guest.ts";
  import { native } from "./runtime/native.ts";
  import definition from ${JSON.stringify(jobFile)};
  native.guest = new Guest(definition, native.host);
`;

/**
 * One line for each line of the bundle, with each column at which the `FILE:LINE` changes. The SDK's code has none.
 * @param {{ sources: string[], mappings: string }} sourceMap
 */
function origins({ sources, mappings }) {
  const lines = decode(mappings).map((segments) => {
    const places = segments.map(([column, source, line = 0]) => {
      const isAuthors = source !== undefined && !sources[source].startsWith(".shufflebox/");
      return [column, isAuthors ? `${sources[source]}:${line + 1}` : ""];
    });
    const changes = places.filter(([, place], index) => place !== (places[index - 1]?.[1] ?? ""));
    return changes.length ? JSON.stringify(changes) : "";
  });
  return lines.join("\n");
}

const [jobFile, sdk, folder] = process.argv.slice(2);
try {
  const { outputFiles } = await esbuild.build({
    stdin: { contents: entry(jobFile), resolveDir: sdk, sourcefile: "entry.js" },
    absWorkingDir: dirname(jobFile),
    alias: { shufflebox: join(sdk, "index.ts") },
    bundle: true,
    format: "esm",
    target: "es2022",
    // The runtime is not a browser, but it has the web's APIs and none of Node's.
    platform: "browser",
    sourcemap: "external",
    sourcesContent: false,
    outfile: "bundle.js",
    write: false,
  });
  const [map, code] = outputFiles.map((file) => file.text);
  await writeFile(join(folder, "job.js"), code);
  await writeFile(join(folder, "origins"), origins(JSON.parse(map)));
} catch (error) {
  // esbuild has printed its errors already.
  if (!(error instanceof Error && "errors" in error)) throw error;
  process.exitCode = 1;
}
