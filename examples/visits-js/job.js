// Lists each user's pages in time order, with a secondary sort.

import { job, stage } from "shufflebox";

const paths = stage({
  /** @param {string} line */
  *map(line) {
    if (!line.trim()) return;
    const fields = /^([^\t]*)\t(-?\d+)\t([^\t]*)$/.exec(line);
    if (!fields) throw new SyntaxError("expected a user, a time and a page");
    const [, user, time, page] = fields;
    yield [user, BigInt(time), page];
  },
  secondarySort: true,
  *reduce(user, visits) {
    yield [user, Array.from(visits, ([, page]) => page).join(",")];
  },
  columns: { user: "text", pages: "text" },
});

export default job({ stages: [paths] });
