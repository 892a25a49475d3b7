// Joins orders with a table of products that fits in memory, with no shuffle.

import { job, stage, task } from "shufflebox";

/** @param {string} line */
function fourFields(line) {
  const fields = line.split("\t");
  if (fields.length !== 4) throw new RangeError(`expected 4 fields, but found ${fields.length}`);
  return fields;
}

class Join {
  /** @type {Map<string, string[]>} */
  products = new Map();

  constructor() {
    for (const line of task.sideFile("products").records()) {
      if (!line.trim()) continue;
      const [id, ...details] = fourFields(line);
      this.products.set(id, details);
    }
  }

  /**
   * @param {string} line
   * @returns {Generator<[string, string[]]>}
   */
  *map(line) {
    if (!line.trim()) return;
    const [order, date, product] = fourFields(line);
    const details = this.products.get(product);
    if (details) yield [order, [date, ...details]];
  }
}

const columns = { order: "text", date: "text", name: "text", category: "text", price: "text" };

export default job({ stages: [stage({ map: Join, columns })], sideFiles: ["products"] });
