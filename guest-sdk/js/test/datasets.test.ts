// tsc checks this file too, so each annotation and `@ts-expect-error` tests the types.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Dataset, Decimal, Descending, job, task, type Write } from "../src/index.ts";
import { type Files, type Options, run } from "../src/testing.ts";

const ORDER = { customer: "int?", status: "text", cents: "int" } as const;
const orders = Dataset.read("orders", ORDER);
const customers = Dataset.read("customers", { id: "int", name: "text" });
const inputs = {
  orders: [
    { customer: 1, status: "paid", cents: 250 },
    { customer: 2, status: "open", cents: 900 },
    { customer: 1, status: "paid", cents: 100 },
    { customer: null, status: "paid", cents: 5 },
  ],
  customers: [
    { id: 1, name: "Ada" },
    { id: 3, name: "Cy" },
  ],
};
const numbers = Dataset.lines().map(Number);
const upTo = (count: number) => Array.from({ length: count }, (_, index) => String(index));

/** The records, with the type that the dataset says that they have. */
function collect<T>(dataset: Dataset<T>, input: Files = [], options: Options = {}): T[] {
  const whole = dataset.map((record) => [record]).write();
  return (run(job(whole), input, { inputs, ...options }).records as [T][]).map(([record]) => record);
}

const sorted = (records: unknown[]) => records.map((record) => JSON.stringify(record)).sort();
const stepsOf = (write: Write | Write[], input: Files = [], options: Options = {}) =>
  run(job(write), input, { inputs, ...options }).stages.map((name) => name?.replace(/ at [^,]*/, ""));

test("a join, a sum and a top make three stages and a side", () => {
  const best = orders
    .filter((order) => order.status === "paid")
    .join(customers, "customer", "id")
    .map(([order, customer]) => [customer.name, order.cents])
    .sumByKey()
    .top(3, ([, cents]) => new Descending(cents));
  assert.deepEqual(collect(best) satisfies [string, number][], [["Ada", 350]]);
  assert.deepEqual(stepsOf(best.write()), ["join, right side", "sumByKey", "top"]);
});

test("steps of one record are fused, and a dataset that is used twice is computed once", () => {
  const words = Dataset.lines().flatMap(function* (line) {
    task.count("lines");
    yield* line.split(" ");
  });
  assert.deepEqual(stepsOf(words.filter(Boolean).map(String).write()), ["write"]);
  const both = run(job([words.write(), words.distinct().write({ to: "unique" })]), "b a\nb");
  assert.deepEqual(
    [both.records, both.outputs.unique.length, both.counters],
    [["b", "a", "b"], 2, { lines: 2 }],
  );
});

test("each kind of join gives the same records, however it runs", () => {
  const row = (index: number) => ({ key: index % 7 ? Math.floor(index / 3) : null, value: index });
  const left = Array.from({ length: 90 }, (_, index) => row(index));
  const right = [
    ...left.slice(60),
    ...Array.from({ length: 30 }, (_, index) => ({ key: index ? 25 : 99, value: index })),
  ];
  const matches = (one: (typeof left)[0], others: typeof left) =>
    others.filter(({ key }) => key !== null && key === one.key);
  const inner = left.flatMap((one) => matches(one, right).map((other) => [one, other]));
  const alone = left.filter((one) => !matches(one, right).length);
  const outer = [...inner, ...alone.map((one) => [one, null])];
  const [a, b] = ["left", "right"].map((name) => Dataset.read(name, { key: "int?", value: "int" }));
  const cases = [
    [a.join(b, "key"), inner],
    [b.join(a, ["key"]), inner.map((pair) => pair.toReversed())],
    [a.leftJoin(b, "key"), outer],
    [
      a.fullJoin(b, "key"),
      [...outer, ...right.filter((it) => !matches(it, left).length).map((it) => [null, it])],
    ],
    [a.semiJoin(b, "key"), left.filter((one) => matches(one, right).length)],
    [a.antiJoin(b, "key"), alone],
    [a.join(a, "value"), left.map((one) => [one, one])],
  ] as [Dataset<unknown>, unknown[]][];
  // With the least memory, the hot key's records are spilled.
  for (const memory of [1 << 28, 20_000, 2000]) {
    for (const [joined, expected] of cases) {
      assert.deepEqual(sorted(collect(joined, [], { inputs: { left, right }, memory })), sorted(expected));
    }
  }
  const steps = stepsOf(a.join(b, "key").write(), [], { inputs: { left, right }, memory: 20_000 });
  assert.deepEqual(steps, ["join, right side", "join, filter of keys", "join"]);
});

test("a join matches keys by value", () => {
  const left = [1, 0.5, "a", 2 ** 60, 7].map((key) => ({ key }));
  const right = [new Decimal("1.00"), new Decimal("0.50"), Uint8Array.of(97), 2n ** 60n, "7"].map((key) => ({
    key,
  }));
  const [a, b] = ["left", "right"].map((name) => Dataset.read<{ key: number }>(name));
  for (const memory of [1 << 28, 1000]) {
    assert.deepEqual(collect(a.antiJoin(b, "key"), [], { inputs: { left, right }, memory }), [{ key: 7 }]);
  }
});

test("a join matches a decimal with the float that prints the same digits, however small", () => {
  const left = [0.1, 1e-7, -2.5e-10, 0.3].map((key) => ({ key }));
  const decimals = ["0.10", "0.0000001", "-0.00000000025", "0.299999999999999989"];
  const right = decimals.map((text) => ({ key: new Decimal(text) }));
  const [a, b] = ["left", "right"].map((name) => Dataset.read<{ key: number }>(name));
  for (const memory of [1 << 28, 1000]) {
    assert.deepEqual(collect(a.antiJoin(b, "key"), [], { inputs: { left, right }, memory }), [{ key: 0.3 }]);
  }
});

test("aggregates pass over null, and keep the shape that they were asked in", () => {
  const byStatus = orders.groupBy("status").aggregate((all) => ({
    count: all.count(),
    mean: all.mean("customer"),
    most: all.max((order) => order.cents / 100),
    least: all.min("status"),
  }));
  type Totals = { count: number; mean: number | null; most: number; least: string };
  assert.deepEqual(collect(byStatus) satisfies [string, Totals][], [
    ["open", { count: 1, mean: 2, most: 9, least: "open" }],
    ["paid", { count: 3, mean: 1, most: 2.5, least: "paid" }],
  ]);
  const extremes = numbers.aggregate((all) => [
    all.min((it) => it),
    all.max((it) => it),
    all.sum(() => null),
  ]);
  assert.deepEqual(collect(extremes, "x\n3\n0.5\nx"), [[0.5, 3, null]]);
  assert.deepEqual(collect(numbers.aggregate((all) => all.count())) satisfies number[], []);
  const product = numbers.aggregate((all) =>
    all.custom({ start: (it) => it, merge: (a: number, b) => a * b }),
  );
  assert.deepEqual(collect(product, "2\n3\n4"), [24]);
});

test("sums of integers and decimals are exact", () => {
  const total = <T extends number | bigint | Decimal>(parse: (line: string) => T, text: string) =>
    collect(
      Dataset.lines()
        .map((line) => [0, parse(line)])
        .sumByKey(),
      text,
    )[0][1];
  assert.equal(total(Number, "9007199254740991\n2"), 9007199254740993n);
  assert.equal(total(Number, "0.5\n2"), 2.5);
  assert.deepEqual(
    total((line) => new Decimal(line), "0.1\n0.20\n-0.305"),
    new Decimal("-0.005"),
  );
  const texts = Dataset.lines().map((line) => [0, line]);
  // @ts-expect-error Strings cannot be summed.
  assert.throws(() => collect(texts.sumByKey(), "a"), /can be summed/);
});

test("sort and top order numbers by value, and keep the order of equal keys", () => {
  const lines = upTo(500).map((line) => String(((Number(line) * 37) % 500) / 4));
  const expected = lines.map(Number).sort((a, b) => Math.floor(a) / 2 - Math.floor(b) / 2);
  const key = (number: number) => Math.floor(number) / 2;
  assert.deepEqual(collect(numbers.sort(key), lines), expected);
  for (const options of [{}, { memory: 10_000 }, { skipBadRecords: true }]) {
    for (const count of [0, 6, 600]) {
      assert.deepEqual(collect(numbers.top(count, key), lines, options), expected.slice(0, count));
    }
  }
});

test("groups stream their values, and keys keep their shape", () => {
  const byParity = numbers.groupBy((number) => [number % 2]);
  const listed = byParity.mapGroups((key, values) => [key, [...values]]);
  assert.deepEqual(collect(listed, "1\n2\n3") satisfies [[number], number[]][], [
    [[0], [2]],
    [[1], [1, 3]],
  ]);
  assert.deepEqual(
    collect(
      byParity.flatMapGroups(([odd], values) => (odd ? values : null)),
      "1\n2\n3",
    ),
    [1, 3],
  );
  const longest = Dataset.lines()
    .map((line) => [line[0], line])
    .reduceByKey((a, b) => (a.length < b.length ? b : a));
  assert.deepEqual(collect(longest, "a\nabc\nb"), [
    ["a", "abc"],
    ["b", "b"],
  ]);
});

test("union keeps duplicates, and distinct compares whole records", () => {
  assert.deepEqual(collect(numbers.union(numbers.filter((it) => it > 1)), "1\n2").sort(), [1, 2, 2]);
  const parsed = Dataset.lines().map((line) => JSON.parse(line));
  const lines = ['{"a":1,"b":[2]}', '{"b":[2],"a":1}', '["a",1,"b",[2]]', "[1]", "1", "null", "null"];
  assert.equal(collect(parsed.distinct(), lines).length, 5);
});

test("samples have about their share, and are independent", () => {
  assert.ok(Math.abs(collect(numbers.sample(0.5).sample(0.5), upTo(4000)).length - 1000) < 120);
  assert.deepEqual(
    [0, 1].map((fraction) => collect(numbers.sample(fraction), upTo(50)).length),
    [0, 50],
  );
});

test("rows fill columns by name, in folders and named outputs", () => {
  const paid = orders.filter((order) => order.customer === 1);
  const writes = [
    paid.write(),
    paid.write({ to: "cents", columns: { cents: "int" }, folders: { state: "status" } }),
  ];
  const { records, outputs } = run(job(writes), [], { inputs });
  assert.deepEqual(records, [
    [1, "paid", 250],
    [1, "paid", 100],
  ]);
  assert.deepEqual(outputs["cents/state=paid"], [
    [[], [250]],
    [[], [100]],
  ]);
  assert.deepEqual(run(job(Dataset.readPairs().writePairs()), [[["a", 1], null]]).pairs, [[["a", 1], null]]);
});

test("an input that is read twice gives each reader its own columns", () => {
  const statuses = Dataset.read("orders", { status: "text" }).distinct();
  assert.deepEqual(collect(statuses.semiJoin(orders, "status")), [{ status: "open" }, { status: "paid" }]);
});

test("a skipped record's error names its step and line", () => {
  const parsed = Dataset.lines().flatMap((line) => [1, JSON.parse(line)]);
  const { records, skipped } = run(job(parsed.aggregate((all) => all.count()).write()), "1\n{", {
    skipBadRecords: true,
  });
  assert.deepEqual(records, [2]);
  assert.match(skipped[0], /^flatMap at datasets\.test\.ts:\d+: SyntaxError/);
});

test("mistakes are named, by the compiler and at run time", () => {
  const fails = (write: Write | Write[], message: RegExp) =>
    assert.throws(() => run(job(write), "1", { inputs }), message);
  // @ts-expect-error No such field.
  fails(orders.sort("price").write(), /no field "price"/);
  // @ts-expect-error The right side has no such field.
  fails(orders.join(customers, "customer").write(), /no field "customer"/);
  // @ts-expect-error No such field.
  fails(orders.write({ columns: { price: "int" } }), /no field "price"/);
  // @ts-expect-error The records are not pairs.
  fails(numbers.reduceByKey(Math.max).write(), /must be \[key, value\]/);
  // @ts-expect-error It returns nothing.
  fails(numbers.map(() => undefined).write(), /returned undefined/);
  // @ts-expect-error The customer may be null.
  fails(orders.map((order) => order.customer.toFixed()).write(), /null/);
  // @ts-expect-error A dataset must be written.
  fails(orders, /write\(\)/);
  fails(
    Dataset.lines()
      .flatMap((line) => line)
      .write(),
    /got a string/,
  );
  fails(Dataset.read("orders", { customer: "int" }).write(), /declare it as "int\?"/);
  fails([orders.write(), customers.write()], /same output/);
  fails([orders.write(), Dataset.lines("orders").write({ to: "lines" })], /another kind of record/);
  fails([orders.write(), Dataset.read("orders", { cents: "text" }).write({ to: "a" })], /another type/);
  assert.throws(() => numbers.sample(2), /not from 0 to 1/);
  assert.throws(() => numbers.top(-1, String), /not a count/);
});
