/**
 * The slow step, whose result is cached: `node runtime.js QUICKJS NATIVE FOLDER`. It writes into the folder:
 *
 * - `module.wasm`, QuickJS with the SDK's C;
 * - `web/NAME.js`, the packages behind the web's APIs, which a job loads when it first uses one.
 *
 * The compiler is Clang, itself built for WebAssembly. So it needs only Node.js, and gives the same bytes on any machine.
 */

import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { commands } from "@yowasp/clang";
import * as esbuild from "esbuild";

/** `Libraries` in the SDK's `runtime/native.ts` has their types. */
const LIBRARIES = {
  clone: `
    import { deserialize, serialize } from "@ungap/structured-clone";
    export const structuredClone = (value) => deserialize(serialize(value));`,
  digests: `
    export { sha1 as "SHA-1" } from "@noble/hashes/legacy.js";
    export { sha256 as "SHA-256", sha384 as "SHA-384", sha512 as "SHA-512" } from "@noble/hashes/sha2.js";`,
  encoding: `export { TextDecoder } from "@exodus/bytes/encoding.js";`,
  url: `export { URL, URLSearchParams } from "whatwg-url";`,
};

const FLAGS = [
  ...["-std=gnu23", "-O2", "-DNDEBUG", "-D_GNU_SOURCE", "-Iquickjs", "-mexec-model=reactor"],
  // QuickJS then dispatches with a `switch`, since WebAssembly has no computed `goto`.
  "-DEMSCRIPTEN",
  // The copies are short, and `memory.copy` is a call into the host.
  ...["-mno-bulk-memory", "-mno-bulk-memory-opt"],
  // With the stack first, an overflow traps instead of running into the heap.
  "-Wl,-z,stack-size=1048576,--stack-first,--strip-debug",
];

/** @param {string} folder */
async function filesIn(folder) {
  const read = async (/** @type {string} */ name) => [name, await readFile(join(folder, name))];
  return Object.fromEntries(await Promise.all((await readdir(folder)).sort().map(read)));
}

/**
 * @param {string} quickjs
 * @param {string} native
 */
async function compile(quickjs, native) {
  const files = { quickjs: await filesIn(quickjs), native: await filesIn(native) };
  const sources = Object.entries(files)
    .flatMap(([folder, content]) => Object.keys(content).map((name) => `${folder}/${name}`))
    // `engine.c` includes `quickjs.c`, so that is not compiled separately.
    .filter((path) => path.endsWith(".c") && path !== "quickjs/quickjs.c");
  // Silence the Clang package, which logs its loading progress whatever its options say.
  console.log = () => undefined;
  try {
    const made = await commands.clang([...FLAGS, ...sources, "-o", "module.wasm"], files);
    return /** @type {Uint8Array} */ (made?.["module.wasm"]);
  } catch (error) {
    // The error holds every file, and Node.js would print them.
    console.error(`Clang failed: ${error}`);
    process.exit(1);
  }
}

const [quickjs, native, folder] = process.argv.slice(2);
const tools = fileURLToPath(new URL(".", import.meta.url));
for (const [name, contents] of Object.entries(LIBRARIES)) {
  await esbuild.build({
    stdin: { contents, resolveDir: tools },
    absWorkingDir: tools,
    bundle: true,
    minify: true,
    format: "iife",
    globalName: "exported",
    target: "es2022",
    // A package's variant for browsers would rely on the very APIs that it is here to provide.
    platform: "neutral",
    mainFields: ["module", "main"],
    outfile: join(folder, "web", `${name}.js`),
  });
}
await writeFile(join(folder, "module.wasm"), await compile(quickjs, native));
