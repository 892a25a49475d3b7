//! JSON Lines: one object a line.

use std::collections::BTreeSet;

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::plan::InputPlan;

use super::cutter::Cutter;
use super::{Parser, Read, Reading, Records};
use crate::encoding::conform::{conform, find_column, same_name};
use crate::encoding::value::Tokens;
use crate::encoding::{Checked, Room, json};

/// A row may leave out a null, so a column is missing only if it is in none of this many.
const ROWS_TO_FIND_COLUMNS: usize = 20_000;
const NAMES_TO_SHOW: usize = 200;

pub fn open(reading: &Reading, plan: &InputPlan) -> Fallible<Box<dyn Parser>> {
    if reading.piece.start == 0 && !plan.columns.is_empty() {
        find_columns(Cutter::from_top(reading, plan)?, &plan.columns)?;
    }
    let kind =
        if plan.columns.is_empty() { ColumnType::Any } else { ColumnType::Struct(plan.columns.clone()) };
    let row = Row { kind, room: reading.limits.room, value: Vec::new() };
    Ok(Box::new(Jsonl { cutter: Cutter::open(reading, plan)?, row }))
}

/// Without this, a misspelt column would be read as all nulls.
fn find_columns(mut cutter: Cutter, columns: &[Column]) -> Fallible<()> {
    let (decoding, mut missing, mut seen) = (cutter.decoding, columns.to_vec(), BTreeSet::new());
    for _ in 0..ROWS_TO_FIND_COLUMNS {
        let Some((_, stored)) = cutter.next()? else { break };
        // A malformed row is reported when its turn comes.
        let Ok(line) = decoding.record(stored) else { continue };
        for name in json::utf8(&line).and_then(json::names).into_iter().flatten() {
            missing.retain(|column| !same_name(&column.name, &name));
            if seen.len() < NAMES_TO_SHOW {
                seen.insert(format!("{name:.200}"));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
    }
    if seen.is_empty() {
        return Ok(());
    }
    find_column(&missing[0].name, &Vec::from_iter(seen))
        .map(drop)
        .map_err(|fault| cutter.reading().failure(fault))
}

struct Jsonl {
    cutter: Cutter,
    row: Row,
}

impl Parser for Jsonl {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
        let decoding = self.cutter.decoding;
        while !records.is_full() {
            let Some((offset, stored)) = self.cutter.next()? else { return Ok(Read::End) };
            if stored.trim_ascii().is_empty() {
                continue;
            }
            if let Err(fault) =
                decoding.record(stored).and_then(|line| self.row.write(&line, &mut records.values.data))
            {
                records.values.truncate(records.offsets.len());
                return Ok(Read::bad(offset, fault, stored));
            }
            records.values.end_item();
            records.offsets.push(offset);
        }
        Ok(Read::Records)
    }
}

struct Row {
    kind: ColumnType,
    room: Room,
    /// The row as its JSON has it.
    value: Vec<u8>,
}

impl Row {
    fn write(&mut self, line: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let text = str::from_utf8(line).map_err(|_| "it is not UTF-8: give --encoding")?.trim_ascii();
        if !(text.starts_with('{') && text.ends_with('}')) {
            return Err("the line is not one whole JSON object, as each line of JSON Lines must be".into());
        }
        self.value.clear();
        json::read(text, &self.kind, MAX_NESTING, &mut self.value)?;
        conform(&mut Tokens(&self.value), &self.kind, self.room, out)
    }
}
