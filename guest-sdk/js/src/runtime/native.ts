/** The object through which the runtime's C and this folder call each other. Only a built job has it. */

import type { Guest } from "../guest.ts";
import type { Host } from "../host.ts";

/** The C's functions besides the codec, plus `guest` and `explain`, which JavaScript sets for the C to call. */
interface Native {
  host: Host;
  /** A bundled file. */
  readText(path: string): string;
  /** Appends to the task's log. */
  print(bytes: Uint8Array): void;
  fillRandomly(array: ArrayBufferView): void;
  /** The string must be well formed. */
  toUtf8(text: string): Uint8Array<ArrayBuffer>;
  /** Undefined if the bytes are not UTF-8. */
  fromUtf8(bytes: Uint8Array): string | undefined;
  guest?: Guest;
  /** Formats an error that the guest did not report itself, such as one from loading a module. */
  explain?: (error: unknown) => string;
}

export const native = (globalThis as unknown as { shuffleboxNative: Native }).shuffleboxNative;

/** The packages that `component/runtime.js` bundles, each in a file of its own. */
interface Libraries {
  clone: Pick<typeof globalThis, "structuredClone">;
  digests: Partial<Record<string, (bytes: Uint8Array) => Uint8Array>>;
  encoding: Pick<typeof globalThis, "TextDecoder">;
  url: Pick<typeof globalThis, "URL" | "URLSearchParams">;
}

const loaded: Partial<Libraries> = {};

/** Loads a library when it is first used, since most jobs use none. */
export function library<Name extends keyof Libraries>(name: Name): Libraries[Name] {
  const evaluate = (): Libraries[Name] =>
    new Function(`${native.readText(`.js/web/${name}.js`)};return exported`)();
  return (loaded[name] ??= evaluate());
}
