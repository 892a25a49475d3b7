/** Random sampling that depends only on the task's seed, and not on other uses of random numbers. */

import { running } from "../task.ts";
import { filtering, type Link } from "./flow.ts";

/** The step that keeps each record with probability `fraction`. Steps with different `stream`s choose independently. */
export function sampling(fraction: number, stream: number): Link {
  return (rest) => {
    const seed = BigInt(running().context.seed);
    // Marsaglia's xorshift128. Its first 64 outputs are discarded below, because they still resemble the seed.
    let [x, y, z, w] = [
      Number(seed & 0xffffffffn) | 0,
      Number(seed >> 32n) | 0,
      Math.imul(stream, 0x9e3779b9),
      1,
    ];
    function draw(): number {
      const t = x ^ (x << 11);
      x = y;
      y = z;
      z = w;
      w ^= (w >>> 19) ^ t ^ (t >>> 8);
      return (Math.imul(w, 0x2c1b3c6d) >>> 0) / 2 ** 32;
    }
    for (let round = 0; round < 64; round++) draw();
    return filtering(() => draw() < fraction)(rest);
  };
}
