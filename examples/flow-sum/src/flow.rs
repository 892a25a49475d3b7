//! The traffic log, whose lines have the phone second and end with bytes up, bytes down and a status.

use serde::{Deserialize, Serialize};
use shufflebox::{Emitter, Line, Result, TextBuf, Values};

/// A phone's traffic, in bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Flow {
    up: u64,
    down: u64,
}

/// Emits a line's phone and its traffic.
pub fn map(line: &Line, out: &mut Emitter<TextBuf, Flow>) -> Result<()> {
    if line.is_blank() {
        return Ok(());
    }
    let mut fields = line.fields();
    let (phone, status, down, up) =
        (fields.nth(1), fields.next_back(), fields.next_back(), fields.next_back());
    let (Some(phone), Some(status), Some(down), Some(up)) = (phone, status, down, up) else {
        return Err("expected at least 5 fields, with tabs between them".into());
    };
    // A stray tab at the end would shift the fields that are counted from there.
    if status.is_blank() {
        return Err("the last field, the status, is empty".into());
    }
    out.emit(phone.trim(), &Flow { up: up.parse()?, down: down.parse()? });
    Ok(())
}

/// The combiner.
pub fn add(sum: &mut Flow, flow: Flow) {
    sum.up += flow.up;
    sum.down += flow.down;
}

/// Adds the column `total`. The combiner has left each phone one flow, which is its sum.
pub fn reduce(phone: &TextBuf, flows: Values<Flow>, out: &mut Emitter<TextBuf, (u64, u64, u64)>) {
    flows.for_each(|sum| out.emit(phone, (sum.up, sum.down, sum.up + sum.down)));
}
