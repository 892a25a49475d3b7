/** Write Shufflebox jobs in JavaScript and TypeScript. `docs/javascript.md` is the manual. */

export { job, PREVIOUS, stage } from "./model.ts";
export type { Columns, Comparison, Input, Job, Output, Params, Stage } from "./model.ts";
export { CalendarDate, Decimal, Descending, Float, Timestamp } from "./scalars.ts";
export type { Key, Value } from "./scalars.ts";
export { task } from "./task.ts";
export type { SideFile } from "./task.ts";
