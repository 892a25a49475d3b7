//! Which columns a job gets from one file, and where each one's values come from.

use std::collections::HashSet;

use shufflebox_protocol::column::{Column, ColumnType, MAX_DECIMAL_DIGITS};
use shufflebox_protocol::column::{FileColumns, InputReport, StoredColumn, StoredType};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::InputPlan;

use crate::encoding::Checked;
use crate::encoding::conform::conform_scalar;
use crate::encoding::names::{find_columns, is_similar, list_names, match_name};
use crate::input::{PieceContext, folders_of};

/// The columns that a job wants, bound to one file.
pub struct Schema {
    pub columns: Vec<BoundColumn>,
    /// The file's own columns, for messages. None if each row names its own.
    file: Option<FileColumns>,
    /// The type of each of the file's columns. It is empty if the format has no types.
    stored_types: Vec<StoredType>,
}

/// A wanted column, and where its values come from.
pub struct BoundColumn {
    pub column: Column,
    pub source: ValueSource,
}

/// Where one column's values come from.
pub enum ValueSource {
    /// The file's column at this position.
    File(usize),
    /// A `name=value` folder. This is its value as MessagePack, of the column's type.
    Folder(Vec<u8>),
    /// Nowhere: the column is null in every row of this file.
    Missing,
}

impl Schema {
    /// Finds each declared column among the file's `names`, or else among its folders. A job that declares none gets
    /// all the file's columns as `undeclared_type`, and then its folders as text.
    ///
    /// It fails if the file lacks a declared column and either is the input's only file or has no declared column at
    /// all.
    pub fn bind(
        context: &PieceContext,
        plan: &InputPlan,
        names: &[String],
        undeclared_type: ColumnType,
    ) -> Result<Self> {
        let columns = match plan.columns.is_empty() {
            true => bind_all(context, names, &undeclared_type).map(|all| with_filter_columns(all, plan)),
            false => bind_declared(context, &plan.columns, names),
        };
        let file = FileColumns { file: context.piece.file.shown.clone(), columns: list_names(names) };
        let schema = Self {
            columns: columns.map_err(|fault| context.failure(fault))?,
            file: Some(file),
            stored_types: Vec::new(),
        };
        match schema.missing_columns() {
            Some(missing) if !plan.has_several_files || schema.projection().is_empty() => {
                Err(context.failure(format_args!("it has {missing}")))
            }
            _ => Ok(schema),
        }
    }

    /// For a format whose rows name their own columns. Its reader supplies every column, folders included.
    pub fn unbound(columns: &[Column]) -> Self {
        let bind = |(index, column): (_, &Column)| BoundColumn {
            column: column.clone(),
            source: ValueSource::File(index),
        };
        Self { columns: columns.iter().enumerate().map(bind).collect(), file: None, stored_types: Vec::new() }
    }

    /// Adds the type of each of the file's columns, wanted or not.
    pub fn with_stored_types(self, stored_types: Vec<StoredType>) -> Self {
        Self { stored_types, ..self }
    }

    /// The columns that the job gets: with the type that it declares, or else as the file has them.
    pub(super) fn stored_columns(&self) -> Vec<StoredColumn> {
        let stored = |BoundColumn { column, source, .. }: &BoundColumn| {
            let own = match (&column.kind, source) {
                (ColumnType::Any, ValueSource::File(position)) => self.stored_types.get(*position).cloned(),
                // An SDK's decimal type has only a scale, so the SDK declares the maximum precision. The file's
                // precision is used instead.
                (
                    &ColumnType::Decimal { precision: MAX_DECIMAL_DIGITS, scale },
                    ValueSource::File(position),
                ) => self.stored_types.get(*position).cloned().filter(
                    |own| matches!(own.declared(), ColumnType::Decimal { scale: own, .. } if own == scale),
                ),
                (ColumnType::Any, ValueSource::Folder(_)) => Some(StoredType::Plain(ColumnType::Text)),
                (ColumnType::Any, ValueSource::Missing) => Some(StoredType::Null),
                _ => None,
            };
            StoredColumn { name: column.name.clone(), kind: own.unwrap_or_else(|| (&column.kind).into()) }
        };
        self.columns.iter().map(stored).collect()
    }

    /// How many of the columns, at their end, are there only for the plan's filter.
    pub fn filter_only_columns(&self, plan: &InputPlan) -> usize {
        if plan.columns.is_empty() { self.missing_names().count() } else { plan.filter_only_columns }
    }

    /// The positions of the file's columns that are wanted, in rising order.
    pub fn projection(&self) -> Vec<usize> {
        let position = |bound: &BoundColumn| match bound.source {
            ValueSource::File(position) => Some(position),
            ValueSource::Folder(_) | ValueSource::Missing => None,
        };
        let mut positions: Vec<_> = self.columns.iter().filter_map(position).collect();
        positions.sort_unstable();
        positions
    }

    /// For each of the file's `width` columns, whether it is wanted.
    pub fn wanted(&self, width: usize) -> Vec<bool> {
        let projection = self.projection();
        (0..width).map(|position| projection.binary_search(&position).is_ok()).collect()
    }

    /// A message fragment that names the declared columns that the file lacks, to follow "it has". None if it lacks
    /// none.
    pub(super) fn missing_columns(&self) -> Option<String> {
        let missing = Some(list_names(self.missing_names())).filter(|missing| !missing.is_empty())?;
        Some(format!("no column {missing}; its columns are {}", self.file.as_ref()?.columns))
    }

    /// Counts a piece of the file, with `rows` rows, and the columns that it lacks.
    pub(super) fn report(&self, rows: u64, report: &mut InputReport) {
        if let Some(file) = &self.file {
            report.add_piece(file, rows, self.missing_names().map(|name| (name, rows)));
        }
    }

    fn missing_names(&self) -> impl Iterator<Item = &str> {
        let missing = self.columns.iter().filter(|bound| matches!(bound.source, ValueSource::Missing));
        missing.map(|bound| bound.column.name.as_str())
    }
}

/// Binds the columns that a job declares.
fn bind_declared(context: &PieceContext, columns: &[Column], names: &[String]) -> Checked<Vec<BoundColumn>> {
    let sources = find_columns(columns, names)?.into_iter().zip(folder_values(context, columns));
    let bound = columns.iter().zip(sources).map(|(column, sources)| {
        let source = match sources {
            (Some(position), _) => ValueSource::File(position),
            (None, Some(folder)) => ValueSource::Folder(folder?),
            (None, None) => ValueSource::Missing,
        };
        Ok(BoundColumn { column: column.clone(), source })
    });
    bound.collect()
}

/// Binds every column and folder of a file, for a job that declares none.
fn bind_all(context: &PieceContext, names: &[String], kind: &ColumnType) -> Checked<Vec<BoundColumn>> {
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(format!("it has more than one column {name:?}"));
    }
    let own = names.iter().enumerate().map(|(position, name)| BoundColumn {
        column: Column { name: name.clone(), kind: kind.clone() },
        source: ValueSource::File(position),
    });
    let mut folders = folders_of(&context.piece.file);
    folders.retain(|folder| !names.iter().any(|name| is_similar(name, &folder.name)));
    let folders = folders.into_iter().map(|folder| {
        let mut value = Vec::new();
        folder.token().write(&mut value);
        BoundColumn {
            column: Column { name: folder.name, kind: ColumnType::Text },
            source: ValueSource::Folder(value),
        }
    });
    Ok(own.chain(folders).collect())
}

/// Appends, as missing columns, those that the plan's filter names and the file lacks.
fn with_filter_columns(mut bound: Vec<BoundColumn>, plan: &InputPlan) -> Vec<BoundColumn> {
    for name in plan.filter.iter().map(|comparison| &comparison.column) {
        if !bound.iter().any(|known| is_similar(&known.column.name, name)) {
            let column = Column { name: name.clone(), kind: ColumnType::Any };
            bound.push(BoundColumn { column, source: ValueSource::Missing });
        }
    }
    bound
}

/// For each column, the value of the file's `name=value` folder of that name, as MessagePack of the column's type.
/// A value that does not fit the type is a fault only where it is needed, since the file's own column comes first.
pub fn folder_values(context: &PieceContext, columns: &[Column]) -> Vec<Option<Checked<Vec<u8>>>> {
    let mut values = vec![None; columns.len()];
    for folder in folders_of(&context.piece.file) {
        let Some(found) = match_name(columns, &folder.name) else { continue };
        if found.is_exact || values[found.index].is_none() {
            let mut value = Vec::new();
            let conformed = conform_scalar(
                folder.token(),
                &columns[found.index].kind,
                context.limits.expansion,
                &mut value,
            );
            let in_folder = |fault| format!("in its folder for {:?}, {fault}", folder.name);
            values[found.index] = Some(conformed.map(|()| value).map_err(in_folder));
        }
    }
    values
}
