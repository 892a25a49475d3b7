/** `TextEncoder` and `TextDecoder`. Valid UTF-8 goes through the runtime's C, and all else through a library. */

import { library, native } from "./native.ts";

/** The bytes of an `ArrayBuffer`, or of any view of one. */
export function bytesOf(source: AllowSharedBufferSource): Uint8Array {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  throw new TypeError("expected an ArrayBuffer or a view of one");
}

/** The web's `TextEncoder`. */
export class Encoder {
  get encoding(): string {
    return "utf-8";
  }

  encode(text = ""): Uint8Array {
    return native.toUtf8(`${text}`.toWellFormed());
  }

  encodeInto(text: string, destination: Uint8Array): { read: number; written: number } {
    const bytes = this.encode(text);
    let written = Math.min(bytes.length, destination.length);
    // Back to the start of a character that does not fit.
    while ((bytes[written] & 0xc0) === 0x80) written--;
    const fitting = bytes.subarray(0, written);
    destination.set(fitting);
    return { read: native.fromUtf8(fitting)?.length ?? 0, written };
  }
}

/** The web's `TextDecoder`. */
export class Decoder {
  readonly encoding: string = "utf-8";
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  #general: TextDecoder | undefined;
  #isStreaming = false;

  constructor(label = "utf-8", { fatal, ignoreBOM }: TextDecoderOptions = {}) {
    [this.fatal, this.ignoreBOM] = [Boolean(fatal), Boolean(ignoreBOM)];
    if (!/^utf-?8$/i.test(label)) this.encoding = this.#generalDecoder(label).encoding;
  }

  decode(source: AllowSharedBufferSource = new Uint8Array(), options?: TextDecodeOptions): string {
    const isPlain = this.encoding === "utf-8" && !this.#isStreaming && !options?.stream;
    const text = isPlain ? native.fromUtf8(bytesOf(source)) : undefined;
    if (text !== undefined) return text[0] === "\ufeff" && !this.ignoreBOM ? text.slice(1) : text;
    this.#isStreaming = Boolean(options?.stream);
    return this.#generalDecoder(this.encoding).decode(source, options);
  }

  #generalDecoder(label: string): TextDecoder {
    const { fatal, ignoreBOM } = this;
    return (this.#general ??= new (library("encoding").TextDecoder)(label, { fatal, ignoreBOM }));
  }
}
