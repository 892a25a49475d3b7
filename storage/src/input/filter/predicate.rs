//! One comparison, made ready to be applied to a value, to a whole array, or to the bounds of many values.

use std::cmp::Ordering;

use shufflebox_protocol::column::ColumnType;
use shufflebox_protocol::filter::{Comparison, Operator};

use super::number::Digits;
use crate::batch::{Array, Layout, timestamp_parts};
use crate::encoding::conform::convert_scalar;
use crate::encoding::scalar::{self, SECONDS_PER_DAY};
use crate::encoding::value::{Token, Tokens};
use crate::encoding::{Checked, excerpt, show_value};

/// Seconds since 1970, and nanoseconds. A date counts as its midnight in UTC.
type Instant = (i64, u32);

/// A comparison whose constant has been parsed in advance as every type that it is valid for.
pub struct Predicate {
    pub comparison: Comparison,
    /// Whether the column's values come from CSV, JSON or a folder, and the job gives them no type. Their text is
    /// then read as whatever the constant looks like.
    is_untyped: bool,
    bool: Option<bool>,
    /// The constant as [`Digits`] can parse it.
    digits: Option<String>,
    float: Option<f64>,
    instant: Option<Instant>,
}

impl Predicate {
    /// Fails as [`Self::check`] does. `is_untyped` matters only if the column's type is `any`.
    pub fn new(comparison: &Comparison, kind: &ColumnType, is_untyped: bool) -> Checked<Self> {
        let word = comparison.value.trim();
        let float = scalar::parse_float(word).ok().filter(|float| !float.is_nan());
        // Printing the float expands an exponent such as `1e3` into plain digits.
        let expanded = || float.filter(|float| float.is_finite()).map(|float| float.to_string());
        let predicate = Self {
            comparison: comparison.clone(),
            is_untyped: is_untyped && *kind == ColumnType::Any,
            bool: parse_bool(word),
            digits: Digits::parse(word).map(|_| word.to_owned()).or_else(expanded),
            float,
            instant: parse_instant(word),
        };
        predicate.check(kind).map(|()| predicate)
    }

    /// Fails if the constant cannot be a value of the type `kind`.
    pub fn check(&self, kind: &ColumnType) -> Checked<()> {
        self.check_constant(kind).map_err(|fault| format!("in the filter {}, {fault}", self.comparison))
    }

    fn check_constant(&self, kind: &ColumnType) -> Checked<()> {
        let value = &self.comparison.value;
        let (fits, example) = match kind {
            ColumnType::Any if self.is_untyped && !self.comparison.is_quoted && looks_like_a_date(value) => {
                let fault = || format!("{value:?} is not a date: to compare it as text, put it in quotes");
                return self.instant.map(drop).ok_or_else(fault);
            }
            ColumnType::Text | ColumnType::Bytes | ColumnType::Any => return Ok(()),
            ColumnType::Bool => (self.bool.is_some(), "true"),
            ColumnType::Int | ColumnType::Decimal { .. } => (self.digits.is_some(), "12"),
            ColumnType::Float => (self.float.is_some(), "1.5"),
            ColumnType::Date => (self.instant.is_some(), "2026-01-31"),
            ColumnType::Timestamp | ColumnType::LocalTimestamp => {
                (self.instant.is_some(), "2026-01-31T23:59:00")
            }
            ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => {
                return Err(format!("the column is of type {kind}, which cannot be compared"));
            }
        };
        let fault =
            || format!("the column is of type {kind}, so it needs a value like {example}, not {value:?}");
        fits.then_some(()).ok_or_else(fault)
    }

    /// Whether the operator accepts this ordering of a value against the constant. None means unordered, as NaN is.
    #[inline]
    fn accepts(&self, order: Option<Ordering>) -> bool {
        let Some(order) = order else { return self.comparison.operator == Operator::NotEqual };
        match self.comparison.operator {
            Operator::Equal => order.is_eq(),
            Operator::NotEqual => order.is_ne(),
            Operator::Less => order.is_lt(),
            Operator::LessOrEqual => order.is_le(),
            Operator::Greater => order.is_gt(),
            Operator::GreaterOrEqual => order.is_ge(),
        }
    }

    /// Whether one value, which is MessagePack, passes. It fails if the value cannot be compared with the constant.
    pub fn passes(&self, value: &[u8]) -> Checked<bool> {
        let token = Tokens(value).peek()?;
        let order = match token {
            Token::Null => return Ok(false),
            Token::Text(text) if self.is_untyped && !self.is_text() => {
                match str::from_utf8(text).map(str::trim) {
                    // Blank text is null, as in a typed column.
                    Ok("") => return Ok(false),
                    word => word.ok().and_then(|word| self.order_of_word(word)),
                }
            }
            _ => self.order(token),
        };
        let is_scalar = !matches!(token, Token::Array(_) | Token::Map(_));
        match (order, self.comparison.operator) {
            (Some(order), _) => Ok(self.accepts(order)),
            // An untyped column may mix `12` and `A7`. They have no order, but they are clearly not equal.
            (None, Operator::Equal | Operator::NotEqual) if self.is_untyped && is_scalar => {
                Ok(self.accepts(None))
            }
            (None, _) => {
                let shown = excerpt(show_value(value).as_bytes(), 60);
                Err(format!("the filter {} cannot compare {shown} with its constant", self.comparison))
            }
        }
    }

    /// Whether the constant can only be text: it is quoted, or is not a number, a date, a timestamp or a boolean.
    fn is_text(&self) -> bool {
        self.comparison.is_quoted || (self.digits.is_none() && self.instant.is_none() && self.bool.is_none())
    }

    /// Like [`Self::order`], for text that is read as the type that the constant looks like.
    fn order_of_word(&self, word: &str) -> Option<Option<Ordering>> {
        if self.digits.is_some() {
            let as_float = || self.order(Token::Float(word.parse().ok()?));
            self.order(Token::Decimal(word)).or_else(as_float)
        } else if let Some(constant) = self.instant {
            Some(Some(parse_instant(word)?.cmp(&constant)))
        } else {
            self.order(Token::Bool(parse_bool(word)?))
        }
    }

    /// How a value compares with the constant: None if the constant is not of its type, and `Some(None)` for NaN.
    fn order(&self, token: Token) -> Option<Option<Ordering>> {
        Some(Some(match token {
            Token::Bool(value) => value.cmp(&self.bool?),
            Token::Int(value) => Digits::parse(itoa::Buffer::new().format(value))?.compare(self.digits()?),
            Token::BigInt(digits) | Token::Decimal(digits) => Digits::parse(digits)?.compare(self.digits()?),
            Token::Float(value) => return Some(value.partial_cmp(&self.float?)),
            Token::Text(bytes) | Token::Bytes(bytes) => bytes.cmp(self.comparison.value.as_bytes()),
            Token::Date(days) => midnight(days).cmp(&self.instant?),
            Token::Timestamp { seconds, nanos } => (seconds, nanos).cmp(&self.instant?),
            Token::Null | Token::Array(_) | Token::Map(_) => return None,
        }))
    }

    fn digits(&self) -> Option<Digits<'_>> {
        Digits::parse(self.digits.as_ref()?)
    }

    /// Whether any value from `min` to `max` could pass. It returns true when in doubt.
    pub fn may_pass_between(&self, min: Token, max: Token) -> bool {
        let (Some(Some(low)), Some(Some(high))) = (self.order(min), self.order(max)) else { return true };
        // Bounds leave NaN out.
        let may_hold_nan = matches!(min, Token::Float(_));
        let orders = [Ordering::Less, Ordering::Equal, Ordering::Greater];
        low > high
            || (may_hold_nan && self.accepts(None))
            || orders.into_iter().any(|order| (low..=high).contains(&order) && self.accepts(Some(order)))
    }

    /// Clears `kept` for each row of the array that does not pass. A row that cannot be compared stays, and is added
    /// to `faults`.
    pub fn apply(&self, array: &Array, kept: &mut [bool], faults: &mut Vec<(usize, String)>) {
        if self.apply_to_typed(array, kept).is_some() {
            if array.has_nulls() {
                kept.iter_mut().enumerate().for_each(|(row, is_kept)| *is_kept &= !array.is_null(row));
            }
            return;
        }
        let mut value = Vec::new();
        for (row, is_kept) in kept.iter_mut().enumerate().filter(|(_, is_kept)| **is_kept) {
            value.clear();
            array.write(row, &mut value);
            match self.passes(&value) {
                Ok(passes) => *is_kept = passes,
                Err(fault) => faults.push((row, fault)),
            }
        }
    }

    /// Compares a whole array in one loop, nulls included. None if its values must be taken one at a time.
    fn apply_to_typed(&self, array: &Array, kept: &mut [bool]) -> Option<()> {
        match array.layout {
            Layout::Bool => self.sweep(fixed(array, |[byte]| byte != 0), (self.bool?, true), kept),
            Layout::Int => {
                let values = fixed(array, |bytes| i128::from(i64::from_le_bytes(bytes)));
                self.sweep(values, self.digits()?.floor(0), kept)
            }
            Layout::Decimal { scale } => {
                self.sweep(fixed(array, i128::from_le_bytes), self.digits()?.floor(scale), kept)
            }
            Layout::Float => self.sweep(fixed(array, f64::from_le_bytes), (self.float?, true), kept),
            Layout::Date => {
                let days = i32::try_from(self.instant?.0.div_euclid(SECONDS_PER_DAY)).ok()?;
                self.sweep(fixed(array, i32::from_le_bytes), (days, midnight(days) == self.instant?), kept)
            }
            Layout::Timestamp => self.sweep(fixed(array, timestamp_parts), (self.instant?, true), kept),
            Layout::Text if self.is_untyped && !self.is_text() => return None,
            Layout::Text | Layout::Bytes => {
                self.sweep(array.values.iter(), (self.comparison.value.as_bytes(), true), kept)
            }
            Layout::Encoded => return None,
        }
        Some(())
    }

    /// Clears `kept` for each value that fails, in a loop that has no branch for numbers. `floor` is the constant,
    /// rounded down to the values' type. Unless `is_exact`, a value equal to `floor` is less than the constant.
    #[inline]
    fn sweep<T: PartialOrd>(
        &self,
        values: impl Iterator<Item = T>,
        (floor, is_exact): (T, bool),
        kept: &mut [bool],
    ) {
        let at_floor = if is_exact { Ordering::Equal } else { Ordering::Less };
        // Each result is XORed with the result for NaN, which is neither below, at nor above the constant.
        let unordered = self.accepts(None);
        let [below, at, above] =
            [Ordering::Less, at_floor, Ordering::Greater].map(|order| self.accepts(Some(order)) != unordered);
        for (is_kept, value) in kept.iter_mut().zip(values) {
            let order = value.partial_cmp(&floor);
            let is = |wanted| order == Some(wanted);
            *is_kept &= unordered
                ^ (below & is(Ordering::Less) | at & is(Ordering::Equal) | above & is(Ordering::Greater));
        }
    }
}

/// The values of an array whose layout has the width `N`.
fn fixed<const N: usize, T>(array: &Array, read: impl Fn([u8; N]) -> T) -> impl Iterator<Item = T> {
    array.values.data.as_chunks().0.iter().map(move |&bytes| read(bytes))
}

fn midnight(days: i32) -> Instant {
    (i64::from(days) * SECONDS_PER_DAY, 0)
}

fn parse_instant(word: &str) -> Option<Instant> {
    scalar::parse_day(word).map(midnight).or_else(|| match scalar::parse_timestamp(word)? {
        Token::Timestamp { seconds, nanos } => Some((seconds, nanos)),
        _ => None,
    })
}

fn parse_bool(word: &str) -> Option<bool> {
    let mut value = Vec::new();
    convert_scalar(Token::Text(word.as_bytes()), &ColumnType::Bool, &mut value).ok()?;
    if let Ok(Token::Bool(value)) = Tokens(&value).peek() { Some(value) } else { None }
}

/// Whether text has the form `0000-00-00`.
fn looks_like_a_date(text: &str) -> bool {
    let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.eq(*b"0000-00-00")
}
