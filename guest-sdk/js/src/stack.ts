/** Finds the author's own files and lines in a stack, and formats an error with them. */

/** The file in which the runtime has the job and the SDK. */
const BUNDLE = ".js/job.js";

/** A call in the author's code. */
export interface Frame {
  name: string;
  /** `FILE:LINE`. */
  place: string;
}

/** From a position in the code that runs to the author's `FILE:LINE`, or to nothing if the code is the SDK's. */
type Locator = (file: string, line: number, column: number) => string | undefined;

/** The default, for unit tests, where nothing is bundled and frames name the real files. */
let locate: Locator = (file, line) =>
  /^node:|\/(guest-sdk\/js|node_modules\/shufflebox)\/src\//.test(file)
    ? undefined
    : `${file.split("/").at(-1)}:${line}`;

/**
 * Locates frames in the bundle from now on.
 * @param readOrigins Gives a line of JSON for each line of the bundle: `[[column, place], ...]`, with each column at
 * which the place changes. The SDK's place is empty.
 */
export function locateInBundle(readOrigins: () => string): void {
  let lines: string[] | undefined;
  locate = (file, line, column) => {
    if (file !== BUNDLE) return undefined;
    lines ??= readOrigins().split("\n");
    const changes: [number, string][] = JSON.parse(lines[line - 1] || "[]");
    return (changes.findLast(([start]) => start < column) ?? changes[0])?.[1];
  };
}

/** Innermost first. QuickJS and V8 both write `at NAME (FILE:LINE:COLUMN)`, and V8 leaves out a name that it lacks. */
export function authorsFrames(stack: string): Frame[] {
  const frames = Array.from(stack.matchAll(/^\s+at (?:(.*?) \()?(.*):(\d+):(\d+)\)?$/gm));
  return frames.flatMap(([, name, file, line, column]) => {
    const place = locate(file, Number(line), Number(column));
    return place ? [{ name: name || "<anonymous>", place }] : [];
  });
}

export function showFrames(frames: Frame[]): string {
  return frames.map(({ name, place }) => `    at ${name} (${place})\n`).join("");
}

/** The latest error to come out of a dataset's step. Anything can be thrown, so the error itself is not marked. */
let blamed: { error: unknown; step: object } | undefined;

/** Notes the step that an error came from, unless an inner step is noted already. Gives the error back. */
export function blame(error: unknown, step: object): unknown {
  if (!blamed || !Object.is(blamed.error, error)) blamed = { error, step };
  return error;
}

/** Formats an error. `message` starts with its step, if it has one, and `stack` adds the author's frames. */
export function explain(error: unknown): { message: string; stack: string } {
  const step = blamed && Object.is(blamed.error, error) ? `${blamed.step}: ` : "";
  blamed = undefined;
  const message = `${step}${String(error)}`.toWellFormed();
  const frames = error instanceof Error ? authorsFrames(error.stack ?? "") : [];
  return { message, stack: `${message}\n${showFrames(frames)}`.toWellFormed() };
}
