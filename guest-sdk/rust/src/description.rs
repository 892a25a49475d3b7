//! What `describe` tells the host. `docs/contract.md` defines it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::codec::{ColumnType, trace};

/// The input that `--input` gives.
pub const MAIN_INPUT: &str = "main";
/// What a batch from the stage before gives as its input's name.
pub const STAGE_BEFORE: &str = "";

#[derive(Default, Serialize)]
pub struct Description {
    pub version: u32,
    pub name: Option<String>,
    pub stages: Vec<StageDescription>,
    pub inputs: BTreeMap<String, Data>,
    pub output: Data,
    pub outputs: BTreeMap<String, Data>,
    pub side_files: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct StageDescription {
    pub name: Option<String>,
    pub inputs: Option<Vec<String>>,
    pub reduce: bool,
    pub combine: bool,
    pub partitioner: Partitioner,
    pub secondary_sort: bool,
    pub reducers: Option<u32>,
    pub columns: Vec<TableColumn>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Partitioner {
    #[default]
    Hash,
    Own,
    Range,
}

/// An input or an output.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Data {
    pub format: Option<String>,
    pub columns: Vec<TableColumn>,
}

impl Data {
    pub fn in_format(format: &str) -> Self {
        Self { format: Some(format.into()), columns: Vec::new() }
    }

    /// Makes it serve one more mapper.
    pub fn merge(&mut self, other: Self) {
        self.format = self.format.take().or(other.format);
        for column in other.columns {
            if self.columns.iter().all(|known| known.name != column.name) {
                self.columns.push(column);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TableColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

/// The columns that a row of type `T` is read from. A map wants them all, and names none.
pub fn row_columns<T: DeserializeOwned>() -> Result<Vec<TableColumn>> {
    Ok(match trace::<T>(false)? {
        ColumnType::Struct(fields) => {
            fields.into_iter().map(|(name, kind)| TableColumn { name, kind: kind.to_string() }).collect()
        }
        _ => Vec::new(),
    })
}

/// Names the fields of a key and then those of a value. A name may bring its own type: `at: local_timestamp`.
pub fn pair_columns<K: DeserializeOwned, V: DeserializeOwned>(names: &[&str]) -> Result<Vec<TableColumn>> {
    let column = |name: &str, kind: &str| TableColumn { name: name.into(), kind: kind.into() };
    let typed = |name: &&str| name.split_once(": ").map(|(name, kind)| column(name, kind));
    if let Some(columns) = names.iter().map(typed).collect() {
        return Ok(columns);
    }
    let types = [fields(trace::<K>(true)?)?, fields(trace::<V>(false)?)?].concat();
    if types.len() != names.len() {
        let (named, found) = (names.len(), types.len());
        return Err(
            format!("the key and the value have {found} fields, but there are names for {named}").into()
        );
    }
    let columns = names.iter().zip(types);
    Ok(columns.map(|(name, kind)| typed(name).unwrap_or_else(|| column(name, &kind.to_string()))).collect())
}

fn fields(whole: ColumnType) -> Result<Vec<ColumnType>> {
    match whole {
        ColumnType::Unit => Ok(Vec::new()),
        ColumnType::Struct(fields) => Ok(fields.into_iter().map(|(_, kind)| kind).collect()),
        ColumnType::List(_) => {
            Err("a list alone has a field for each item: emit (list,) for one column".into())
        }
        single => Ok(vec![single]),
    }
}
