/** Writing and reading bytes, one item or a column of them. */

import type { Column } from "./host.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function toUtf8(text: string): Uint8Array {
  const bytes = encoder.encode(text);
  if (bytes.length !== text.length && !text.isWellFormed()) {
    throw new RangeError("a string holds half of a surrogate pair, which has no UTF-8");
  }
  return bytes;
}

export function fromUtf8(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/** Maps each byte to one character, so that bytes can be compared, split and used as keys like strings. */
export function toLatin1(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
}

/** A view of one item. */
export function itemOf({ data, ends }: Column, index: number): Uint8Array {
  const start = index ? ends[index - 1] : 0;
  return data.subarray(start, ends[index] ?? start);
}

export function columnOf(items: readonly Uint8Array[]): Column {
  const out = new Writer();
  for (const item of items) {
    out.bytes(item);
    out.end();
  }
  return out.take();
}

/** Builds a column: write an item's bytes, then `end` it. */
export class Writer {
  data = new Uint8Array(64);
  length = 0;
  readonly ends: number[] = [];

  byte(byte: number): void {
    if (this.length === this.data.length) this.#grow(1);
    this.data[this.length++] = byte;
  }

  bytes(bytes: ArrayLike<number>): void {
    if (this.length + bytes.length > this.data.length) this.#grow(bytes.length);
    this.data.set(bytes, this.length);
    this.length += bytes.length;
  }

  /** Big-endian, in two's complement. */
  integer(integer: number | bigint, size: number): void {
    if (typeof integer === "number" && size <= 4) {
      for (let shift = 8 * size - 8; shift >= 0; shift -= 8) this.byte(integer >> shift);
    } else {
      for (let shift = 8 * size - 8; shift >= 0; shift -= 8) {
        this.byte(Number((BigInt(integer) >> BigInt(shift)) & 0xffn));
      }
    }
  }

  float(number: number): void {
    scratch.setFloat64(0, number);
    if (Number.isNaN(number)) scratch.setBigUint64(0, 0x7ff8n << 48n);
    this.bytes(scratchBytes);
  }

  invertFrom(start: number): void {
    for (let at = start; at < this.length; at++) this.data[at] ^= 0xff;
  }

  end(): void {
    this.ends.push(this.length);
  }

  /** Keeps the first `items` items, and drops the rest, including a half-written one. */
  truncate(items: number): void {
    this.ends.length = items;
    this.length = items ? this.ends[items - 1] : 0;
  }

  take(): Column {
    const column = { data: this.data.slice(0, this.length), ends: new Uint32Array(this.ends) };
    this.truncate(0);
    return column;
  }

  #grow(more: number): void {
    const larger = new Uint8Array(2 * (this.length + more));
    larger.set(this.data);
    this.data = larger;
  }
}

const scratchBytes = new Uint8Array(8);
const scratch = new DataView(scratchBytes.buffer);

export function floatOf(bytes: Uint8Array): number {
  scratchBytes.set(bytes);
  return bytes.length === 4 ? scratch.getFloat32(0) : scratch.getFloat64(0);
}

/** A position in bytes that are being decoded. */
export class Reader {
  at = 0;

  constructor(readonly data: Uint8Array) {}

  bytes(length: number): Uint8Array {
    return this.data.subarray(this.at, (this.at += length));
  }

  /** Big-endian, of up to six bytes. */
  unsigned(size: number): number {
    let number = 0;
    while (size-- > 0) number = number * 256 + this.data[this.at++];
    return number;
  }

  bigUnsigned(size: number): bigint {
    return this.bytes(size).reduce((number, byte) => (number << 8n) | BigInt(byte), 0n);
  }
}

/** Encodes one item with `write`, and returns the bytes. */
export function encoded<T>(write: (out: Writer, item: T) => void, item: T): Uint8Array {
  const out = new Writer();
  write(out, item);
  return out.data.slice(0, out.length);
}
