/**
 * Joins, and choosing how each runs by the real sizes of its sides.
 *
 * - **Broadcast.** A stage writes the small side with its keys. Each mapper of the other side loads all of that into a
 *   table, and looks its own records up.
 * - **Shuffle.** Both sides go to the reducers by key, the smaller one's values first. A Bloom filter of the smaller
 *   side's keys drops most of the other's records that have no match.
 *
 * A side's real size is known only once a stage has written it, which is called *measuring* it here.
 */

import { fromUtf8 } from "../bytes.ts";
import { Decimal, Float, toNumberIfExact } from "../scalars.ts";
import { loadFilter, planFilter, type PlannedFilter } from "./bloom.ts";
import { BroadcastTable, tableBytes } from "./broadcast-table.ts";
import { type Chain, type Channel, channelFrom, emitting, type Ending, type Flow } from "./flow.ts";
import { type Link, type Pair, recordsOf, withLink } from "./flow.ts";
import { merge } from "./merge.ts";
import { simplest } from "./numbers.ts";
import type { Draft, Mapper, Planner } from "./planner.ts";
import { type Of, type Step, unwrapKey, wrapKey } from "./step.ts";

/** Each mapper loads the whole broadcast, so above this size a shuffle is cheaper whatever the memory. */
const LARGEST_BROADCAST = 256 << 20;
/**
 * A side that reads more than this multiple of the broadcast budget, and drops no records, is not measured. It has too
 * many keys for a Bloom filter to help.
 */
const TOO_LARGE_TO_MEASURE = 64;
const MOST_BROADCASTS = 30;

/** Which records a join gives. */
export type Kind = "join" | "leftJoin" | "fullJoin" | "semiJoin" | "antiJoin";

/** Whether the join needs only the right side's keys, and not its records. */
function isExistenceJoin(kind: Kind): boolean {
  return kind === "semiJoin" || kind === "antiJoin";
}

function hasNull(key: unknown): boolean {
  return key === null || (Array.isArray(key) && key.some(hasNull));
}

/** Gives equal keys one type, since one table's integer is often another's decimal. */
function byValue(key: unknown): unknown {
  if (typeof key === "string" || Number.isSafeInteger(key)) return key;
  if (Array.isArray(key)) return key.map(byValue);
  if (typeof key === "bigint") return toNumberIfExact(key);
  if (Number.isInteger(key) && Math.abs(key as number) < 2 ** 128) return BigInt(key as number);
  if (key instanceof Float) return byValue(key.value);
  if (key instanceof Decimal) return simplest(key);
  try {
    return key instanceof Uint8Array ? fromUtf8(key) : key;
  } catch {
    return key;
  }
}

/** One side of a join. */
class Side {
  readonly key: Of;
  readonly keepsUnmatched: boolean;
  /**
   * No mapper sees all of the other side, so a side cannot be broadcast if the join must know which of its records have
   * a match.
   */
  readonly canBroadcast: boolean;
  /** The channels that compute this side. Empty once the side is measured. */
  channels: Channel[];
  /**
   * The stage that writes this side with its keys, once it is measured. A side that is computed in reducers needs no
   * extra stage for that.
   */
  stage: Draft | undefined;
  /** A Bloom filter of the other side's keys, applied by the next stage that emits this side. */
  filter: PlannedFilter | undefined;
  readonly #hasValue: boolean;

  constructor(
    flow: Flow,
    key: Of,
    kind: Kind,
    readonly isLeft: boolean,
    private readonly planner: Planner,
  ) {
    this.key = (record) => byValue(key(record));
    this.keepsUnmatched = kind === "fullJoin" || (isLeft && (kind === "leftJoin" || kind === "antiJoin"));
    this.canBroadcast = kind === "join" || (!isLeft && kind !== "fullJoin");
    this.#hasValue = isLeft || !isExistenceJoin(kind);
    this.channels = Array.isArray(flow) ? flow : [];
    if (!Array.isArray(flow)) this.stage = planner.end(flow, this.#ending(false));
  }

  /** The side's size in bytes if it is measured, and otherwise the size of its input. */
  get size(): number {
    if (this.stage) return this.planner.sizeOf(this.stage).bytes;
    return this.channels.reduce((sum, channel) => sum + this.planner.bytesReadBy(channel), 0);
  }

  get mayShrink(): boolean {
    return this.channels.some((channel) => channel.mayShrink);
  }

  measure(): void {
    if (this.stage) return;
    this.stage = this.planner.draft(this.isLeft ? ", left side" : ", right side", this.mappers());
    [this.channels, this.filter] = [[], undefined];
  }

  /** The mappers that emit its records under their keys, with the `order` key if there is one. */
  mappers(order?: boolean): Mapper[] {
    const extra = this.filter ? [this.filter.stage] : [];
    const ending = this.#ending(this.stage !== undefined, order);
    const channels = this.stage ? [channelFrom(this.stage)] : this.channels;
    return channels.map((channel) => [{ ...channel, broadcasts: [...channel.broadcasts, ...extra] }, ending]);
  }

  #ending(isKeyed: boolean, order?: boolean): Ending {
    const { filter } = this;
    return () => {
      const mayMatch = filter && loadFilter(filter);
      return emitting((record) => {
        const key = isKeyed ? unwrapKey((record as Pair)[0]) : this.key(record);
        if ((!this.keepsUnmatched && hasNull(key)) || (mayMatch && !mayMatch(key))) return undefined;
        const value = isKeyed ? (record as Pair)[1] : this.#hasValue ? record : null;
        return order === undefined ? [wrapKey(key), value] : [wrapKey(key), order, value];
      });
    };
  }
}

export function join(kind: Kind, flows: Flow[], keys: [left: Of, right: Of], planner: Planner): Flow {
  const left = new Side(flows[0], keys[0], kind, true, planner);
  const right = new Side(flows[1], keys[1], kind, false, planner);
  const [smaller, larger] = left.size < right.size ? [left, right] : [right, left];
  const built = kind === "fullJoin" ? undefined : chooseBroadcast(smaller, larger, planner);
  if (built?.stage) return broadcast(kind, built === left ? right : left, built.stage, planner);

  const [first, second] = isExistenceJoin(kind) || smaller === right ? [right, left] : [left, right];
  if (left.mappers().some(([one]) => right.channels.some((other) => one.origin === other.origin)))
    right.measure();
  const mappers = [...left.mappers(first === right), ...right.mappers(first === left)];
  return {
    draft: planner.draft("", mappers, { secondarySort: true }),
    links: [pairing(kind, first, second)],
  };
}

/** The reducer's first step in a shuffled join. */
function pairing(kind: Kind, first: Side, second: Side): Link {
  return ({ push, finish }) => {
    function give(one: unknown, other: unknown): void {
      if (isExistenceJoin(kind)) {
        if ((one === undefined) === (kind === "antiJoin")) push(other);
      } else if (one !== undefined || second.keepsUnmatched) {
        push(first.isLeft ? [one ?? null, other ?? null] : [other ?? null, one ?? null]);
      }
    }
    function pushGroup(group: unknown): void {
      const [key, values] = group as Pair<Iterable<[boolean, unknown]>>;
      const matchesNothing = hasNull(unwrapKey(key));
      merge(values, { matchesNothing, isExistenceJoin: isExistenceJoin(kind), keepsFirst: first.keepsUnmatched }, give);
    }
    return { push: pushGroup, finish };
  };
}

/** Gives the side to broadcast, if there is one. It also adds the stages that measure and filter the sides. */
function chooseBroadcast(smaller: Side, larger: Side, planner: Planner): Side | undefined {
  const budget = Math.min(planner.memory / 4, LARGEST_BROADCAST);

  function fits(side: Side): boolean {
    if (!side.stage || !side.canBroadcast) return false;
    const probing = (side === smaller ? larger : smaller).channels;
    const held = Math.max(0, ...probing.map((channel) => channel.tableBytes));
    const hasRoom = probing.flatMap((channel) => channel.broadcasts).length < MOST_BROADCASTS;
    return hasRoom && held + tableBytes(planner.sizeOf(side.stage)) <= budget;
  }

  function fitsOnceMeasured(side: Side): boolean {
    side.measure();
    return fits(side);
  }

  // 1. A side that is measured already costs nothing to try.
  const measured = [smaller, larger].find(fits);
  if (measured) return measured;
  // 2. Where only the larger side can be broadcast, it is tried first if even its input is small.
  if (!smaller.canBroadcast && larger.size <= budget && fitsOnceMeasured(larger)) return larger;
  // 3. Measure the smaller side. If it cannot be broadcast, its keys can still filter the larger.
  if (smaller.mayShrink || smaller.size <= TOO_LARGE_TO_MEASURE * budget) {
    if (fitsOnceMeasured(smaller)) return smaller;
    if (smaller.stage && !larger.keepsUnmatched) larger.filter = planFilter(smaller.stage, planner);
  }
  // 4. The side with the larger input may still fit, if its steps drop most of its records.
  return larger.canBroadcast && larger.mayShrink && fitsOnceMeasured(larger) ? larger : undefined;
}

function broadcast(kind: Kind, probe: Side, built: Draft, planner: Planner): Flow {
  const link = lookup(kind, probe, built, planner.step);
  return (probe.stage ? [recordsOf(probe.stage)] : probe.channels).map((channel) => ({
    ...withLink(channel, link, kind !== "leftJoin"),
    broadcasts: [...channel.broadcasts, built],
    tableBytes: channel.tableBytes + tableBytes(planner.sizeOf(built)),
    isGuess: channel.isGuess || planner.isGuessing,
  }));
}

function lookup(kind: Kind, { key, isLeft }: Side, built: Draft, step: Step): Link {
  return ({ push, finish }): Chain => {
    const table = new BroadcastTable(built);
    function test(record: unknown): void {
      if (table.has(key(record)) === (kind === "semiJoin")) push(record);
    }
    function pair(record: unknown): void {
      const isMatched = table.forEach(key(record), (other) =>
        push(isLeft ? [record, other] : [other, record]),
      );
      if (!isMatched && kind === "leftJoin") push([record, null]);
    }
    return { push: step.guard(isExistenceJoin(kind) ? test : pair), finish };
  };
}
