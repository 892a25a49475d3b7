/** The web's `crypto`, whose random bytes follow from the job's seed. */

import { library, native } from "./native.ts";
import { bytesOf } from "./text.ts";

const MOST_RANDOM_BYTES = 65_536;

function getRandomValues<T extends ArrayBufferView>(array: T): T {
  if (!/^(Big)?(Int|Uint)\d/.test(Object.prototype.toString.call(array).slice("[object ".length))) {
    throw new DOMException("getRandomValues takes a typed array of integers", "TypeMismatchError");
  }
  if (array.byteLength > MOST_RANDOM_BYTES) {
    throw new DOMException(`getRandomValues gives at most ${MOST_RANDOM_BYTES} bytes`, "QuotaExceededError");
  }
  native.fillRandomly(array);
  return array;
}

function randomUUID(): string {
  const bytes = getRandomValues(new Uint8Array(16));
  // The version, 4, and the variant.
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  const digits = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

async function digest(algorithm: AlgorithmIdentifier, data: BufferSource): Promise<ArrayBufferLike> {
  const name = (typeof algorithm === "string" ? algorithm : algorithm.name).toUpperCase();
  const hash = library("digests")[name];
  if (!hash) throw new DOMException(`there is no digest ${name}`, "NotSupportedError");
  return hash(bytesOf(data)).slice().buffer;
}

export const crypto = { getRandomValues, randomUUID, subtle: { digest } };
