// Counts words: runs of characters between ASCII white space.

import { job, stage } from "shufflebox";

const count = stage({
  /** @param {string} line */
  *map(line) {
    for (const word of line.match(/[^\t-\r ]+/g) ?? []) yield [word, 1];
  },
  combine: (a, b) => a + b,
  *reduce(word, counts) {
    let total = 0;
    for (const count of counts) total += count;
    yield [word, total];
  },
  columns: { word: "text", count: "int" },
});

export default job({ stages: [count] });
