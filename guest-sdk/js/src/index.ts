/** Write Shufflebox jobs in JavaScript and TypeScript. `docs/javascript.md` is the manual. */

export type { Aggregate, Aggregates } from "./dataset/aggregates.ts";
export { Dataset } from "./dataset/api.ts";
export type { Grouped, ReadOptions, WriteOptions } from "./dataset/api.ts";
export type { Row, Schema } from "./dataset/schema.ts";
export type { By } from "./dataset/step.ts";
export type { Write } from "./dataset/write.ts";
export { job, PREVIOUS, stage } from "./model.ts";
export type { Columns, Comparison, Input, Job, Output, Params, Stage } from "./model.ts";
export { CalendarDate, Decimal, Descending, Float, Timestamp } from "./scalars.ts";
export type { Key, Value } from "./scalars.ts";
export { task } from "./task.ts";
export type { SideFile } from "./task.ts";
