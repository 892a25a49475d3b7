/** The stages that group and sort a dataset's records. */

import { codec } from "../codec.ts";
import type { Stage } from "../model.ts";
import { running } from "../task.ts";
import {
  type Chain,
  emitting,
  extend,
  flatMapping,
  type Flow,
  mapping,
  type Pair,
  type Reducing,
} from "./flow.ts";
import type { Mapper, Planner } from "./planner.ts";
import { type Of, unwrapKey, wrapKey } from "./step.ts";

/** The memory overhead of each record that `top` holds. */
const ENTRY_BYTES = 300;

/** What a reducer gets. */
type Group = Pair<IterableIterator<unknown>>;

function keyedPair(record: unknown): Pair {
  if (!Array.isArray(record) || record.length !== 2) throw new TypeError("each record must be [key, value]");
  return Array.isArray(record[0]) ? [wrapKey(record[0]), record[1]] : (record as Pair);
}

function mappersOf(flow: Flow, planner: Planner, toPair: Of<Pair>): Mapper[] {
  return planner.channels(flow).map((channel) => [channel, () => emitting(toPair)]);
}

/** Adds a stage that merges each key's values into one. `settings` has its combiner. */
export function combine(flow: Flow, planner: Planner, settings: Stage, role = ""): Reducing {
  const draft = planner.draft(role, mappersOf(flow, planner, keyedPair), settings);
  const onlyValue = (group: unknown) => [unwrapKey((group as Group)[0]), (group as Group)[1].next().value];
  return { draft, links: [mapping(onlyValue)] };
}

/** Adds a stage that hands `reduce` each key with an iterator over its values. */
export function group(
  flow: Flow,
  planner: Planner,
  reduce: (key: unknown, values: unknown) => unknown,
): Reducing {
  const draft = planner.draft("", mappersOf(flow, planner, keyedPair));
  const expand = (group: unknown) => reduce(unwrapKey((group as Group)[0]), (group as Group)[1]);
  return { draft, links: [flatMapping(planner.step, expand)] };
}

/** Adds a stage that sorts all the records, and keeps only the top `first` of them if that is given. */
export function sort(flow: Flow, planner: Planner, key: Of, first?: number): Reducing {
  const { step } = planner;
  const take = ({ push, finish }: Chain): Chain => {
    let left = first ?? Infinity;
    const pushGroup = (group: unknown) => {
      for (const record of (group as Group)[1]) {
        if (left-- <= 0) break;
        push(record);
      }
    };
    return { push: pushGroup, finish };
  };
  const keepLeaders = (rest: Chain): Chain => {
    const { push, finish } = topK(first ?? 0, key, rest);
    return { push: step.guard(push), finish };
  };
  const candidates = first === undefined ? flow : extend(flow, keepLeaders, true);
  const mappers = mappersOf(candidates, planner, (record) => [wrapKey(key(record)), record]);
  const draft = planner.draft("", mappers, first === undefined ? { totalOrder: true } : { reducers: 1 });
  return { draft, links: [take] };
}

/**
 * Keeps a task's first `count` records in key order. It sorts whenever it has twice as many, and keeps the better half.
 */
function topK(count: number, key: Of, rest: Chain): Chain {
  const { memory, skipping } = running().context;
  // Held records cannot be rolled back, so hold none if records may be skipped.
  if (skipping) return rest;
  let held: { rank: string; record: Uint8Array }[] = [];
  let [heldBytes, lastRank] = [0, undefined as string | undefined];
  const bytesOf = ({ rank, record }: (typeof held)[number]) => rank.length + record.length + ENTRY_BYTES;

  function trim(): void {
    // The sort is stable, so the earlier of two equal records stays.
    held.sort((a, b) => (a.rank < b.rank ? -1 : Number(a.rank > b.rank)));
    for (const dropped of held.splice(count)) heldBytes -= bytesOf(dropped);
    if (held.length === count) lastRank = held.at(-1)?.rank ?? "";
  }

  function passOn(): void {
    trim();
    for (const { record } of held) rest.push(codec.decodeValue(record));
    [held, heldBytes] = [[], 0];
  }

  return {
    push(record) {
      const rank = codec.keyId(wrapKey(key(record)));
      if (lastRank !== undefined && rank >= lastRank) return;
      const entry = { rank, record: codec.encodeValue(record) };
      heldBytes += bytesOf(entry);
      if (held.push(entry) > 2 * count) trim();
      if (heldBytes > memory / 8) passOn();
    },
    finish() {
      passOn();
      rest.finish?.();
    },
  };
}
