// Jobs made of datasets, picked by `--param mode=NAME`. `../datasets` has their twins.

import { Dataset, Descending, job, type Params, type Row, type Write } from "shufflebox";

const ITEM = { key: "int?", value: "int" } as const;
type Item = Row<typeof ITEM>;

const values = ([a, b]: [Item | null, Item | null]) => [a && a.value, b && b.value];

function joins(): Write[] {
  const left = Dataset.read("left", ITEM).filter((it) => it.value >= 0);
  const right = Dataset.read("right", ITEM);
  return [
    left
      .map((it) => [it.key, it.value])
      .sumByKey()
      .sort(([key]) => key)
      .write(),
    left.join(right, "key").map(values).write({ to: "inner" }),
    left.leftJoin(right, "key").map(values).write({ to: "left" }),
    left.fullJoin(right, "key").map(values).write({ to: "full" }),
    left.semiJoin(right, "key").write({ format: "csv", to: "semi" }),
    left.antiJoin(right, "key").write({ format: "csv", to: "anti" }),
  ];
}

function hotKey({ bytes }: Params): Write {
  const side = () => Dataset.lines().map((line) => [Number(line), "x".repeat(Number(bytes))]);
  const pairs = side().join(side(), () => 7);
  return pairs.aggregate((all) => [all.count(), all.sum(([a, b]) => a[0] * b[0])]).write();
}

function divide(): Write {
  return Dataset.read("left", ITEM)
    .join(Dataset.read("right", ITEM), "key")
    .map(([a, b]) => BigInt(a.value) / BigInt(b.value))
    .write();
}

function report(): Write[] {
  const sales = Dataset.read("main", { day: "date", shop: "text", price: "decimal(9,2)?" });
  const byShop = sales
    .groupBy(["day", "shop"])
    .aggregate((all) => ({ sales: all.count(), revenue: all.sum("price") }))
    .map(([[day, shop], totals]) => ({ day, shop, ...totals }));
  const columns = { shop: "text", sales: "int", revenue: "decimal(12,2)" };
  return [
    byShop.write({ columns, format: "csv", to: "shops", folders: { dt: "day" } }),
    sales.top(2, (sale) => new Descending(sale.price)).write({ format: "csv" }),
  ];
}

const modes: Record<string, (params: Params) => Write | Write[]> = { joins, "hot-key": hotKey, divide, report };

export default job((params) => modes[params.mode ?? "joins"](params));
