/**
 * A Bloom filter of one side's keys, for a join whose sides are both too large to broadcast.
 *
 * Each key sets four bits of one 64-bit word. A stage of its own makes the filter: each mapper sets the bits of the
 * keys that it reads, and a combiner merges their words.
 */

import { codec } from "../codec.ts";
import { type Chain, channelFrom, type Pair, withLink } from "./flow.ts";
import type { Draft, Planner } from "./planner.ts";
import { combine } from "./shuffles.ts";
import { type Of, unwrapKey, wrapKey } from "./step.ts";

/** The target load, which gives a false-positive rate of about 1 in 150. */
const KEYS_PER_WORD = 4;
/** Above this load the false-positive rate passes 1 in 6, and the filter is not worth a stage. */
const MOST_KEYS_PER_WORD = 16;
const CHUNK_BYTES = 1024;

/** The stage that makes a filter, and the filter's size. */
export interface PlannedFilter {
  stage: Draft;
  words: number;
}

/** Adds the stage that builds a Bloom filter of a measured side's keys, unless there are too many. */
export function planFilter(keys: Draft, planner: Planner): PlannedFilter | undefined {
  const count = planner.sizeOf(keys).records;
  const mostWords = Math.floor(Math.min(planner.memory / 16, 64 << 20) / 8);
  if (count > mostWords * MOST_KEYS_PER_WORD) return undefined;
  const words = Math.max(Math.min(Math.floor(count / KEYS_PER_WORD), mostWords), 1);

  function build(rest: Chain): Chain {
    const bits = new Uint8Array(8 * words);
    return {
      push: (pair) => void visit(bits, unwrapKey((pair as Pair)[0]), true),
      finish() {
        for (let at = 0; at < bits.length; at += CHUNK_BYTES)
          rest.push([at, bits.subarray(at, at + CHUNK_BYTES)]);
        rest.finish?.();
      },
    };
  }

  const union = (a: unknown, b: unknown) => (a as Uint8Array).map((byte, at) => byte | (b as Uint8Array)[at]);
  const merged = combine(
    [withLink(channelFrom(keys), build)],
    planner,
    { combine: union },
    ", filter of keys",
  );
  planner.materialize(merged);
  return { stage: merged.draft, words };
}

/** Loads the filter and returns its membership test, which has no false negatives. */
export function loadFilter({ stage, words }: PlannedFilter): Of<boolean> {
  const bits = new Uint8Array(8 * words);
  for (const { values } of stage.broadcastBatches()) {
    for (let index = 0; index < values.ends.length; index++) {
      const [at, chunk] = codec.valueAt(values, index) as [number, Uint8Array];
      bits.set(chunk, at);
    }
  }
  return (key) => visit(bits, key, false);
}

/** Sets a key's four bits if `isAdding`. Returns whether all four are set. */
function visit(bits: Uint8Array, key: unknown, isAdding: boolean): boolean {
  const id = codec.keyId(wrapKey(key));
  let first = 0x811c9dc5;
  let second = id.length;
  for (let at = 0; at < id.length; at++) {
    first = Math.imul(first ^ id.charCodeAt(at), 0x01000193);
    second = Math.imul(second ^ first ^ (second >>> 15), 0x2c1b3c6d);
  }
  const word = 8 * (mix(first) % (bits.length / 8));
  for (let hash = mix(second), left = 4; left > 0; left--, hash >>>= 6) {
    const at = word + (hash & 7);
    const bit = 1 << ((hash >> 3) & 7);
    if (isAdding) bits[at] |= bit;
    else if (!(bits[at] & bit)) return false;
  }
  return true;
}

/** MurmurHash3's 32-bit finalizer, which makes each output bit depend on all the input bits. */
function mix(hash: number): number {
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}
