/** What must be there before any other module runs: the web's APIs that QuickJS lacks, and the author's lines in errors. */

import { explain, locateInBundle } from "../stack.ts";
import { console } from "./console.ts";
import { crypto } from "./crypto.ts";
import { library, native } from "./native.ts";
import { Decoder, Encoder } from "./text.ts";

function define(name: string, value: unknown): unknown {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  return value;
}

function defineLazily(name: string, load: () => unknown): void {
  const accessors = { get: () => define(name, load()), set: (value: unknown) => void define(name, value) };
  Object.defineProperty(globalThis, name, { ...accessors, configurable: true });
}

define("self", globalThis);
define("console", console);
define("crypto", crypto);
define("TextEncoder", Encoder);
define("TextDecoder", Decoder);
defineLazily("URL", () => library("url").URL);
defineLazily("URLSearchParams", () => library("url").URLSearchParams);
defineLazily("structuredClone", () => library("clone").structuredClone);

// The SDK's own frames count towards this, and are not shown.
Object.assign(Error, { stackTraceLimit: 64 });
locateInBundle(() => native.readText(".js/origins"));
native.explain = (error) => explain(error).stack;
