//! Works out the columns of outputs that take their input's columns, as the union of the input files' columns.

use std::collections::HashMap;
use std::fmt::Display;

use shufflebox_protocol::column::{ColumnType, StoredColumn};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;
use shufflebox_storage::output;

/// The columns become part of the job's plan, so they have the same size limit as a job's description.
const MAX_BYTES: Size = Size::mib(1);

/// The union of the columns of the files seen so far.
#[derive(Default)]
pub struct PassedColumns {
    columns: Vec<StoredColumn>,
    /// For each column's name, the first file that gave it its present type.
    sources: HashMap<String, String>,
}

impl PassedColumns {
    /// Adds a file's columns. None means that the file has no header or schema, which is an error here.
    pub fn add(&mut self, file: &InputFile, columns: Option<Vec<StoredColumn>>) -> Result<()> {
        let file = &file.shown;
        let columns = columns.ok_or_else(|| refusal(format_args!("each row of {file} names its own")))?;
        let all = StoredColumn::union(&self.columns, &columns).map_err(|[known, own]| {
            let (name, source) = (&known.name, &self.sources[&known.name]);
            refusal(format_args!(
                "the column {name:?} is {} in {source}, and {} in {file}",
                known.kind, own.kind
            ))
        })?;
        if all != self.columns {
            if rmp_serde::to_vec_named(&all).is_ok_and(|encoded| encoded.len() > MAX_BYTES.bytes()) {
                return Err(refusal(format_args!("their names and types take more than {MAX_BYTES}")));
            }
            let changed = all.iter().enumerate().filter(|(index, it)| self.columns.get(*index) != Some(it));
            self.sources.extend(changed.map(|(_, column)| (column.name.clone(), file.clone())));
            self.columns = all;
        }
        Ok(())
    }

    /// Returns the columns, after checking that each output that takes them can store them in its format.
    pub fn finish(mut self, plan: &TaskContext, input: &str) -> Result<Vec<StoredColumn>> {
        if self.columns.is_empty() {
            self.columns = plan.inputs[input].columns.iter().map(Into::into).collect();
        }
        if self.columns.is_empty() {
            return Err(refusal("it has no file with any"));
        }
        let declared: Vec<_> = self.columns.iter().map(StoredColumn::declared).collect();
        // A plan and a manifest hold a type as its text.
        let survives_as_text = |kind: &ColumnType| kind.to_string().parse().as_ref() == Ok(kind);
        if let Some(column) = declared.iter().find(|column| !survives_as_text(&column.kind)) {
            return Err(refusal(format_args!(
                "the type of {:?} is too deep, or has a field whose name a type cannot hold: {:.300}",
                column.name,
                column.kind.to_string()
            )));
        }
        for name in plan.output.passing_on.iter().flat_map(|passing_on| &passing_on.outputs) {
            let named = plan.output.named.get(name).filter(|_| !name.is_empty());
            let format = named.map_or(&plan.output.format, |named| &named.format);
            output::check(format, &declared).map_err(|failure| refusal(failure.message))?;
        }
        Ok(self.columns)
    }
}

fn refusal(cause: impl Display) -> Box<Failure> {
    FailureKind::Input.because(format_args!(
        "the output declares no columns, and cannot take the input's, since {cause}. \
         Declare the columns of the input or of the output"
    ))
}
