// The runtime's C against the portable codec, which the SDK's unit tests hold to the vectors.

import { CalendarDate, Decimal, Descending, Float, Timestamp } from "shufflebox";

import vectors from "../../../guest-sdk/vectors.json";
import { columnOf } from "./.shufflebox/guest-sdk/js/src/bytes.ts";
import { codec, portable } from "./.shufflebox/guest-sdk/js/src/codec.ts";

const ROUNDS = 2000;
const pick = (items) => items[Math.floor(Math.random() * items.length)];
const nested = (depth, wrap) => (depth ? wrap(nested(depth - 1, wrap)) : 1.5);

const EDGES = [0, 5, 7, 8, 15, 16, 31, 32, 53, 56, 63, 64, 127, 128].flatMap((bits) =>
  [-1, 0, 1].flatMap((step) => [2 ** bits + step, -(2 ** bits) + step, 2n ** BigInt(bits) + BigInt(step)]),
);
const SCALARS = [
  [null, true, false],
  EDGES,
  [-0, 0.5, -0.5, -32, -33, 1e300, -1e300, 5e-324, 2 ** 40 + 0.25, NaN, Infinity, -Infinity, new Float(3)],
  [
    "",
    "a",
    "D!",
    "a\0b",
    "\0",
    "é",
    "\xff",
    "€😀",
    "\ufeff",
    "__proto__",
    "1",
    "x".repeat(31),
    "y".repeat(256),
  ],
  [[], [0], [0, 255], [0x44], [255, 0, 0]].map((bytes) => new Uint8Array(bytes)),
  [
    new Date(0),
    new Date(-1),
    new Date(2 ** 45),
    new Timestamp(1500, 7),
    new CalendarDate(-3),
    new CalendarDate(68),
  ],
  ["0", "-1", "1.50", "-12.3456", "0.00000000000001", "123456789012345678.9"].map(
    (text) => new Decimal(text),
  ),
];
const UNUSUAL = [
  ...[undefined, "\ud83d", new Set(), () => 1, Symbol(), new Date(NaN), Array(2), new Uint16Array(1)],
  ...[
    new Map([[1, 2]]),
    Object.create(null),
    new (class {
      field = 1;
    })(),
    new Proxy([1], {}),
  ],
  {
    get failing() {
      throw new RangeError("from a getter");
    },
  },
];
const DEEP = [64, 65, 66].flatMap((depth) => [
  nested(depth, (it) => [it]),
  nested(depth, (it) => new Descending(it)),
]);

function item(depth = 0) {
  const several = () => Array.from({ length: pick([0, 1, 2, 3, depth ? 1 : 17]) }, () => item(depth + 1));
  const chance = Math.random();
  if (chance < 0.01) return pick(UNUSUAL);
  if (depth > 2 || chance < 0.6) return pick(pick(SCALARS));
  if (chance < 0.7) return new Descending(item(depth + 1));
  return chance < 0.93
    ? several()
    : Object.fromEntries(several().map((it, at) => [pick(SCALARS[3]) + (at || ""), it]));
}

/** A text that differs for things of different types. */
function show(it) {
  if (typeof it !== "object" || it === null) return `${typeof it} ${Object.is(it, -0) ? "-0" : it}`;
  if (ArrayBuffer.isView(it)) return `${it.constructor.name} ${it.join()}`;
  const parts = it instanceof Map ? [...it] : Object.entries(it);
  return `${it.constructor.name} ${it instanceof Date ? Number(it) : ""} {${parts.flat().map(show)}}`;
}

function outcome(work, using) {
  try {
    return show(work(using));
  } catch (error) {
    return String(error);
  }
}

const fromHex = (hex) => Uint8Array.from(hex.match(/../g) ?? [], (digits) => parseInt(digits, 16));

function readKey(using, bytes) {
  const column = columnOf([bytes]);
  return [using.keyAt(column, 0), using.recodeKeys(column, true), using.recodeKeys(column, false)];
}

/** Adds pairs one by one, through a table if `combines`, and gives what comes of them. */
function buffer(using, pairs, combines) {
  const partition = (key) => (key === true ? JSON.parse("") : show(key).length);
  const out = using.newPairBuffer({
    isSortable: true,
    partition: combines ? undefined : partition,
    onFull() {},
  });
  const table = using.newTable(
    (a, b) => (Array.isArray(a) ? b : [b]),
    Infinity,
    () => {},
  );
  const errors = pairs.map((pair) => outcome(() => (combines ? table : out).add([pair])));
  const counts = table.drain(out);
  out.truncate(Math.max(out.count() - 1, 0));
  return [errors, counts, out.take(), out.count()];
}

function* comparisons() {
  for (const { hex } of vectors.keys) yield (using) => readKey(using, fromHex(hex));
  for (const { hex } of vectors.values) yield (using) => using.decodeValue(fromHex(hex));
  for (const hex of [
    "c0af",
    "e080af",
    "eda080",
    "f4908080",
    "f09f98",
    "80",
    "f09f9880",
    "6162636465666768c3a9",
  ]) {
    yield (using) => using.textAt(columnOf([fromHex("c3"), fromHex(hex), fromHex("80")]), 1);
  }
  for (let round = 0; round < ROUNDS; round++) {
    const it = round < UNUSUAL.length + DEEP.length ? [...UNUSUAL, ...DEEP][round] : item();
    yield (using) => [
      using.encodeKey(it),
      using.keyId(it),
      readKey(using, using.encodeKey(it, round % 2 === 0)),
    ];
    yield (using) => [using.encodeValue(it), using.decodeValue(using.encodeValue(it))];
  }
  yield (using) => [65_535, 65_536].map((length) => using.encodeValue("z".repeat(length)).subarray(0, 6));
  for (let round = 0; round < 10; round++) {
    const pairs = [...Array.from({ length: 40 }, () => [item(2), item(2)]), [1], "ab", [true, 1], [1, 2]];
    yield (using) => buffer(using, pairs, round % 2);
  }
}

function difference(native, expected) {
  const at = native.split("").findIndex((unit, index) => unit !== expected[index]);
  const [found, wanted] = [native, expected].map((text) =>
    JSON.stringify(text.slice(Math.max(at - 100, 0), at + 100)),
  );
  return `${found} should be ${wanted}`;
}

export function* compareCodecs() {
  if (codec === portable) throw new Error("the runtime has no native codec");
  let compared = 0;
  for (const work of comparisons()) {
    const [native, expected] = [outcome(work, codec), outcome(work, portable)];
    if (native !== expected) yield difference(native, expected);
    compared++;
  }
  yield compared > 2 * ROUNDS ? "agreed" : "compared too little";
}
