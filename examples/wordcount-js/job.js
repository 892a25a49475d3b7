// Counts words: runs of characters between ASCII white space.

import { job, stage } from "shufflebox";

const count = stage({
  /** @param {string} line */
  *map(line) {
    for (const word of line.match(/[^\t-\r ]+/g) ?? []) yield [word, 1];
  },
  combine: (a, b) => a + b,
  columns: { word: "text", count: "int" },
});

export default job({ stages: [count] });
