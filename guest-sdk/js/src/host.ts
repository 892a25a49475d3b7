/** The host's side of `wit/`. The runtime has it in C, and a test gets a fake. */

/** Byte strings laid end to end: item `i` is the bytes from `ends[i - 1]` up to `ends[i]`. */
export interface Column {
  data: Uint8Array;
  ends: Uint32Array;
}

/** Consecutive records of one file. Only the first batch from each file has a `source`. */
export interface Records {
  source?: Uint8Array;
  keys: Column;
  values: Column;
  offsets: BigUint64Array;
}

/** Sorted keys, each with its values. If `unfinished`, the last key continues in the next batch. */
export interface Groups {
  keys: Column;
  ends: Uint32Array;
  orders: Column;
  values: Column;
  unfinished: boolean;
}

/** An error in the job's code, with the index of the record or key at fault in the latest batch. */
export interface Problem {
  item?: number;
  message: string;
  stack: string;
}

/** The functions that the host offers to a task. */
export interface Host {
  readRecords(): Records | undefined;
  readGroups(): Groups | undefined;
  emit(keys: Column, orders: Column, values: Column, partitions: Uint32Array): void;
  emitTo(output: string, folders: Column, keys: Column, values: Column): void;
  combined(inputs: bigint, outputs: bigint): void;
  count(name: string, amount: bigint): void;
  sideFileSize(name: string): bigint | undefined;
  readSideFile(name: string, offset: bigint, length: number): Uint8Array;
  openSideRecords(name: string, description: Uint8Array): number;
  readSideRecords(reader: number): Records | undefined;
  skip(problem: Problem): void;
  fail(problem: Problem): void;
  index(): number;
  sizes(): Uint8Array;
  writeBlock(block: Uint8Array): void;
  readBlock(index: number): Uint8Array;
  clearBlocks(): void;
  setStack(stack: string): void;
}

/** What the host tells a task as it starts. */
export interface Context {
  params: Record<string, string>;
  stage: number;
  reducers: number;
  skipping: boolean;
  memory: number;
  seed: number | bigint;
  /** Whether `map` is called only to prepare for `combine`. */
  combine_only: boolean;
}

/** The shape of a file's records, which follows from its format. */
export type Kind = "bytes" | "key-value" | "pairs" | "rows" | "chunks";

/** The file that a batch of records came from. */
export interface Source {
  input: string;
  /** The index of the earlier stage that wrote it, if one did. */
  stage?: number | null;
  file: string;
  folders: Record<string, string>;
  kind: Kind;
}

/** How much a stage wrote for later ones. */
export interface Size {
  bytes: number;
  records: number;
}

/** The sizes that a job may use to plan its stages. */
export interface Sizes {
  memory: number;
  inputs: Partial<Record<string, number>>;
  /** The complete stages, by index. */
  stages: (Size & { id: number })[];
}
