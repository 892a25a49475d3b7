/** The host's side of `wit/job.wit`. In a component the generated bindings play it, and in tests a fake. */

export interface Column {
  data: Uint8Array;
  ends: Uint32Array;
}

export interface Records {
  source?: Uint8Array;
  keys: Column;
  values: Column;
  offsets: BigUint64Array;
}

export interface Groups {
  keys: Column;
  ends: Uint32Array;
  orders: Column;
  values: Column;
  unfinished: boolean;
}

export interface Problem {
  item?: number;
  message: string;
  stack: string;
}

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
}

export interface Context {
  params: Record<string, string>;
  stage: number;
  task: number;
  reducers: number;
  skipping: boolean;
  memory: number;
}

export type Kind = "bytes" | "key-value" | "pairs" | "rows" | "chunks";

export interface Source {
  input: string;
  file: string;
  folders: Record<string, string>;
  kind: Kind;
}
