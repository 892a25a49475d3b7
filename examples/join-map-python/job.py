"""Joins orders with a table of products that fits in memory, with no shuffle."""

from collections.abc import Iterator

from shufflebox import Job, Stage, task


class Join:
    def __init__(self) -> None:
        rows = (line.split("\t") for line in task.side_file("products").records() if line.strip())
        self.products = {product: (name, category, price) for product, name, category, price in rows}

    def map(self, line: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        if line.strip():
            order, date, product, _amount = line.split("\t")
            if product in self.products:
                yield order, (date, *self.products[product])


COLUMNS = dict.fromkeys(["order", "date", "name", "category", "price"], "text")

job = Job(Stage(map=Join, columns=COLUMNS), side_files=["products"])
