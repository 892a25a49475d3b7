//! The first rows of some files, for people to look at.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::column::ColumnType;
use crate::format::InputFormat;

/// What to show of a path.
#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct PreviewOptions {
    /// How many rows to give, up to 10,000. By default 10. There are fewer if they would take over 32 MiB.
    #[param(required = false)]
    pub rows: usize,
    /// The files' format. By default it follows from a job's manifest, or from the files' endings or first bytes.
    #[param(required = false)]
    pub format: Option<InputFormat>,
    /// The files' text encoding, as a WHATWG label.
    #[param(required = false)]
    pub encoding: Option<String>,
    /// Give each cell whole, as JSON. Otherwise it is text for people, and cut at 10,000 bytes.
    #[param(required = false)]
    pub json_cells: bool,
}

impl PreviewOptions {
    /// The most rows that can be asked for.
    pub const MAX_ROWS: usize = 10_000;
}

impl Default for PreviewOptions {
    fn default() -> Self {
        Self { rows: 10, format: None, encoding: None, json_cells: false }
    }
}

/// The columns and the first rows of some files. Records that are not rows have the column `value`, and perhaps `key`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// The format that they were read in.
    pub format: InputFormat,
    /// The columns, in the order in which they first appear.
    pub columns: Vec<PreviewColumn>,
    /// The rows, each with a cell for every column. A null value gives a null cell.
    pub rows: Vec<Vec<Option<String>>>,
    /// Whether more rows follow.
    pub has_more: bool,
    /// How many rows were looked at, to find nulls and to guess types.
    pub rows_seen: usize,
}

/// One column of a [`Preview`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PreviewColumn {
    /// Its name, as the file spells it.
    pub name: String,
    /// The type that a job would declare for it.
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// Whether the type is guessed because the file gives none. The guess is the narrowest type that fits the rows that
    /// were looked at.
    pub is_guessed: bool,
    /// Whether the column is null in any of the rows that were looked at.
    pub has_nulls: bool,
}
