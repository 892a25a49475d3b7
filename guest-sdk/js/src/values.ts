/** Values as MessagePack, always in the shortest form. `docs/contract.md` lists the extensions. */

import { floatOf, fromUtf8, Reader, toUtf8, type Writer } from "./bytes.ts";
import { CalendarDate, checkDepth, Decimal, Descending, Float, fromEpoch, isInteger } from "./scalars.ts";
import { toNumberIfExact, toEpoch, unencodable, type Value } from "./scalars.ts";

const [TIMESTAMP, DATE, DECIMAL, BIG_INTEGER] = [0xff, 1, 2, 3];

export function writeValue(out: Writer, item: unknown, depth = 0): void {
  if (typeof item === "number") (isInteger(item) ? writeInteger : writeFloat)(out, item);
  else if (typeof item === "string") writeText(out, toUtf8(item));
  else if (typeof item === "bigint") writeInteger(out, toNumberIfExact(item));
  else if (typeof item === "boolean") out.byte(item ? 0xc3 : 0xc2);
  else if (item === null) out.byte(0xc0);
  else if (Array.isArray(item)) writeArray(out, item, depth);
  else if (item instanceof Uint8Array) writeBinary(out, item);
  else if (item instanceof Float) writeFloat(out, item.value);
  else if (item instanceof Descending) writeValue(out, item.value, depth);
  else if (item instanceof Date) writeTimestamp(out, ...toEpoch(item));
  else if (item instanceof CalendarDate) startExtension(out, DATE, 4).integer(item.days, 4);
  else if (item instanceof Decimal) writeAscii(out, DECIMAL, item.text);
  else if (item instanceof Map) writeMap(out, [...item], depth);
  else if (isRecord(item)) writeMap(out, Object.entries(item), depth);
  else throw unencodable("value", item);
}

/** Not a `Set`, a `Promise` or the like, whose content is not in its properties. */
function isRecord(item: unknown): item is object {
  return Object.prototype.toString.call(item) === "[object Object]";
}

function writeInteger(out: Writer, integer: number | bigint): void {
  if (integer >= -32 && integer < 128) return out.byte(Number(integer));
  for (let step = 0; step < 4; step++) {
    const range = 2 ** (8 << step);
    if (integer > 0 ? integer < range : integer >= -range / 2) {
      out.byte((integer > 0 ? 0xcc : 0xd0) + step);
      return out.integer(integer, 1 << step);
    }
  }
  writeAscii(out, BIG_INTEGER, String(integer));
}

function writeFloat(out: Writer, number: number): void {
  out.byte(0xcb);
  out.float(number);
}

/** Writes a type code and a length. `code` has a length of `size` bytes, and each following code doubles that width. */
function writeLength(out: Writer, code: number, size: number, length: number): void {
  if (length >= 256 ** size) return writeLength(out, code + 1, 2 * size, length);
  out.byte(code);
  out.integer(length, size);
}

function writeText(out: Writer, text: Uint8Array): void {
  if (text.length < 32) out.byte(0xa0 + text.length);
  else writeLength(out, 0xd9, 1, text.length);
  out.bytes(text);
}

function writeBinary(out: Writer, bytes: Uint8Array): void {
  writeLength(out, 0xc4, 1, bytes.length);
  out.bytes(bytes);
}

function writeArray(out: Writer, items: unknown[], depth: number): void {
  checkDepth("value", depth);
  if (items.length < 16) out.byte(0x90 + items.length);
  else writeLength(out, 0xdc, 2, items.length);
  for (const item of items) writeValue(out, item, depth + 1);
}

function writeMap(out: Writer, entries: unknown[][], depth: number): void {
  checkDepth("value", depth);
  if (entries.length < 16) out.byte(0x80 + entries.length);
  else writeLength(out, 0xde, 2, entries.length);
  for (const item of entries.flat()) writeValue(out, item, depth + 1);
}

function startExtension(out: Writer, kind: number, length: number): Writer {
  const fixed = [1, 2, 4, 8, 16].indexOf(length);
  if (fixed >= 0) out.byte(0xd4 + fixed);
  else writeLength(out, 0xc7, 1, length);
  out.byte(kind);
  return out;
}

function writeAscii(out: Writer, kind: number, text: string): void {
  startExtension(out, kind, text.length).bytes(toUtf8(text));
}

function writeTimestamp(out: Writer, seconds: number, nanoseconds: number): void {
  if (seconds < 0 || seconds >= 2 ** 34) {
    startExtension(out, TIMESTAMP, 12).integer(nanoseconds, 4);
    return out.integer(seconds, 8);
  }
  const size = nanoseconds || seconds >= 2 ** 32 ? 8 : 4;
  startExtension(out, TIMESTAMP, size).integer((BigInt(nanoseconds) << 34n) | BigInt(seconds), size);
}

export function decodeValue(data: Uint8Array): Value {
  return readValue(new Reader(data));
}

function readValue(input: Reader): Value {
  const code = input.data[input.at++];
  if (code < 0x80) return code;
  if (code < 0x90) return readMap(input, code - 0x80);
  if (code < 0xa0) return readArray(input, code - 0x90);
  if (code < 0xc0) return fromUtf8(input.bytes(code - 0xa0));
  if (code < 0xc4) return code === 0xc0 ? null : code === 0xc3;
  if (code < 0xc7) return input.bytes(input.unsigned(1 << (code - 0xc4))).slice();
  if (code < 0xca) return readExtension(input, input.unsigned(1 << (code - 0xc7)));
  if (code < 0xcc) return floatOf(input.bytes(4 << (code - 0xca)));
  if (code < 0xcf) return input.unsigned(1 << (code - 0xcc));
  if (code < 0xd0) return toNumberIfExact(input.bigUnsigned(8));
  if (code < 0xd4) return readSigned(input, 1 << (code - 0xd0));
  if (code < 0xd9) return readExtension(input, 1 << (code - 0xd4));
  if (code < 0xdc) return fromUtf8(input.bytes(input.unsigned(1 << (code - 0xd9))));
  if (code < 0xde) return readArray(input, input.unsigned(2 << (code - 0xdc)));
  if (code < 0xe0) return readMap(input, input.unsigned(2 << (code - 0xde)));
  return code - 256;
}

function readSigned(input: Reader, size: number): number | bigint {
  if (size === 8) return toNumberIfExact(BigInt.asIntN(64, input.bigUnsigned(8)));
  const unused = 32 - 8 * size;
  return (input.unsigned(size) << unused) >> unused;
}

function readArray(input: Reader, length: number): Value[] {
  const items = [];
  while (items.length < length) items.push(readValue(input));
  return items;
}

/** An object, or a `Map` if any name is not text. */
function readMap(input: Reader, length: number): object {
  const entries: [Value, Value][] = [];
  while (entries.length < length) entries.push([readValue(input), readValue(input)]);
  return entries.every(([name]) => typeof name === "string") ? Object.fromEntries(entries) : new Map(entries);
}

function readExtension(input: Reader, length: number): Value {
  const kind = input.unsigned(1);
  if (kind === TIMESTAMP) return readTimestamp(input, length);
  if (kind === DATE) return new CalendarDate(Number(readSigned(input, 4)));
  if (kind === DECIMAL) return new Decimal(fromUtf8(input.bytes(length)));
  if (kind === BIG_INTEGER) return BigInt(fromUtf8(input.bytes(length)));
  throw new RangeError(`a value holds the unknown extension ${kind}`);
}

function readTimestamp(input: Reader, length: number): Date {
  if (length === 12) {
    const nanoseconds = input.unsigned(4);
    return fromEpoch(Number(readSigned(input, 8)), nanoseconds);
  }
  const packed = input.bigUnsigned(length);
  return fromEpoch(Number(BigInt.asUintN(34, packed)), Number(packed >> 34n));
}
