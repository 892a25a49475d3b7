//! An Avro schema, parsed from its JSON into a table of types that refer to each other by index.

use std::collections::HashMap;

use serde_json::Value;

use crate::encoding::Checked;
use crate::input::table::Calendar;

/// The limit on a type's full name. Each named type keeps its own copy of its namespace, so a long namespace could take
/// far more memory than the schema's text.
const MAX_NAME_BYTES: usize = 1024;

/// An index into [`Schema::types`].
pub type TypeId = usize;

/// An Avro type, with its logical type applied.
pub enum Type {
    Null,
    Boolean,
    /// `int` or `long`, which are encoded alike.
    Integer {
        bits: u8,
    },
    Float,
    Double,
    String,
    /// Avro's `bytes`, or `fixed` if it has a size.
    Bytes {
        size: Option<usize>,
    },
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<(String, TypeId)>),
    Date,
    Time {
        ticks_per_second: i64,
    },
    Timestamp {
        ticks_per_second: i64,
        is_local: bool,
    },
    Decimal {
        size: Option<usize>,
        precision: Option<u8>,
        scale: u8,
    },
    /// A decimal whose values each have their own scale.
    BigDecimal,
    /// Months, days and milliseconds.
    Duration,
}

/// The types that a file's rows are made of.
pub struct Schema {
    pub types: Vec<Type>,
    /// The calendar that its dates and timestamps are in.
    pub calendar: Calendar,
    root: TypeId,
    /// The records, enums and fixed types so far, by full name.
    named: HashMap<String, TypeId>,
}

impl Schema {
    pub fn parse(json: &str, calendar: Calendar) -> Checked<Self> {
        // The JSON parser's own limit on nesting bounds the recursion below.
        let json = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let mut schema = Self { types: Vec::new(), calendar, root: 0, named: HashMap::new() };
        schema.root = schema.add(&json, "")?;
        Ok(schema)
    }

    /// The fields of a row. As in Spark, a file of anything but records has the one column `value`.
    pub fn columns(&self) -> Vec<(String, TypeId)> {
        match &self.types[self.root] {
            Type::Record(fields) => fields.clone(),
            _ => vec![("value".into(), self.root)],
        }
    }

    fn add(&mut self, json: &Value, namespace: &str) -> Checked<TypeId> {
        let kind = match json {
            Value::String(name) => return self.add_by_name(name, json, namespace),
            Value::Array(branches) => {
                let branches: Vec<_> =
                    branches.iter().map(|it| self.add(it, namespace)).collect::<Checked<_>>()?;
                // The standard forbids nested unions, and the decoder's depth limit does not count unions.
                if branches.iter().any(|&branch| matches!(self.types[branch], Type::Union(_))) {
                    return Err("a union holds a union".into());
                }
                Type::Union(branches)
            }
            _ => match member(json, "type", Some)? {
                Value::String(name) => match name.as_str() {
                    "array" => Type::Array(self.add(member(json, "items", Some)?, namespace)?),
                    "map" => Type::Map(self.add(member(json, "values", Some)?, namespace)?),
                    "record" | "error" | "enum" | "fixed" => return self.define(name, json, namespace),
                    _ => return self.add_by_name(name, json, namespace),
                },
                inner => return self.add(inner, namespace),
            },
        };
        Ok(self.push(kind))
    }

    /// A primitive, or a reference to a named type. A logical type that is unknown is ignored, as the standard says.
    fn add_by_name(&mut self, name: &str, json: &Value, namespace: &str) -> Checked<TypeId> {
        let logical = json["logicalType"].as_str().unwrap_or_default();
        let is_local = logical.starts_with("local-");
        let kind = match (name, logical.strip_prefix("local-").unwrap_or(logical)) {
            ("int", "date") => Type::Date,
            ("int", "time-millis") => Type::Time { ticks_per_second: 1_000 },
            ("long", "time-micros") => Type::Time { ticks_per_second: 1_000_000 },
            ("long", "timestamp-millis") => Type::Timestamp { ticks_per_second: 1_000, is_local },
            ("long", "timestamp-micros") => Type::Timestamp { ticks_per_second: 1_000_000, is_local },
            ("long", "timestamp-nanos") => Type::Timestamp { ticks_per_second: 1_000_000_000, is_local },
            ("bytes", "decimal") => decimal(json, None)?,
            ("bytes", "big-decimal") => Type::BigDecimal,
            ("null", _) => Type::Null,
            ("boolean", _) => Type::Boolean,
            ("int", _) => Type::Integer { bits: 32 },
            ("long", _) => Type::Integer { bits: 64 },
            ("float", _) => Type::Float,
            ("double", _) => Type::Double,
            ("string", _) => Type::String,
            ("bytes", _) => Type::Bytes { size: None },
            _ => {
                let found = self.named.get(&full_name(name, namespace)).or_else(|| self.named.get(name));
                return found.copied().ok_or_else(|| format!("it has no type {name:?}"));
            }
        };
        Ok(self.push(kind))
    }

    /// A named type gets its index before its fields are read, since they may refer to it.
    fn define(&mut self, kind: &str, json: &Value, namespace: &str) -> Checked<TypeId> {
        let name =
            full_name(member(json, "name", Value::as_str)?, json["namespace"].as_str().unwrap_or(namespace));
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("a type's name, with its namespace, is longer than {MAX_NAME_BYTES} bytes"));
        }
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let id = self.push(Type::Null);
        self.named.insert(name.clone(), id);
        self.types[id] = match kind {
            "enum" => {
                let symbols =
                    |json: &Value| json.as_array()?.iter().map(|it| it.as_str().map(Into::into)).collect();
                Type::Enum(member(json, "symbols", symbols)?)
            }
            "fixed" => match (member(json, "size", Value::as_u64)? as usize, json["logicalType"].as_str()) {
                (size, Some("decimal")) => decimal(json, Some(size))?,
                (12, Some("duration")) => Type::Duration,
                (size, _) => Type::Bytes { size: Some(size) },
            },
            _ => {
                let fields = member(json, "fields", Value::as_array)?.iter().map(|field| {
                    Ok((
                        member(field, "name", Value::as_str)?.into(),
                        self.add(member(field, "type", Some)?, namespace)?,
                    ))
                });
                Type::Record(fields.collect::<Checked<_>>()?)
            }
        };
        Ok(id)
    }

    fn push(&mut self, kind: Type) -> TypeId {
        self.types.push(kind);
        self.types.len() - 1
    }
}

fn decimal(json: &Value, size: Option<usize>) -> Checked<Type> {
    let scale = json.get("scale").map_or(Some(0), |scale| scale.as_u64()?.try_into().ok());
    let precision = json["precision"].as_u64().and_then(|precision| precision.try_into().ok());
    Ok(Type::Decimal { size, precision, scale: scale.ok_or("a decimal's scale is not from 0 to 255")? })
}

fn member<'a, T>(json: &'a Value, name: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Checked<T> {
    json.get(name).and_then(read).ok_or_else(|| format!("a type or a field lacks a valid {name:?}"))
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}
