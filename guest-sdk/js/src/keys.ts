/**
 * Keys as FoundationDB tuples, whose bytes sort as the keys do. `docs/contract.md` has the table.
 *
 * In that encoding, every integer sorts before every float. JavaScript has one type for both, so a shuffle gets the
 * **sortable** form, in which a float is prefixed with its floor and the byte 0x44, which is above all type codes:
 *
 *     2      15 02
 *     2.5    15 02  44  21 c0 04 00 00 00 00 00 00
 *     3      15 03
 *
 * Integers stay as they are, so they go to the same reducers as in other languages. Reducers write the plain form again.
 */

import { encoded, floatOf, fromUtf8, Reader, toUtf8, type Writer } from "./bytes.ts";
import { CalendarDate, checkDepth, Decimal, Descending, Float, fromEpoch } from "./scalars.ts";
import { type Key, toNumberIfExact, toEpoch, unencodable } from "./scalars.ts";

const [NULL, BYTES, TEXT, NESTED] = [0x00, 0x01, 0x02, 0x05];
const [LONG_NEGATIVE, ZERO, LONG_POSITIVE] = [0x0b, 0x14, 0x1d];
const [FLOAT, FALSE, TRUE] = [0x21, 0x26, 0x27];
const [DESCENDING, TIMESTAMP, DATE, DECIMAL] = [0x40, 0x41, 0x42, 0x43];
const FRACTION = 0x44;

const LARGEST_INTEGER = 2n ** 128n - 1n;
const DECIMAL_PLACES = 38;
const DECIMAL_ONE = 10n ** BigInt(DECIMAL_PLACES);

export function writeKey(out: Writer, key: unknown, sortable = false): void {
  if (Array.isArray(key)) for (const item of key) writeElement(out, item, 0, sortable);
  else writeElement(out, key, 0, sortable);
}

export function writeElement(out: Writer, item: unknown, depth: number, sortable: boolean): void {
  if (typeof item === "string") writeEscaped(out, TEXT, toUtf8(item));
  else if (Number.isSafeInteger(item)) writeInteger(out, item as number);
  else if (typeof item === "number") writeFloat(out, item, sortable);
  else if (typeof item === "bigint") writeInteger(out, item);
  else if (typeof item === "boolean") out.byte(item ? TRUE : FALSE);
  else if (item === null) out.byte(NULL);
  else if (item instanceof Uint8Array) writeEscaped(out, BYTES, item);
  else if (item instanceof Descending) writeDescending(out, item.value, depth, sortable);
  else if (Array.isArray(item)) writeNested(out, item, depth, sortable);
  else if (item instanceof Float) writeFloat(out, item.value, sortable);
  else if (item instanceof Date) writeIntegers(out, TIMESTAMP, toEpoch(item));
  else if (item instanceof CalendarDate) writeIntegers(out, DATE, [item.days]);
  else if (item instanceof Decimal) writeIntegers(out, DECIMAL, splitDecimal(item));
  else throw unencodable("key", item);
}

function writeEscaped(out: Writer, code: number, content: Uint8Array): void {
  out.byte(code);
  for (let zero; (zero = content.indexOf(0)) >= 0; content = content.subarray(zero + 1)) {
    out.bytes(content.subarray(0, zero + 1));
    out.byte(0xff);
  }
  out.bytes(content);
  out.byte(0);
}

function writeInteger(out: Writer, integer: number | bigint): void {
  const [negative, magnitude] = integer < 0 ? [true, -integer] : [false, integer];
  const size = magnitude ? Math.ceil(magnitude.toString(16).length / 2) : 0;
  if (size > 16) throw new RangeError("an integer in a key may have at most 128 bits");
  if (size <= 8) out.byte(negative ? ZERO - size : ZERO + size);
  else out.bytes(negative ? [LONG_NEGATIVE, size ^ 0xff] : [LONG_POSITIVE, size]);
  out.integer(magnitude, size);
  if (negative) out.invertFrom(out.length - size);
}

function writeIntegers(out: Writer, code: number, integers: (number | bigint)[]): void {
  out.byte(code);
  for (const integer of integers) writeInteger(out, integer);
}

/**
 * Writes a float's prefix in the sortable form. NaN and floats beyond 128 bits use the largest or smallest integer as
 * their floor.
 */
function writeFloor(out: Writer, number: number): void {
  const outermost = number < 0 ? -LARGEST_INTEGER : LARGEST_INTEGER;
  writeInteger(out, Math.abs(number) < 2 ** 128 ? BigInt(Math.floor(number)) : outermost);
  out.byte(FRACTION);
}

function writeFloat(out: Writer, number: number, sortable: boolean): void {
  if (sortable) writeFloor(out, number);
  out.byte(FLOAT);
  const start = out.length;
  // Both zeros are one key.
  out.float(number === 0 ? 0 : number);
  if (out.data[start] & 0x80) out.invertFrom(start);
  else out.data[start] |= 0x80;
}

function writeDescending(out: Writer, item: unknown, depth: number, sortable: boolean): void {
  checkDepth("key", depth);
  out.byte(DESCENDING);
  const start = out.length;
  writeElement(out, item, depth + 1, sortable);
  out.byte(0);
  out.invertFrom(start);
}

function writeNested(out: Writer, items: unknown[], depth: number, sortable: boolean): void {
  checkDepth("key", depth);
  out.byte(NESTED);
  for (const item of items) {
    writeElement(out, item, depth + 1, sortable);
    if (item === null) out.byte(0xff);
  }
  out.byte(0);
}

/** Splits a decimal into its floor, and its remainder scaled by 10^38. */
function splitDecimal({ text }: Decimal): bigint[] {
  const [whole, fraction = ""] = text.split(".");
  const places = fraction.replace(/0+$/, "").padEnd(DECIMAL_PLACES, "0");
  if (places.length > DECIMAL_PLACES) {
    throw new RangeError(`a decimal in a key may have at most ${DECIMAL_PLACES} places`);
  }
  const scaled = BigInt(whole + places);
  const remainder = ((scaled % DECIMAL_ONE) + DECIMAL_ONE) % DECIMAL_ONE;
  return [(scaled - remainder) / DECIMAL_ONE, remainder];
}

function joinDecimal(floor: bigint, remainder: bigint): Decimal {
  const scaled = floor * DECIMAL_ONE + remainder;
  const magnitude = scaled < 0 ? -scaled : scaled;
  const places = String(magnitude % DECIMAL_ONE).padStart(DECIMAL_PLACES, "0");
  return new Decimal(`${scaled < 0 ? "-" : ""}${magnitude / DECIMAL_ONE}.${places}`.replace(/\.?0*$/, ""));
}

/** Reads either form. An array of one comes back as its element, unless that is an array too. */
export function decodeKey(data: Uint8Array): Key {
  const input = new Reader(data);
  const items: Key[] = [];
  while (input.at < data.length) items.push(readElement(input));
  return items.length === 1 && !Array.isArray(items[0]) ? items[0] : items;
}

function isIntegerCode(code: number): boolean {
  return code >= LONG_NEGATIVE && code <= LONG_POSITIVE;
}

/** Passes over the floor of a float in the sortable form, if one starts here. */
function skipFloor(input: Reader): void {
  const start = input.at;
  if (!isIntegerCode(input.data[start])) return;
  readInteger(input);
  input.at = input.data[input.at] === FRACTION ? input.at + 1 : start;
}

function readElement(input: Reader): Key {
  skipFloor(input);
  const code = input.data[input.at];
  if (isIntegerCode(code)) return readInteger(input);
  input.at++;
  if (code === TEXT) return fromUtf8(readEscaped(input));
  if (code === BYTES) return readEscaped(input).slice();
  if (code === NULL) return null;
  if (code === FALSE || code === TRUE) return code === TRUE;
  if (code === FLOAT) return readFloat(input.bytes(8));
  if (code === NESTED) return readNested(input);
  if (code === DESCENDING) return readDescending(input);
  if (code === TIMESTAMP) return fromEpoch(Number(readInteger(input)), Number(readInteger(input)));
  if (code === DATE) return new CalendarDate(Number(readInteger(input)));
  if (code === DECIMAL) return joinDecimal(BigInt(readInteger(input)), BigInt(readInteger(input)));
  throw new RangeError(`a key holds the unknown type code ${code}`);
}

function readEscaped(input: Reader): Uint8Array {
  const { data, at: start } = input;
  const firstZero = data.indexOf(0, start);
  let end = firstZero;
  while (data[end + 1] === 0xff) end = data.indexOf(0, end + 2);
  input.at = end + 1;
  const content = data.subarray(start, end);
  return end === firstZero ? content : content.filter((_, at) => content[at - 1] !== 0);
}

function readInteger(input: Reader): number | bigint {
  const code = input.unsigned(1);
  let size = Math.abs(code - ZERO);
  if (size <= 6) return input.unsigned(size) - (code < ZERO ? 256 ** size - 1 : 0);
  if (size > 8) size = input.unsigned(1) ^ (code < ZERO ? 0xff : 0);
  return toNumberIfExact(input.bigUnsigned(size) - (code < ZERO ? 256n ** BigInt(size) - 1n : 0n));
}

function readFloat(bits: Uint8Array): number {
  return bits[0] & 0x80 ? -floatOf(bits) : floatOf(bits.map((byte) => ~byte));
}

function readNested(input: Reader): Key[] {
  const items: Key[] = [];
  while (input.data[input.at] !== NULL || input.data[input.at + 1] === 0xff) {
    const item = readElement(input);
    if (item === null) input.at++;
    items.push(item);
  }
  input.at++;
  return items;
}

function readDescending(input: Reader): Descending {
  const inverse = inverseOf(input);
  const item = readElement(inverse);
  input.at += inverse.at + 1;
  return new Descending(item);
}

function inverseOf({ data, at }: Reader): Reader {
  return new Reader(data.subarray(at).map((byte) => ~byte));
}

/**
 * Converts a key to the sortable or the plain form. It works on bytes, since decoding would turn the float 2.0 into the
 * integer 2.
 */
export function recodeKey(key: Uint8Array, sortable: boolean): Uint8Array {
  return encoded((out, input) => {
    while (input.at < key.length) recodeElement(out, input, sortable);
  }, new Reader(key));
}

function recodeElement(out: Writer, input: Reader, sortable: boolean): void {
  skipFloor(input);
  const start = input.at;
  const code = input.data[input.at++];
  if (code === FLOAT) return writeFloat(out, readFloat(input.bytes(8)), sortable);
  if (code === NESTED) return recodeNested(out, input, sortable);
  if (code === DESCENDING) return recodeDescending(out, input, sortable);
  input.at = start;
  readElement(input);
  out.bytes(input.data.subarray(start, input.at));
}

function recodeNested(out: Writer, input: Reader, sortable: boolean): void {
  out.byte(NESTED);
  while (input.data[input.at] !== NULL || input.data[input.at + 1] === 0xff) {
    if (input.data[input.at] === NULL) out.bytes(input.bytes(2));
    else recodeElement(out, input, sortable);
  }
  out.bytes(input.bytes(1));
}

function recodeDescending(out: Writer, input: Reader, sortable: boolean): void {
  out.byte(DESCENDING);
  const [start, inverse] = [out.length, inverseOf(input)];
  recodeElement(out, inverse, sortable);
  out.byte(0);
  out.invertFrom(start);
  input.at += inverse.at + 1;
}
