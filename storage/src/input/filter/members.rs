//! Filtering rows that each name their own columns, as JSON Lines rows do when the job declares no columns.

use shufflebox_protocol::column::{ColumnType, FileColumns, InputReport};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::InputPlan;

use super::Predicate;
use crate::batch::BinaryColumn;
use crate::encoding::Checked;
use crate::encoding::names::{BestMatch, is_similar, list_names};
use crate::encoding::value::{Token, Tokens};
use crate::input::PieceContext;

/// A filter on the members of rows that are maps. A member that a row lacks is null.
pub struct Members {
    /// Each comparison, and how many rows have lacked its member.
    predicates: Vec<(Predicate, u64)>,
    rows: u64,
    /// The file's name and the member names of its first row, for messages.
    file: FileColumns,
}

impl Members {
    pub fn new(context: &PieceContext, plan: &InputPlan) -> Result<Self> {
        let predicates = plan.filter.iter().map(|it| Ok((Predicate::new(it, &ColumnType::Any, true)?, 0)));
        Ok(Self {
            predicates: predicates.collect::<Checked<_>>().map_err(|fault| context.failure(fault))?,
            rows: 0,
            file: FileColumns { file: context.piece.file.shown.clone(), columns: String::new() },
        })
    }

    /// Like [`Predicate::apply`], for every comparison.
    pub fn apply(&mut self, rows: &BinaryColumn, kept: &mut [bool], faults: &mut Vec<(usize, String)>) {
        if self.rows == 0 {
            self.file.columns = list_names(members(rows.get(0)).map(|(name, _)| name));
        }
        self.rows += rows.len() as u64;
        for (predicate, rows_without) in &mut self.predicates {
            for (index, row) in rows.iter().enumerate() {
                let (wanted, mut best) = (&predicate.comparison.column, BestMatch::default());
                let similar = members(row).filter(|(name, _)| is_similar(name, wanted));
                similar.for_each(|(name, value)| best.offer(value, name == wanted));
                *rows_without += u64::from(!best.is_found());
                match best.member().and_then(|value| value.map_or(Ok(false), |value| predicate.passes(value)))
                {
                    Ok(passes) => kept[index] &= passes,
                    Err(fault) => faults.push((index, fault)),
                }
            }
        }
    }

    /// Counts the piece and the rows that lacked a member, so that a misspelt name is noticed.
    pub fn report(&self, report: &mut InputReport) {
        if self.rows > 0 {
            let missing = self.predicates.iter().map(|(it, rows)| (it.comparison.column.as_str(), *rows));
            report.add_piece(&self.file, self.rows, missing.filter(|&(_, rows)| rows > 0));
        }
    }
}

/// The name and the encoded value of each member of a row that a parser made.
pub fn members(row: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    let mut tokens = Tokens(row);
    let length = if let Ok(Token::Map(length)) = tokens.next() { length } else { 0 };
    (0..length).map_while(move |_| {
        let Ok(Token::Text(name)) = tokens.next() else { return None };
        Some((str::from_utf8(name).ok()?, tokens.item().ok()?.0))
    })
}
