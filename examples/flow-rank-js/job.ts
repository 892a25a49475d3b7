// Sums each phone's traffic, then ranks the phones by their totals.

import { Descending, job, stage } from "shufflebox";

type Traffic = [up: number, down: number];

function bytes(field: string): number {
  if (!/^\d+$/.test(field)) throw new RangeError(`"${field}" is not a number of bytes`);
  return Number(field);
}

const sum = stage<string, Traffic>({
  name: "sum",
  *map(line: string) {
    if (!line.trim()) return;
    const fields = line.split("\t");
    if (fields.length < 5) throw new RangeError(`expected at least 5 fields, but found ${fields.length}`);
    const [up, down] = fields.slice(-3, -1).map(bytes);
    yield [fields[1], [up, down]];
  },
  combine: (a, b) => [a[0] + b[0], a[1] + b[1]],
});

const rank = stage<[Descending<number>, string], Traffic>({
  name: "rank",
  *map(phone: string, [up, down]: Traffic) {
    yield [
      [new Descending(up + down), phone],
      [up, down],
    ];
  },
  totalOrder: true,
  *reduce([total, phone], traffic) {
    for (const [up, down] of traffic) yield [phone, [up, down, total.value]];
  },
  columns: { phone: "text", up: "int", down: "int", total: "int" },
});

export default job({ stages: [sum, rank] });
