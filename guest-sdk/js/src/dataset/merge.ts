/**
 * Pairs up one key's values in the reducer of a shuffled join.
 *
 * The values of one side come first, and are held. Those of the other then stream past them. If the held values outgrow
 * a block of memory, they are spilled to the worker's disk. The other side's are then gathered into blocks too, and each
 * of those is paired with every spilled block: a block nested-loop join, in bounded memory.
 */

import { codec } from "../codec.ts";
import { running } from "../task.ts";

/** The memory overhead of each value in a block. */
const VALUE_BYTES = 200;

/** Encoded records, with the memory that they take. */
class Block {
  readonly values: Uint8Array[] = [];
  #bytes = 0;

  /** Appends a value, and returns whether the block is now full. */
  add(record: unknown): boolean {
    const value = codec.encodeValue(record);
    this.values.push(value);
    this.#bytes += value.length + VALUE_BYTES;
    return this.#bytes >= running().context.memory / 32;
  }
}

/** The records of the side that comes first. */
class Held {
  count = 0;
  spilledBlocks = 0;
  #latest = new Block();

  add(record: unknown): void {
    this.count++;
    if (!this.#latest.add(record)) return;
    running().host.writeBlock(codec.encodeValue(this.#latest.values));
    [this.spilledBlocks, this.#latest] = [this.spilledBlocks + 1, new Block()];
  }

  forEach(visit: (value: Uint8Array) => void): void {
    for (let index = 0; index < this.spilledBlocks; index++) {
      (codec.decodeValue(running().host.readBlock(index)) as Uint8Array[]).forEach(visit);
    }
    this.#latest.values.forEach(visit);
  }
}

/** How a join treats a key's values. */
export interface Matching {
  /** Whether the key holds a null. */
  matchesNothing: boolean;
  /** Whether only the existence of a match matters, so that one value of the first side is enough. */
  isExistenceJoin: boolean;
  /** Whether the first side's values are wanted if they have no match. */
  keepsFirst: boolean;
}

/**
 * Gives each value of the second side with each of the first, and undefined in place of a side that has no match.
 * @param values The key's records, each with a flag that is true for the second side.
 */
export function merge(
  values: Iterable<[isSecond: boolean, record: unknown]>,
  { matchesNothing, isExistenceJoin, keepsFirst }: Matching,
  give: (first: unknown, second: unknown) => void,
): void {
  const { decodeValue } = codec;
  const held = new Held();
  let gathered: Block | undefined;
  let wasMatched = false;
  const pairGathered = () => {
    const seconds = gathered?.values ?? [];
    held.forEach((first) => seconds.forEach((second) => give(decodeValue(first), decodeValue(second))));
    gathered = undefined;
  };
  for (const [isSecond, record] of values) {
    if (!isSecond) {
      if (!(isExistenceJoin && held.count)) held.add(record);
    } else if (matchesNothing || !held.count) {
      give(undefined, record);
    } else {
      wasMatched = true;
      if (!held.spilledBlocks) held.forEach((first) => give(decodeValue(first), record));
      else if ((gathered ??= new Block()).add(record)) pairGathered();
    }
  }
  if (gathered) pairGathered();
  if (keepsFirst && !wasMatched) held.forEach((first) => give(decodeValue(first), undefined));
  if (held.spilledBlocks) running().host.clearBlocks();
}
