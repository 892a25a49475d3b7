//! Joins orders with products in the reducer. A product sorts before its orders, so orders stream past and are never kept in memory.

use serde::{Deserialize, Serialize};
use shufflebox::{Emitter, Line, Ordered, Result, Stage, TextBuf, Values};

/// The table that a row comes from. Variants sort in this order.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Table {
    Products,
    Orders,
}

/// A product's name, category and price, or an order's id, date and amount.
type Details = (TextBuf, TextBuf, TextBuf);

fn map(line: &Line, out: &mut Emitter<TextBuf, Details, Ordered<Table>>) -> Result<()> {
    if line.is_blank() {
        return Ok(());
    }
    let file = line.place().file_name();
    if file.starts_with("orders") {
        let [id, date, product, amount] = line.fields().exactly()?;
        out.emit_ordered(product, &Table::Orders, (id, date, amount));
    } else if file.starts_with("products") {
        let [id, name, category, price] = line.fields().exactly()?;
        out.emit_ordered(id, &Table::Products, (name, category, price));
    } else {
        return Err("the file is named neither orders* nor products*".into());
    }
    Ok(())
}

fn join(
    _id: &TextBuf,
    rows: Values<Details, Ordered<Table>>,
    out: &mut Emitter<(TextBuf, TextBuf), Details>,
) -> Result<()> {
    let mut rows = rows.with_order();
    let Some((Table::Products, product)) = rows.next() else { return Ok(()) };
    for (table, (id, date, _amount)) in rows {
        if table == Table::Products {
            return Err("two products have this id".into());
        }
        out.emit((id, date), &product);
    }
    Ok(())
}

shufflebox::job!(|_params| Stage::map(map)
    .reduce(join)
    .columns(["order", "date", "name", "category", "price"]));
