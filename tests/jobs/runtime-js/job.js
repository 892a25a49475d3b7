// Tests of the runtime, which run inside it. `--param check=NAME` picks one, and each writes lines.

import { job } from "shufflebox";

import { compareCodecs } from "./codecs.js";
import { compareRegExps } from "./regexps.js";
import { useWebApis } from "./web.js";

const drawnAtLoad = [Math.random(), crypto.randomUUID()];
const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode("abc")));

function depthOfRecursion(depth = 0) {
  try {
    return depthOfRecursion(depth + 1);
  } catch {
    return depth;
  }
}

function* overflows() {
  const endless = () => 1 + endless();
  try {
    endless();
  } catch (error) {
    yield error.name;
  }
  yield depthOfRecursion() > 2000;
}

function print() {
  const cycle = { list: [1, "a", 2n], map: new Map([[1, null]]) };
  console.log("%s has %d%%", "text", 7.5, cycle, new Uint8Array(2));
  cycle.self = cycle;
  console.warn(cycle);
  console.error(new RangeError("shown"));
  return [];
}

const checks = {
  codecs: compareCodecs,
  regexps: compareRegExps,
  web: useWebApis,
  load: () => [[...drawnAtLoad, digest[0]].join(" "), [Math.random(), crypto.randomUUID()].join(" ")],
  overflows,
  print,
};

export default job(({ check }) => ({
  stages: [{ map: () => Array.from(checks[check](), (line) => [[], line]) }],
}));
