//! Writes a table's columns as the type that a job would declare for its rows.
//!
//! A column's name comes from a file, so it reaches the source only as an identifier of our making or an escaped string.

use std::collections::BTreeSet;

use shufflebox_protocol::api::PreviewColumn;
use shufflebox_protocol::column::ColumnType;

const RUST_KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct super \
    trait true try type typeof unsafe unsized use virtual where while yield";
const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// The languages that have such a type.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
}

/// A column, or a field of a struct in one: its name, its type, and whether it may be null.
type Field<'a> = (&'a str, &'a ColumnType, bool);

/// The source that is being written.
struct Source {
    language: Language,
    imports: BTreeSet<&'static str>,
    /// The type declarations so far. A nested type comes before the type that uses it.
    types: Vec<String>,
}

impl Language {
    /// Source code that declares the type `Record`, preceded by the imports and nested types that it needs.
    pub fn declare(self, columns: &[PreviewColumn]) -> String {
        let mut source = Source { language: self, imports: BTreeSet::new(), types: Vec::new() };
        source
            .declare("Record", columns.iter().map(|it| (it.name.as_str(), &it.kind, it.has_nulls)).collect());
        let imports = source.imports.into_iter().collect::<Vec<_>>().join("\n");
        let gap = if self == Self::Python { "\n\n\n" } else { "\n\n" };
        [vec![imports], source.types].concat().join(gap)
    }
}

impl Source {
    fn declare(&mut self, name: &str, fields: Vec<Field>) {
        let mut typed = Vec::new();
        for (index, (field, kind, is_optional)) in fields.into_iter().enumerate() {
            // The index keeps the names of nested types apart.
            let nested = format!("{name}Field{}", index + 1);
            typed.push((field, self.type_of(kind, &nested, is_optional)));
        }
        let text = if self.language == Language::Rust {
            self.rust_struct(name, &typed)
        } else {
            self.python_class(name, &typed)
        };
        self.types.push(text);
    }

    /// The language's type for `kind`. A struct within it is declared as `name`. Nested values are always optional.
    fn type_of(&mut self, kind: &ColumnType, name: &str, is_optional: bool) -> String {
        let ((rust, rust_import), (python, python_imports)): ((String, _), (String, &[_])) = match kind {
            ColumnType::Text => (("String".into(), ""), ("str".into(), &[])),
            ColumnType::Bytes => (("ByteBuf".into(), "use serde_bytes::ByteBuf;"), ("bytes".into(), &[])),
            ColumnType::Bool => (("bool".into(), ""), ("bool".into(), &[])),
            ColumnType::Int => (("i64".into(), ""), ("int".into(), &[])),
            ColumnType::Float => (("f64".into(), ""), ("float".into(), &[])),
            ColumnType::Date => {
                (("Date".into(), "use shufflebox::Date;"), ("datetime.date".into(), &["import datetime"]))
            }
            ColumnType::Timestamp | ColumnType::LocalTimestamp => (
                ("Timestamp".into(), "use shufflebox::Timestamp;"),
                ("datetime.datetime".into(), &["import datetime"]),
            ),
            ColumnType::Decimal { scale, .. } => (
                (format!("Decimal<{scale}>"), "use shufflebox::Decimal;"),
                ("Decimal".into(), &["from decimal import Decimal"]),
            ),
            ColumnType::Any => {
                (("Value".into(), "use shufflebox::Value;"), ("Any".into(), &["from typing import Any"]))
            }
            ColumnType::List(item) => {
                let item = self.type_of(item, name, true);
                ((format!("Vec<{item}>"), ""), (format!("list[{item}]"), &[]))
            }
            ColumnType::Map(value) => {
                let value = self.type_of(value, name, true);
                (
                    (format!("BTreeMap<String, {value}>"), "use std::collections::BTreeMap;"),
                    (format!("dict[str, {value}]"), &[]),
                )
            }
            ColumnType::Struct(fields) => {
                self.declare(name, fields.iter().map(|it| (it.name.as_str(), &it.kind, true)).collect());
                ((name.into(), ""), (name.into(), &[]))
            }
        };
        let is_optional = is_optional && *kind != ColumnType::Any;
        if self.language == Language::Rust {
            self.imports.extend(Some(rust_import).filter(|it| !it.is_empty()));
            if is_optional { format!("Option<{rust}>") } else { rust }
        } else {
            self.imports.extend(python_imports);
            if is_optional { format!("{python} | None") } else { python }
        }
    }

    fn rust_struct(&mut self, name: &str, fields: &[(&str, String)]) -> String {
        self.imports.insert("use serde::Deserialize;");
        let (mut text, mut taken) = (format!("#[derive(Deserialize)]\nstruct {name} {{\n"), BTreeSet::new());
        for (column, kind) in fields {
            let words = column.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let mut field = words.collect::<Vec<_>>().join("_").to_lowercase();
            if !field.starts_with(|c: char| c.is_ascii_alphabetic()) {
                field.insert_str(0, "column_");
            }
            while RUST_KEYWORDS.split_whitespace().any(|it| it == field) || !taken.insert(field.clone()) {
                field.push('_');
            }
            if field != *column {
                text += &format!("    #[serde(rename = {column:?})]\n");
            }
            text += &format!("    {field}: {kind},\n");
        }
        text + "}"
    }

    /// Declares a dataclass, or a `TypedDict` if there are no fields or a field's name is not a valid identifier.
    fn python_class(&mut self, name: &str, fields: &[(&str, String)]) -> String {
        let is_identifier = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !PYTHON_KEYWORDS.split_whitespace().any(|it| it == name)
        };
        if !fields.is_empty() && fields.iter().all(|(column, _)| is_identifier(column)) {
            self.imports.insert("from dataclasses import dataclass");
            let lines = fields.iter().map(|(column, kind)| format!("\n    {column}: {kind}"));
            return format!("@dataclass\nclass {name}:{}", lines.collect::<String>());
        }
        self.imports.insert("from typing import TypedDict");
        let lines = fields
            .iter()
            .map(|(column, kind)| format!("    {}: {kind},\n", serde_json::Value::from(*column)));
        format!("{name} = TypedDict(\"{name}\", {{\n{}}})", lines.collect::<String>())
    }
}
