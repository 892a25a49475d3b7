/** Runs a map task. */

import { itemOf } from "./bytes.ts";
import { CombiningTable } from "./combiner.ts";
import type { Kind, Records, Source } from "./host.ts";
import type { Stage } from "./model.ts";
import type { OutputBuffer } from "./output-buffer.ts";
import { RawFile, recordAt } from "./records.ts";
import { start, type StepFunctions } from "./step.ts";
import type { Attempt } from "./task.ts";
import { decodeValue } from "./values.ts";

/** Feeds each record to the mapper of its input, and passes the pairs on. */
export class MapTask {
  readonly #sink: CombiningTable | OutputBuffer;
  readonly #mappers: Map<string | undefined, StepFunctions>;

  constructor(
    private readonly stage: Stage,
    private readonly attempt: Attempt,
    private readonly skip: (error: unknown) => void,
  ) {
    const { context, output } = attempt;
    // A merge cannot be taken back, so while records may be skipped, only the host combines.
    const combine = context.skipping ? undefined : stage.combine;
    this.#sink = combine ? new CombiningTable(combine, attempt, context.memory / 8) : output;
    this.#mappers =
      typeof stage.map === "function"
        ? new Map([[undefined, start(stage.map, "map")]])
        : new Map(Object.entries(stage.map ?? {}).map(([input, step]) => [input, start(step, "map")]));
  }

  run(): void {
    const { attempt } = this;
    let batch = attempt.host.readRecords();
    while (batch) {
      const source = (attempt.source = batch.source ? (decodeValue(batch.source) as Source) : attempt.source);
      if (!source) throw new Error("the host sent records without their source");
      const mapper = (this.#mappers.get(source.input) ?? this.#mappers.get(undefined))?.each;
      batch =
        source.kind === "chunks" ? this.#mapFile(batch, mapper) : this.#mapBatch(batch, source.kind, mapper);
    }
    attempt.source = undefined;
    for (const mapper of this.#mappers.values()) this.#sink.add(mapper.finish());
    this.#sink.flush();
  }

  #mapFile(first: Records, mapper?: StepFunctions["each"]): Records | undefined {
    if (!mapper) throw new TypeError("a stage that reads a raw input needs a mapper");
    const file = new RawFile(first, () => this.attempt.host.readRecords());
    this.#sink.add(mapper(file));
    return file.following();
  }

  #mapBatch(batch: Records, kind: Kind, mapper?: StepFunctions["each"]): Records | undefined {
    const { attempt, stage } = this;
    const staysEncoded = kind === "pairs" && !(mapper ?? stage.secondarySort);
    if (staysEncoded && !stage.partition) {
      attempt.output.addBatch(batch.keys, batch.values);
      return attempt.host.readRecords();
    }
    const each = mapper ?? passOn(kind);
    attempt.offsets = batch.offsets;
    for (let index = 0; index < batch.offsets.length; index++) {
      attempt.item = index;
      const work = staysEncoded
        ? () => attempt.output.addEncoded(itemOf(batch.keys, index), itemOf(batch.values, index))
        : () => this.#sink.add(each(...recordAt(batch, index, kind, stage.binary)));
      if (attempt.context.skipping) this.#runOrSkip(work);
      else work();
    }
    attempt.item = undefined;
    return attempt.host.readRecords();
  }

  #runOrSkip(work: () => void): void {
    try {
      this.attempt.output.transaction(work);
    } catch (error) {
      // The engine throws this string, which is no fault of the record's.
      if (error === "out of memory") throw error;
      this.skip(error);
    }
  }
}

function passOn(kind: Kind): StepFunctions["each"] {
  if (kind === "rows") return (row) => [[[], row]];
  return (key, value = null) => [[key, value]];
}
