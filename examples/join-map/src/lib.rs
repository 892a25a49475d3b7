//! Joins orders with products in the mapper. The products are a side file, which each task loads as it starts.

use std::collections::HashMap;

use shufflebox::{Line, Result, SideFile, Stage, TextBuf};

/// From a product's id to its name, category and price.
fn load_products() -> Result<HashMap<TextBuf, [TextBuf; 3]>> {
    let mut products = HashMap::new();
    SideFile::open("products")?.for_each(|line: &Line| {
        if line.is_blank() {
            return Ok(());
        }
        let [id, details @ ..] = line.fields().exactly::<4>()?.map(TextBuf::from);
        products.insert(id, details).map_or(Ok(()), |_| Err("two products have this id".into()))
    })?;
    Ok(products)
}

shufflebox::job!(|_params| {
    Stage::map_task(|orders, out| {
        let products = load_products()?;
        orders.for_each(out, |line: &Line, out| {
            if line.is_blank() {
                return Ok(());
            }
            let [id, date, product, _amount] = line.fields().exactly()?;
            if let Some(details) = products.get(product) {
                out.emit((id, date), details);
            }
            Ok(())
        });
        Ok(())
    })
    .map_only()
    .needs_side_file("products")
    .columns(["order", "date", "name", "category", "price"])
});
