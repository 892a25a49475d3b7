/**
 * Flows: sequences of fused steps that are not yet assigned to a stage.
 *
 * At run time, fused steps are a `Chain`: each pushes its records to the next, and the last emits pairs. A chain is
 * built backwards, so each step is a `Link`: a function that wraps the rest of the chain.
 */

import type { Comparison } from "../model.ts";
import { blame } from "../stack.ts";
import { running } from "../task.ts";
import type { Draft } from "./planner.ts";
import type { Of, Step } from "./step.ts";

/** Fused steps at run time. `push` takes each record, and `finish` is called after the last one. */
export interface Chain {
  push: Of<void>;
  finish?: () => void;
}

/** A step that is not yet joined to those after it. */
export type Link = (rest: Chain) => Chain;

/** Makes the end of a chain, which turns records into pairs. */
export type Ending = () => Chain;

/** The ending that emits what `toPair` makes of each record, unless that is nothing. */
export function emitting(toPair: Of<unknown[] | undefined>): Chain {
  const { sink } = running();
  return {
    push(record) {
      const pair = toPair(record);
      if (pair) sink.add([pair]);
    },
  };
}

export function mapping(change: Of): Link {
  return ({ push, finish }) => ({ push: (record) => push(change(record)), finish });
}

/** As `mapping`, with errors that name the step. It does not use `Step.guard`, since a call costs more than most steps. */
export function guardedMapping(step: Step, change: Of): Link {
  return ({ push, finish }) => ({
    push(record) {
      try {
        const changed = change(record);
        if (changed === undefined) throw new TypeError("the function returned undefined, which is no record");
        push(changed);
      } catch (error) {
        throw blame(error, step);
      }
    },
    finish,
  });
}

export function filtering(keeps: Of): Link {
  return ({ push, finish }) => ({ push: (record) => void (keeps(record) && push(record)), finish });
}

/** The guard covers the iteration too, because a generator's body runs only as it is iterated. */
export function flatMapping(step: Step, expand: Of): Link {
  return ({ push, finish }) => ({
    push: step.guard((record) => {
      const items = expand(record) ?? [];
      if (typeof items === "string")
        throw new TypeError("expected an array or a generator, but got a string");
      for (const item of items as Iterable<unknown>) push(item);
    }),
    finish,
  });
}

export function build(links: readonly Link[], end: Chain): Chain {
  return links.reduceRight((rest, link) => link(rest), end);
}

/** The fused steps from one origin. They start from a mapper's record, which is `[key, value]` if it has a key. */
export interface Channel {
  /** An input's name, or an earlier stage. */
  readonly origin: string | Draft;
  readonly links: readonly Link[];
  readonly where: readonly Comparison[];
  readonly broadcasts: readonly Draft[];
  /** The memory that the tables of its broadcast joins take. */
  readonly tableBytes: number;
  /** Whether any of its steps may drop records. */
  readonly mayShrink: boolean;
  /** Whether an upstream planning choice was made before the sizes that it needs were known. */
  readonly isGuess: boolean;
}

export function channelFrom(origin: string | Draft, where: readonly Comparison[] = []): Channel {
  return {
    origin,
    links: [],
    where,
    broadcasts: [],
    tableBytes: 0,
    mayShrink: where.length > 0,
    isGuess: false,
  };
}

export function withLink(channel: Channel, link: Link, mayShrink = false): Channel {
  return { ...channel, links: [...channel.links, link], mayShrink: channel.mayShrink || mayShrink };
}

/** A key and a value, or a key and its values. */
export type Pair<Second = unknown> = [key: unknown, value: Second];

/** The values of the pairs that a stage wrote. */
export function recordsOf(stage: Draft): Channel {
  return withLink(
    channelFrom(stage),
    mapping((pair) => (pair as Pair)[1]),
  );
}

/** Steps that run in the reducers of an already drafted stage. The first step gets `[key, values]`. */
export interface Reducing {
  readonly draft: Draft;
  readonly links: readonly Link[];
}

/**
 * How a dataset's records are computed: in mappers (channels), or in a stage's reducers. An array has a channel for
 * each part of a union, no two with the same origin.
 */
export type Flow = Channel[] | Reducing;

export function extend(flow: Flow, link: Link, mayShrink = false): Flow {
  if (!Array.isArray(flow)) return { draft: flow.draft, links: [...flow.links, link] };
  return flow.map((channel) => withLink(channel, link, mayShrink));
}
