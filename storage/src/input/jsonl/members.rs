//! Finding the declared columns among the members of each row.
//!
//! Rows mostly have the same members in the same order. So we remember each member's *lead*, which is the text between
//! the previous value and the member's value, and which lead came next. A correctly predicted lead needs no parsing and
//! no search.
//!
//! ```text
//! row      {"id":7, "name":"x"}
//! leads    {"id": , "name":
//! ```

use std::collections::{BTreeSet, HashMap};

use shufflebox_protocol::column::Column;

use crate::encoding::Checked;
use crate::encoding::json::{Scanner, Skipped};
use crate::encoding::names::{BestMatch, NameMatch, match_name};

/// How many of a file's member names are kept for messages.
const NAMES_KEPT: usize = 200;
/// How many different leads are remembered.
const LEADS_KEPT: usize = 4096;
/// A longer name or lead is not kept, which bounds the memory of both.
const LONGEST_KEPT: usize = 200;
/// The index of the empty lead that stands for the start of a row.
const ROW_START: usize = 0;

/// Finds the declared columns among a row's members, and holds where their values lie in the latest row.
pub struct Members {
    pub columns: Vec<Column>,
    /// Some of the names of all rows so far, for messages.
    pub names_seen: BTreeSet<String>,
    /// For each column, where its value lies in the last row.
    values: Vec<BestMatch<Skipped>>,
    leads: Vec<Lead>,
    /// Each lead's index, by its text.
    lead_indexes: HashMap<Box<str>, usize>,
}

/// The text before a member's value, and what is known of that member.
struct Lead {
    text: Box<str>,
    column: Option<NameMatch>,
    /// The index of the lead that came after it last time.
    next: Option<usize>,
}

impl Members {
    pub fn new(columns: &[Column]) -> Self {
        Self {
            columns: columns.into(),
            names_seen: BTreeSet::new(),
            values: vec![BestMatch::default(); columns.len()],
            leads: vec![Lead { text: "".into(), column: None, next: None }],
            lead_indexes: HashMap::new(),
        }
    }

    /// Checks the syntax of a row, and notes where each column's value lies in it.
    #[inline]
    pub fn find(&mut self, text: &str) -> Checked<()> {
        self.values.fill(BestMatch::default());
        let (mut scanner, mut previous) = (Scanner::new(text), Some(ROW_START));
        loop {
            let predicted = previous.and_then(|previous| self.leads[previous].next);
            let column;
            if let Some(lead) = predicted.map(|index| &self.leads[index])
                && scanner.take_text(&lead.text)
            {
                (previous, column) = (predicted, lead.column);
            } else {
                let start = scanner.position();
                let Some(name) = scanner.next_member(start == 0)? else { return scanner.finish() };
                (previous, column) = self.learn(previous, &text[start..scanner.position()], &name);
            }
            let value = scanner.skip()?;
            if let Some(column) = column {
                self.values[column.index].offer(value, column.is_exact);
            }
        }
    }

    /// Notes a lead that was not predicted. Returns its index if it is remembered, and its member's column.
    #[inline(never)]
    fn learn(
        &mut self,
        previous: Option<usize>,
        lead: &str,
        name: &str,
    ) -> (Option<usize>, Option<NameMatch>) {
        let index = match self.lead_indexes.get(lead) {
            Some(&index) => index,
            None => {
                if self.names_seen.len() < NAMES_KEPT && name.len() <= LONGEST_KEPT {
                    self.names_seen.insert(name.into());
                }
                let (index, column) = (self.leads.len(), match_name(&self.columns, name));
                if index == LEADS_KEPT || lead.len() > LONGEST_KEPT {
                    return (None, column);
                }
                self.leads.push(Lead { text: lead.into(), column, next: None });
                self.lead_indexes.insert(lead.into(), index);
                index
            }
        };
        if let Some(previous) = previous {
            self.leads[previous].next = Some(index);
        }
        (Some(index), self.leads[index].column)
    }

    /// Whether the last row has a member for a column.
    #[inline]
    pub fn has(&self, column: usize) -> bool {
        self.values[column].is_found()
    }

    /// Where a column's value lies in the last row, if it has one.
    #[inline]
    pub fn value(&self, column: usize) -> Checked<Option<Skipped>> {
        self.values[column].member()
    }
}
