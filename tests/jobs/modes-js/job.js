// One job for each `--param mode`. `../modes-python` has their twins.

import ms from "ms";
import { Decimal, Descending, job, task } from "shufflebox";

import { number } from "./number.ts";

function* numbers(line) {
  console.log("mapping", line);
  console.error("é");
  task.count("lines");
  task.emitTo("seen", task.file, task.offset, { size: line.length });
  yield ["sum", 100];
  yield ["sum", number(line)];
}

function total(items) {
  let sum = 0;
  for (const item of items) sum += item.length;
  return sum;
}

class Sizes {
  total = task.sideFile("extra").read(1).length;

  *map(file) {
    const size = total(file);
    this.total += size;
    yield [task.file, size];
  }

  *finish() {
    yield ["total", this.total];
  }
}

// It fails on an empty input.
class Largest {
  numbers = [];

  map(line) {
    this.numbers.push(Number(line));
  }

  *finish() {
    yield ["largest", this.numbers.reduce((a, b) => Math.max(a, b))];
  }
}

const product = { id: "text", category: "text", price: "decimal(9,2)" };
const only = (stage, main = {}) => ({ stages: [stage], inputs: { main } });

const numberKey = (line) => [[Number(line), 1]];

const jobs = {
  "bad-fraction": only({
    map: (line) => [[[Number(line), new Descending(-0.5), "x"], 1]],
    reduce: () => [[number("none"), 1]],
  }),
  sorted: only({ map: numberKey, combine: (a, b) => a + b, totalOrder: true }),
  "sorted-later": { stages: [{ map: numberKey }, { totalOrder: true }] },
  ordered: only({
    map: (line) => [[[], new Descending(Number(line)), null]],
    secondarySort: true,
    reduce: (_, values) => Array.from(values, ([order]) => [order.value, null]),
  }),
  numbers: only({ map: numbers, combine: (a, b) => a + b }),
  largest: only({ map: Largest, combine: Math.max, reduce: (key, values) => [[key, [...values]]] }),
  "bad-key": only({ reduce: (key) => [[number(key), null]] }),
  library: only({ map: (line) => [[line, ms(line)]] }),
  chance: only({ map: () => [[Math.random(), new Date()]] }),
  spill: only({ map: (line) => [[line, [1, line.repeat(40)]]], combine: (a, b) => [a[0] + b[0], a[1]] }),
  stream: only({ map: (line) => [[0, line]], reduce: (_, lines) => [[[], total(lines)]] }),
  pairs: only({ map: (key, value) => [[key, value]] }, { format: "pairs" }),
  raw: only({ map: Sizes }, { format: "raw" }),
  table: only(
    { map: (row) => [[row.id, [row.category, row.price]]], columns: product },
    { format: "csv", columns: product },
  ),
  filter: only(
    {
      map: (row) => [[row.id, null]],
      where: [
        ["price", ">", new Decimal("1.5")],
        ["seen", "<", new Date("2026-01-02T03:04:05.5Z")],
        ["category", "!=", "'a'"],
      ],
    },
    { format: "csv", columns: product },
  ),
};

export default job(({ mode }) => jobs[mode]);
