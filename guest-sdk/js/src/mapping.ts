/** Runs a map task. */

import { itemOf } from "./bytes.ts";
import { codec } from "./codec.ts";
import { Combiner } from "./combiner.ts";
import type { Kind, Records, Source } from "./host.ts";
import type { Stage } from "./model.ts";
import { RawFile, recordReader } from "./records.ts";
import { start, type StepFunctions } from "./step.ts";
import type { Attempt } from "./task.ts";

/** Feeds each record to the mapper of its input, and passes the pairs on. */
export class MapTask {
  readonly #mappers: Map<string | undefined, StepFunctions>;

  constructor(
    private readonly stage: Stage,
    private readonly attempt: Attempt,
    private readonly skip: (error: unknown) => void,
  ) {
    const { context } = attempt;
    // A merge cannot be rolled back, so while records may be skipped, only the host combines.
    if (stage.combine && !context.skipping) attempt.sink = new Combiner(stage.combine, attempt);
    this.#mappers =
      typeof stage.map === "function"
        ? new Map([[undefined, start(stage.map, "map")]])
        : new Map(Object.entries(stage.map ?? {}).map(([input, step]) => [input, start(step, "map")]));
  }

  run(): void {
    const { attempt } = this;
    let batch = attempt.host.readRecords();
    while (batch) {
      if (batch.source) attempt.source = codec.decodeValue(batch.source) as Source;
      const { source } = attempt;
      if (!source) throw new Error("the host sent records without their source");
      const mapper = (this.#mappers.get(source.input) ?? this.#mappers.get(undefined))?.each;
      batch =
        source.kind === "chunks" ? this.#mapFile(batch, mapper) : this.#mapBatch(batch, source.kind, mapper);
    }
    attempt.source = undefined;
    for (const mapper of this.#mappers.values()) attempt.sink.add(mapper.finish());
    attempt.sink.flush();
  }

  #mapFile(first: Records, mapper?: StepFunctions["each"]): Records | undefined {
    if (!mapper) throw new TypeError("a stage that reads a raw input needs a mapper");
    const file = new RawFile(first, () => this.attempt.host.readRecords());
    this.attempt.sink.add(mapper(file));
    return file.following();
  }

  #mapBatch(batch: Records, kind: Kind, mapper?: StepFunctions["each"]): Records | undefined {
    const { attempt, stage } = this;
    const { sink, output, context } = attempt;
    if (kind === "pairs" && !(mapper ?? stage.secondarySort)) {
      const keys = context.reducers ? codec.recodeKeys(batch.keys, true) : batch.keys;
      if (!stage.partition) output.addBatch(keys, batch.values);
      else this.#forEachRecord(batch, (at) => output.addEncoded(itemOf(keys, at), itemOf(batch.values, at)));
    } else {
      const pairsAt = recordReader(batch, kind, stage.binary, mapper ?? passOn(kind));
      this.#forEachRecord(batch, (index) => sink.add(pairsAt(index)));
    }
    return attempt.host.readRecords();
  }

  #forEachRecord({ offsets }: Records, work: (index: number) => void): void {
    const { attempt } = this;
    const run = attempt.context.skipping ? (index: number) => this.#runOrSkip(() => work(index)) : work;
    attempt.offsets = offsets;
    for (let index = 0, count = offsets.length; index < count; index++) run((attempt.item = index));
    attempt.item = undefined;
  }

  #runOrSkip(work: () => void): void {
    try {
      this.attempt.output.transaction(work);
    } catch (error) {
      this.skip(error);
    }
  }
}

function passOn(kind: Kind): StepFunctions["each"] {
  if (kind === "rows") return (row) => [[[], row]];
  return (key, value = null) => [[key, value]];
}
