import assert from "node:assert/strict";
import { test } from "node:test";

import { Descending, Float, job, task } from "../src/index.ts";
import { describeTable } from "../src/model.ts";
import { current } from "../src/task.ts";
import { run } from "../src/testing.ts";

const words = (line) => line.split(" ").map((word) => [word, 1]);
const add = (a, b) => a + b;
const listed = (key, values) => [[key, [...values]]];
const only = (stage, settings) => job({ stages: [stage], ...settings });
const text = (bytes) => Buffer.from(bytes).toString();

/** Compares pairs as JSON, one after another. */
function expectPairs({ pairs }, expected) {
  assert.equal(pairs.map((pair) => JSON.stringify(pair)).join(" "), expected);
}

test("stages follow each other, and parameters shape the job", () => {
  const double = { map: (key, count) => [[key, 2 * count]] };
  const doubling = job(({ rounds }) => ({
    stages: [{ map: words, combine: add }, ...Array(Number(rounds)).fill(double)],
  }));
  expectPairs(run(doubling, "b a b", { params: { rounds: "3" } }), '["a",8] ["b",16]');
});

test("a stage without a mapper passes records on", () => {
  expectPairs(run(only({ totalOrder: true }), "b\na\r\nb\n"), '["a",null] ["b",null] ["b",null]');
  expectPairs(run(only({}, { inputs: { main: { format: "key-value" } } }), "k\tv\tw"), '["k","v\\tw"]');
  expectPairs(run(job({ stages: [{}, { reduce: listed }] }), [[1, "x"]]), '[1,["x"]]');
});

test("a combiner leaves the reducer one value for each key", () => {
  // While records may be skipped, the guest's own table combines nothing.
  const counted = only({ map: words, combine: add, reduce: listed });
  expectPairs(run(counted, "b a b\nb", { skipBadRecords: true }), '["a",[1]] ["b",[3]]');
});

test("an own partitioner places keys", () => {
  const partition = (word, reducers) => word.length % reducers;
  const placed = only({ map: words, combine: add, partition, reducers: 2 });
  expectPairs(run(placed, "a bb a cc"), '["bb",1] ["cc",1] ["a",2]');
  assert.throws(() => run(only({ partition: () => 7 }), "a"), /chose 7, but there are 1 reducers/);
});

test("a secondary sort orders values", () => {
  const map = (line) => [["k", new Descending(line.length), line]];
  const sorted = only({ map, secondarySort: true, reduce: listed });
  expectPairs(run(sorted, "a\nbb"), '["k",[[2,"bb"],[1,"a"]]]');
});

test("a reducer may leave values unread", () => {
  const first = only({ map: (line) => [line.split(" ")], reduce: (key, [value]) => [[key, value]] });
  expectPairs(run(first, "a 1\na 2\na 3\nb 4"), '["a","1"] ["b","4"]');
});

test("a class is set up and finished", () => {
  class Longest {
    best = text(task.sideFile("start").read(1, 2));

    map(line) {
      if (line.length > this.best.length) this.best = line;
    }

    *finish() {
      yield [this.best, [...task.sideFile("start").records()]];
    }
  }
  expectPairs(run(only({ map: Longest }), "a\nb", { sideFiles: { start: "wxy\nz" } }), '["xy",["wxy","z"]]');
  assert.throws(() => run(only({ map: Longest })), /--file start=PATH/);
});

test("each input has its mapper, and records know their place", () => {
  const main = () => [[task.input, [task.file, task.offset, task.folders.dt]]];
  const two = only({ map: { main, rows: (row) => [["rows", row.a]] } });
  const result = run(two, { "dt=1/a": "ab\nc" }, { inputs: { rows: [{ a: 5 }] } });
  expectPairs(result, '["main",["dt=1/a",0,"1"]] ["main",["dt=1/a",3,"1"]] ["rows",5]');
});

test("raw files come in pieces", () => {
  const map = ([piece]) => [[task.file, text(piece)]];
  const raw = only({ map }, { inputs: { main: { format: "raw" } } });
  expectPairs(run(raw, { a: "x\ny", b: "" }), '["a","x\\ny"] ["b",""]');
});

test("a skipped record leaves nothing behind", () => {
  function* map(line) {
    task.count("seen");
    task.emitTo("copy", line, null, { size: line.length });
    yield ["sum", 100];
    yield ["sum", { 1: 1, 2: 2 }[line]];
  }
  const input = Buffer.from("1\nx\n\xff\n2", "latin1");
  const result = run(only({ map, combine: add }), input, { skipBadRecords: true });
  expectPairs(result, '["sum",203]');
  assert.deepEqual(result.counters, { seen: 2 });
  expectPairs({ pairs: result.outputs["copy/size=1"] }, '["1",null] ["2",null]');
  assert.match(result.skipped.join("\n"), /cannot hold undefined\n.*not UTF-8/);
});

test("mistakes in a job are named", () => {
  for (const combine of [undefined, add]) {
    for (const pair of ["ab", ["a", 1, 2], 5, undefined]) {
      assert.throws(
        () => run(only({ map: () => [["a", 1], pair], combine }), "x"),
        /expected yield \[key, value\]/,
      );
    }
  }
  assert.throws(() => run(only({ reducer: listed })), /no setting "reducer"/);
  assert.throws(() => run(only({ map: async () => [] }), "x"), /cannot be async/);
});

test("the combiner keeps kinds of keys apart, and owns its values", () => {
  function* map(line) {
    const shared = [line];
    for (const key of ["1", 1, [1, 2], true]) yield [key, shared];
    shared.pop();
  }
  const combine = (a, b) => (a.push(...b), a);
  const expected = ['"1"', "1", "[1,2]", "true"].map((key) => `[${key},["a","b"]]`);
  expectPairs(run(only({ map, combine }), "a\nb"), expected.join(" "));
});

test("counts are right when the combiner's table overflows", () => {
  for (const distinct of [50, 500, 3000]) {
    const lines = Array.from({ length: 3000 }, (_, index) => `é${(index * 7) % distinct}`);
    const { pairs } = run(only({ map: words, combine: add }), lines, { memory: 100_000 });
    assert.deepEqual(
      pairs,
      [...new Set(lines)].sort().map((word) => [word, 3000 / distinct]),
    );
  }
});

test("a partitioner sees keys as a reducer does, and whole floats pass it as floats", () => {
  const floats = { map: (line) => [[new Float(Number(line)), 0]] };
  const partition = (key, reducers) => Math.floor(key) % reducers;
  for (const stages of [[{ ...floats, partition }], [floats, { partition }]]) {
    expectPairs(run(job({ stages }), "2.5\n2\n1.5"), "[1.5,0] [2,0] [2.5,0]");
  }
});

test("no record is in hand while the combining table drains", () => {
  const inHand = new Set();
  const partition = () => (inHand.add(current.attempt.item), 0);
  const lines = Array.from({ length: 200 }, (_, index) => `${index} ${index} ${index}`);
  run(only({ map: words, combine: add, partition }), lines, { memory: 16 << 10 });
  assert.deepEqual([...inHand], [undefined]);
});

test("columns that are named by numbers keep their order, or are refused", () => {
  const columns = [
    ["region", "text"],
    ["2025", "int"],
  ];
  assert.deepEqual(describeTable({ columns }).columns.map(Object.values), columns);
  assert.throws(() => describeTable({ columns: Object.fromEntries(columns) }), /place of the column 2025/);
});

test("the helper refuses text that it cannot read as the host would", () => {
  const inputs = { main: { format: "key-value:separator=;" } };
  assert.throws(() => run(only({}, { inputs }), "k;v"), /cannot read text as key-value:separator=;/);
});
