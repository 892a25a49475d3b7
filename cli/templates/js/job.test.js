import assert from "node:assert/strict";
import { test } from "node:test";

import { run } from "shufflebox/testing";

import job from "./job.js";

test("counts words", () => {
  const { pairs } = run(job, "to be or\nnot to be");
  assert.deepEqual(Object.fromEntries(pairs), { be: 2, not: 1, or: 1, to: 2 });
});
