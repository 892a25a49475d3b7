/** What a running task can ask for and do, besides yielding pairs. */

import { codec } from "./codec.ts";
import type { Context, Host, Kind, Records, Source } from "./host.ts";
import { describeTable, type Input, type Params } from "./model.ts";
import type { OutputBuffer } from "./output-buffer.ts";
import { recordReader } from "./records.ts";
import type { Key, Value } from "./scalars.ts";
import type { Pairs } from "./step.ts";

const MAX_READ_BYTES = 16 << 20;

/** The state of the one task that this instance runs. */
export interface Attempt {
  host: Host;
  context: Context;
  output: OutputBuffer;
  /** Where the pairs that the job yields go: the output, or a combiner before it. */
  sink: { add(pairs: Pairs): void; flush(): void };
  source?: Source;
  offsets?: BigUint64Array;
  /** The record or key that the job's code is working on, as an index into the latest batch. */
  item?: number;
}

export const current: { attempt?: Attempt } = {};

export function running(): Attempt {
  if (current.attempt) return current.attempt;
  throw new Error("task works only in a mapper or reducer, not while the job is being defined");
}

function source(): Source {
  const { source } = running();
  if (source) return source;
  throw new Error("there is a current record only while a mapper handles one");
}

/** A file given with `--file NAME=PATH`. */
export class SideFile {
  readonly size: number;

  constructor(
    private readonly host: Host,
    readonly name: string,
  ) {
    const size = host.sideFileSize(name);
    if (size === undefined)
      throw new Error(`the job has no side file "${name}": give it with --file ${name}=PATH`);
    this.size = Number(size);
  }

  /** The whole file, or a range of it, which is shorter only at the file's end. */
  read(offset = 0, length = Infinity): Uint8Array {
    const content = new Uint8Array(Math.max(0, Math.min(length, this.size - offset)));
    for (let at = 0; at < content.length; at += MAX_READ_BYTES) {
      const wanted = Math.min(content.length - at, MAX_READ_BYTES);
      content.set(this.host.readSideFile(this.name, BigInt(offset + at), wanted), at);
    }
    return content;
  }

  /** The records, as a mapper would get them. Those with keys come as pairs. */
  *records<T = string>({ binary, ...table }: Input & { binary?: boolean } = {}): Generator<T> {
    let kind: Kind = "bytes";
    for (const batch of sideBatches(this.host, this.name, { format: "lines", ...table })) {
      if (batch.source) kind = (codec.decodeValue(batch.source) as Source).kind;
      const read = recordReader(batch, kind, binary, (...record) =>
        record.length === 1 ? record[0] : record,
      );
      for (let index = 0; index < batch.values.ends.length; index++) yield read(index) as T;
    }
  }
}

/** A side file's records, as the host gives them. */
export function* sideBatches(host: Host, name: string, table: Input): Generator<Records> {
  const reader = host.openSideRecords(name, codec.encodeValue(describeTable(table)));
  for (let batch; (batch = host.readSideRecords(reader));) yield batch;
}

/** From a folder's name to its value, for `name=value/`. */
type Folders = Readonly<Record<string, Key>>;

/** The running task. */
export const task = {
  /** What `--param` gave. */
  get params(): Params {
    return running().context.params;
  },

  /** The stage's index, from 0. */
  get stage(): number {
    return running().context.stage;
  },

  /** This task's index among the stage's mappers or reducers, from 0. */
  get index(): number {
    return running().host.index();
  },

  /** How many reducers the stage has. */
  get reducers(): number {
    return running().context.reducers;
  },

  /** The name of the record's input. */
  get input(): string {
    return source().input;
  },

  /** The record's file, relative to its input. */
  get file(): string {
    return source().file;
  },

  /** The `name=value` folders on the path of the record's file. */
  get folders(): Readonly<Record<string, string | undefined>> {
    return source().folders;
  },

  /** Where the record starts in its file. */
  get offset(): number {
    const { offsets, item } = running();
    return source().kind === "chunks" ? 0 : Number(offsets?.[item ?? 0]);
  },

  /** Adds to one of the job's own counters. */
  count(name: string, amount: number | bigint = 1): void {
    running().output.count(name, BigInt(amount));
  },

  /** Writes a pair to a named output, under `name=value` folders if there are any. */
  emitTo(output: string, key: Key, value: Value, folders: Folders = {}): void {
    running().output.addNamed(output, Object.entries(folders).flat(), key, value);
  },

  /** Writes a pair to the main output, under `name=value` folders. */
  emitIn(folders: Folders, key: Key, value: Value): void {
    task.emitTo("", key, value, folders);
  },

  sideFile(name: string): SideFile {
    return new SideFile(running().host, name);
  },
};
