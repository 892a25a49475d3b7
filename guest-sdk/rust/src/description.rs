//! What `describe` tells the host. `docs/contract.md` defines it.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::codec::{ColumnType, trace};

/// The input that `--input` gives.
pub const MAIN_INPUT: &str = "main";
/// What a stage or an emitter calls the main output.
pub const MAIN_OUTPUT: &str = "";
/// What a batch from an earlier stage gives as its input's name.
pub const PREVIOUS_STAGE: &str = "";

/// A job's stages, inputs and outputs, as `describe` returns them.
#[derive(Default, Serialize)]
pub struct Description {
    pub version: u32,
    pub name: Option<String>,
    pub stages: Vec<StageDescription>,
    /// How many of the last stages wait for the sizes of the others.
    pub provisional: u32,
    pub inputs: BTreeMap<String, DataDescription>,
    pub output: DataDescription,
    pub outputs: BTreeMap<String, DataDescription>,
    pub side_files: Vec<String>,
    pub short_context: bool,
}

/// What the host needs to know of one stage.
#[derive(Default, Serialize)]
pub struct StageDescription {
    pub name: Option<String>,
    pub id: u64,
    pub inputs: Option<Vec<String>>,
    pub reads: Option<Vec<u32>>,
    /// The indexes of the stages that are broadcast to this one, by the name of the side file that each becomes.
    pub broadcasts: BTreeMap<String, u32>,
    pub output: Option<String>,
    pub reduce: bool,
    pub combine: bool,
    pub partitioner: Partitioner,
    pub secondary_sort: bool,
    pub reducers: Option<u32>,
    pub columns: Vec<TableColumn>,
    /// The comparisons that each input's rows must pass, by the input's name.
    pub filters: BTreeMap<String, Vec<Comparison>>,
}

/// A comparison of a column with a constant, which a row must pass to reach the mapper.
#[derive(Clone, Serialize)]
pub struct Comparison {
    pub column: String,
    pub operator: String,
    pub value: String,
}

impl Comparison {
    pub fn new(column: &str, operator: &str, value: impl Display) -> Self {
        Self { column: column.into(), operator: operator.into(), value: value.to_string() }
    }
}

/// How a key's reducer is chosen: by a hash, by the job's own function, or by sampled ranges.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Partitioner {
    #[default]
    Hash,
    Own,
    Range,
}

/// The format and columns of an input or an output.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct DataDescription {
    pub format: Option<String>,
    pub columns: Vec<TableColumn>,
}

impl DataDescription {
    pub fn in_format(format: &str) -> Self {
        Self { format: Some(format.into()), columns: Vec::new() }
    }

    /// Adds the format and columns that another mapper of the same input asks for.
    pub fn merge(&mut self, other: Self) {
        self.format = self.format.take().or(other.format);
        for column in other.columns {
            if self.columns.iter().all(|known| known.name != column.name) {
                self.columns.push(column);
            }
        }
    }
}

/// A column's name, and its type as the contract spells it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TableColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

/// The columns that a row of type `T` is read from. For a map the list is empty, which means all columns.
pub fn row_columns<T: DeserializeOwned>() -> Result<Vec<TableColumn>> {
    Ok(match trace::<T>(false)? {
        ColumnType::Struct(fields) => {
            fields.into_iter().map(|(name, kind)| TableColumn { name, kind: kind.to_string() }).collect()
        }
        _ => Vec::new(),
    })
}

/// The columns that a batch of type `T` is read from.
pub fn batch_columns<T: DeserializeOwned>() -> Result<Vec<TableColumn>> {
    let misfit = || format!("{} must be a struct with a Vec for each column", std::any::type_name::<T>());
    let ColumnType::Struct(fields) = trace::<T>(false)? else { return Err(misfit().into()) };
    let column = |(name, kind)| match kind {
        ColumnType::List(item) => Ok(TableColumn { name, kind: item.to_string() }),
        _ => Err(format!("{}, and {name} is not one", misfit()).into()),
    };
    fields.into_iter().map(column).collect()
}

/// The output columns for a key's fields and then a value's. A name may include a type: `at: local_timestamp`.
pub fn pair_columns<K: DeserializeOwned, V: DeserializeOwned>(names: &[&str]) -> Result<Vec<TableColumn>> {
    let types = || Ok([fields(trace::<K>(true)?)?, fields(trace::<V>(false)?)?].concat());
    name_columns(names, "the key and the value have", types)
}

/// The columns that a dataset of `T` is written with: a struct's own, unless there are `names` for its fields.
pub fn record_columns<T: DeserializeOwned>(names: Option<&[&str]>) -> Result<Vec<TableColumn>> {
    fn is_tuple(kind: &ColumnType) -> bool {
        matches!(kind, ColumnType::Struct(fields) if fields.first().is_some_and(|(name, _)| name == "_0"))
    }
    fn flatten(kind: ColumnType) -> Vec<ColumnType> {
        let is_nested = is_tuple(&kind);
        match kind {
            ColumnType::Struct(items) if is_nested => {
                items.into_iter().flat_map(|(_, item)| flatten(item)).collect()
            }
            ColumnType::Struct(fields) => fields.into_iter().map(|(_, field)| field).collect(),
            single => vec![single],
        }
    }
    match (names, trace::<T>(false)) {
        (Some(names), kind) => name_columns(names, "the records have", || Ok(flatten(kind?))),
        (None, Ok(kind)) if !is_tuple(&kind) => row_columns::<T>(),
        (None, _) => Ok(Vec::new()),
    }
}

fn name_columns(
    names: &[&str],
    subject: &str,
    types: impl FnOnce() -> Result<Vec<ColumnType>>,
) -> Result<Vec<TableColumn>> {
    let column = |name: &str, kind: &str| TableColumn { name: name.into(), kind: kind.into() };
    let typed = |name: &&str| name.split_once(": ").map(|(name, kind)| column(name, kind));
    if let Some(columns) = names.iter().map(typed).collect() {
        return Ok(columns);
    }
    let types = types()?;
    if types.len() != names.len() {
        let (named, found) = (names.len(), types.len());
        return Err(format!("{subject} {found} fields, but there are names for {named}").into());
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
