import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { encoded } from "../src/bytes.ts";
import { CalendarDate, Decimal, Descending, Float, Timestamp } from "../src/index.ts";
import { decodeKey, writeKey } from "../src/keys.ts";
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
