import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { encoded } from "../src/bytes.ts";
import { portable } from "../src/codec.ts";
import { CalendarDate, Decimal, Descending, Float, Timestamp } from "../src/index.ts";
import { decodeKey, recodeKey, writeKey } from "../src/keys.ts";
import { decodeValue, writeValue } from "../src/values.ts";

const vectors = JSON.parse(readFileSync(new URL("../../vectors.json", import.meta.url), "utf8"));
const fromHex = (hex) => new Uint8Array(Buffer.from(hex, "hex"));

/** An item as a job would write it, or with `reading`, as a job gets it back. */
function native(item, reading = {}) {
  if (item === null) return null;
  const [[kind, content]] = Object.entries(item);
  const inner = (item) => native(item, reading);
  return {
    bool: Boolean,
    text: String,
    bytes: fromHex,
    int: (text) => (Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text)),
    float: (text) => new Float(Number(text.replace("inf", "Infinity"))),
    decimal: (text) => new Decimal(text),
    date: (days) => new CalendarDate(days),
    timestamp([seconds, nanoseconds]) {
      const milliseconds = seconds * 1000 + Math.floor(nanoseconds / 1e6);
      return nanoseconds % 1e6 ? new Timestamp(milliseconds, nanoseconds % 1e6) : new Date(milliseconds);
    },
    tuple: (items) => items.map(inner),
    map: (entries) => Object.fromEntries(entries.map(([name, value]) => [name, inner(value)])),
    descending: (item) => new Descending(inner(item)),
    ...reading,
  }[kind](content);
}

const readFloat = { float: (text) => native({ float: text }).value };
const readKeyFloat = { float: (text) => readFloat.float(text) + 0 };
const readDecimal = { decimal: (text) => new Decimal(text.replace(/(\.\d*?)0*$/, "$1").replace(/\.$/, "")) };

test("keys match the vectors", () => {
  for (const { key, hex } of vectors.keys) {
    assert.deepEqual(encoded(writeKey, native({ tuple: key })), fromHex(hex));
    const decoded = decodeKey(fromHex(hex));
    const expected = native({ tuple: key }, { ...readKeyFloat, ...readDecimal });
    assert.deepEqual(Array.isArray(decoded) ? decoded : [decoded], expected);
  }
});

test("values match the vectors", () => {
  for (const { value, hex } of vectors.values) {
    assert.deepEqual(encoded(writeValue, native(value)), fromHex(hex));
    assert.deepEqual(decodeValue(fromHex(hex)), native(value, readFloat));
  }
});

test("long values read back", () => {
  for (const length of [255, 256, 65_535, 65_536]) {
    const map = new Map(Array.from({ length }, (_, index) => [index, null]));
    for (const value of ["x".repeat(length), new Uint8Array(length), Array(length).fill(1), map]) {
      assert.deepEqual(decodeValue(encoded(writeValue, value)), value);
    }
  }
});

test("a number is an integer only if it is whole and exact", () => {
  for (const write of [writeKey, writeValue]) {
    for (const integer of [0, -7, 300, 2 ** 53 - 1]) {
      assert.deepEqual(encoded(write, integer), encoded(write, BigInt(integer)));
    }
    for (const float of [1.5, 2 ** 53, NaN]) {
      assert.deepEqual(encoded(write, float), encoded(write, new Float(float)));
    }
  }
});

test("both zeros are one key, and a stored negative zero still reads", () => {
  assert.deepEqual(encoded(writeKey, [-0, new Float(-0)]), encoded(writeKey, [0, new Float(0)]));
  assert.equal(decodeKey(fromHex("217fffffffffffffff")), -0);
  assert.equal(decodeValue(encoded(writeValue, -0)), -0);
});

test("what cannot be encoded is named", () => {
  const cycle = [];
  cycle.push(cycle);
  for (const write of [writeKey, writeValue]) {
    assert.throws(() => encoded(write, [undefined]), /cannot hold undefined/);
    assert.throws(() => encoded(write, new Set()), /cannot hold Set/);
    assert.throws(() => encoded(write, new Date("soon")), /invalid Date/);
    assert.throws(() => encoded(write, "\ud83d"), /surrogate/);
    assert.throws(() => encoded(write, cycle), /at most 64 deep/);
  }
  assert.throws(() => CalendarDate.parse("2026-02-30"), /not a date/);
  assert.equal(String(CalendarDate.parse("2026-01-02")), "2026-01-02");
});

test("in a shuffle, numbers sort by value wherever they are in a key", () => {
  const numbers = [-Infinity, -1e300, -(2n ** 64n), -(2 ** 53), -256, -255.5, -1, -5e-324, 0, 0.5, 1];
  numbers.push(1.5, 255.5, 256, 2 ** 53 - 1, 2 ** 53, 2n ** 53n + 1n, 1e30, 2n ** 127n, 1e300, Infinity, NaN);
  const last = new Decimal("9".repeat(30));
  const ascending = [
    (it) => it,
    (it, rest) => [it, rest],
    (it, rest) => [[it, rest]],
    (it) => ["a", [it], null],
  ];
  const descending = [(it, rest) => [new Descending(it), rest], (it, rest) => new Descending([it, rest])];
  for (const shape of [...ascending, ...descending]) {
    const ordered = ascending.includes(shape) ? numbers : numbers.toReversed();
    // What follows a number must not matter.
    for (const rests of [
      [last, null],
      [null, last],
    ]) {
      for (let index = 1; index < ordered.length; index++) {
        const [before, after] = [index - 1, index].map((at, side) =>
          portable.keyId(shape(ordered[at], rests[side])),
        );
        assert.ok(before < after, `${ordered[index]} in ${shape}`);
      }
    }
  }
});

test("a key's sortable form reads the same, and turns back into the plain one", () => {
  for (const { key, hex } of vectors.keys) {
    const sortable = portable.encodeKey(native({ tuple: key }), true);
    assert.deepEqual(decodeKey(sortable), decodeKey(fromHex(hex)));
    assert.deepEqual(recodeKey(fromHex(hex), true), sortable);
    assert.deepEqual(recodeKey(sortable, false), fromHex(hex));
  }
});
