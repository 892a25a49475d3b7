/**
 * The SDK's per-record functions. A task uses the runtime's C, in `../native`, and unit tests use the portable code
 * here. The C hands rare types to the portable code, and tests check that the two give the same bytes.
 */

import { columnOf, encoded, fromUtf8, itemOf, toLatin1 } from "./bytes.ts";
import type { Column } from "./host.ts";
import { decodeKey, recodeKey, writeElement, writeKey } from "./keys.ts";
import { checkShape, type PairBuffer, type PairSettings, PortablePairBuffer } from "./pair-buffer.ts";
import { CalendarDate, Decimal, Descending, fromEpoch, type Key, type Value } from "./scalars.ts";
import { PortableTable, type Table } from "./table.ts";
import { decodeValue, writeValue } from "./values.ts";

/** Encodes, decodes, buffers and combines. `keys.ts` explains the sortable form of a key. */
export interface Codec {
  encodeKey(key: unknown, sortable?: boolean): Uint8Array;
  encodeValue(value: unknown): Uint8Array;
  /** A string whose equality and order match those of the key in a shuffle. */
  keyId(key: unknown): string;
  decodeValue(bytes: Uint8Array): Value;
  keyAt(column: Column, index: number): Key;
  valueAt(column: Column, index: number): Value;
  /** Undefined if the item is not UTF-8. */
  textAt(column: Column, index: number): string | undefined;
  recodeKeys(keys: Column, sortable: boolean): Column;
  newPairBuffer(settings: PairSettings): PairBuffer;
  /** `onFull` is called whenever the table has outgrown its budget, which is in bytes. */
  newTable(combine: (a: unknown, b: unknown) => unknown, budget: number, onFull: () => void): Table;
}

export const portable: Codec = {
  encodeKey: (key, sortable) => encoded((out) => writeKey(out, key, sortable), key),
  encodeValue: (value) => encoded(writeValue, value),
  keyId: (key) => toLatin1(portable.encodeKey(key, true)),
  decodeValue,
  keyAt: (column, index) => decodeKey(itemOf(column, index)),
  valueAt: (column, index) => decodeValue(itemOf(column, index)),
  textAt(column, index) {
    try {
      return fromUtf8(itemOf(column, index));
    } catch {
      return undefined;
    }
  },
  recodeKeys: (keys, sortable) =>
    columnOf(Array.from(keys.ends, (_, index) => recodeKey(itemOf(keys, index), sortable))),
  newPairBuffer: (settings) => new PortablePairBuffer(settings),
  newTable: (combine, budget, onFull) => new PortableTable(combine, budget, onFull),
};

/** The classes and fallback functions that the C code uses. */
const hooks = {
  Object,
  Descending,
  CalendarDate,
  Decimal,
  encodeElement: (item: unknown, depth: number, sortable: boolean) =>
    encoded((out) => writeElement(out, item, depth, sortable), item),
  encodeValue: (item: unknown, depth: number) => encoded((out) => writeValue(out, item, depth), item),
  decodeKey,
  decodeValue,
  fromEpoch,
  checkShape,
};

const native = (globalThis as { shuffleboxNative?: Codec & { setUp(given: object): void } }).shuffleboxNative;
native?.setUp(hooks);

export const codec: Codec = native ?? portable;
