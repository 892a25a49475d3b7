import assert from "node:assert/strict";
import { test } from "node:test";

import { authorsFrames, locateInBundle } from "../src/stack.ts";

test("a stack shows the author's frames only, by line and column", () => {
  locateInBundle(() => '\n[[2,"lib/parse.ts:7"],[20,"lib/parse.ts:8"]]');
  const frames = [
    "parse (.js/job.js:2:9)",
    "map (native)",
    "add (.js/job.js:1:3)",
    "<anonymous> (.js/job.js:2:21)",
  ];
  assert.deepEqual(authorsFrames(frames.map((frame) => `    at ${frame}\n`).join("")), [
    { name: "parse", place: "lib/parse.ts:7" },
    { name: "<anonymous>", place: "lib/parse.ts:8" },
  ]);
});
