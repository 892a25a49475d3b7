//! Filters on a table's rows. A filter is a list of comparisons, and keeps the rows that pass them all.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text_form::text_form;

/// The characters that operators are made of.
const OPERATOR_SIGNS: [char; 4] = ['=', '!', '<', '>'];

/// A comparison of a column with a constant, written as `COLUMN>=VALUE`. A null fails every comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The name of a column, or of a `name=value` folder.
    pub column: String,
    /// How the column's value must compare with the constant.
    pub operator: Operator,
    /// The constant. It stays text until the type of the column is known.
    pub value: String,
    /// Whether the constant was in quotes. If so, a column that has no type is compared with it as text, even if it
    /// looks like a number.
    pub is_quoted: bool,
}

/// How a value must compare with a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Operator {
    /// Every operator, with its sign.
    pub const ALL: [(&str, Self); 6] = [
        ("=", Self::Equal),
        ("!=", Self::NotEqual),
        ("<", Self::Less),
        ("<=", Self::LessOrEqual),
        (">", Self::Greater),
        (">=", Self::GreaterOrEqual),
    ];
}

impl FromStr for Operator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|(sign, _)| *sign == text);
        found
            .map(|(_, it)| it)
            .ok_or_else(|| format!("{text:?} is not an operator: use =, !=, <, <=, > or >="))
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::ALL.iter().find(|(_, operator)| operator == self).ok_or(fmt::Error)?.0)
    }
}

text_form!(Operator, "One of =, !=, <, <=, > and >=");

impl Comparison {
    /// A comparison with exactly this constant, whatever it holds. It counts as quoted only if it needs quotes.
    pub fn new(column: &str, operator: Operator, value: &str) -> Self {
        let is_bare = !value.starts_with(OPERATOR_SIGNS) && parse_value(value) == Ok((value.into(), false));
        Self { column: column.into(), operator, value: value.into(), is_quoted: !is_bare }
    }
}

impl FromStr for Comparison {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a comparison such as day>=2026-01-31");
        let (column, rest) = match unquote(text.trim_start(), '"') {
            Some((column, rest)) => (column, rest.trim_start()),
            None => {
                let (column, rest) = text.split_at(text.find(OPERATOR_SIGNS).ok_or_else(malformed)?);
                (column.trim().to_owned(), rest)
            }
        };
        let (operator, value) =
            rest.split_at(rest.find(|c| !OPERATOR_SIGNS.contains(&c)).unwrap_or(rest.len()));
        if column.is_empty() || operator.is_empty() {
            return Err(malformed());
        }
        let operator = operator.parse()?;
        let (value, is_quoted) = parse_value(value).map_err(|fault| format!("{text:?} {fault}"))?;
        Ok(Self { column, operator, value, is_quoted })
    }
}

/// The constant, and whether it was in quotes. What is probably a mistake is refused, since as text it would silently
/// match nothing.
fn parse_value(text: &str) -> Result<(String, bool), &'static str> {
    let text = text.trim();
    if let Some((value, "")) = unquote(text, '\'').or_else(|| unquote(text, '"')) {
        return Ok((value, true));
    }
    let is_conjunction = |word: &&str| word.eq_ignore_ascii_case("and") || word.eq_ignore_ascii_case("or");
    let mut after_conjunction = text.split_whitespace().skip(1).skip_while(|word| !is_conjunction(word));
    if text.is_empty() {
        Err("has no value: write '' for empty text")
    } else if after_conjunction.any(|word| word.contains(['=', '<', '>'])) {
        Err("is more than one comparison: give each by itself, or put the value in quotes")
    } else {
        Ok((text.into(), false))
    }
}

/// What is within the quotes that `text` starts with, and what follows them. As in SQL, a doubled quote is one quote.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut content, mut rest) = (String::new(), text.strip_prefix(quote)?);
    loop {
        let (part, after) = rest.split_once(quote)?;
        content += part;
        let Some(more) = after.strip_prefix(quote) else { return Some((content, after)) };
        content.push(quote);
        rest = more;
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { column, operator, value, is_quoted } = self;
        match column.contains(OPERATOR_SIGNS) || column.starts_with('"') || column.trim() != column {
            true => write!(f, "\"{}\"{operator}", column.replace('"', "\"\""))?,
            false => write!(f, "{column}{operator}")?,
        }
        match is_quoted {
            true => write!(f, "'{}'", value.replace('\'', "''")),
            // The space keeps the constant's first character out of the operator.
            false if value.starts_with(OPERATOR_SIGNS) => write!(f, " {value}"),
            false => f.write_str(value),
        }
    }
}

text_form!(Comparison, "A column, one of =, !=, <, <=, > and >=, and a constant, as in day>=2026-01-31");

/// Counts of what filters ruled out before it reached a job's mappers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Skipped {
    /// Folders whose files were not read.
    pub folders: u64,
    /// The files in those folders.
    pub files: u64,
    /// Row groups of Parquet that were not read.
    pub row_groups: u64,
    /// Pages that were skipped within the row groups that were read.
    pub pages: u64,
    /// Rows that were read, and did not pass.
    pub rows: u64,
}

impl Skipped {
    /// Adds each of `other`'s counts to the count of the same name.
    pub fn add(&mut self, other: Self) {
        self.folders += other.folders;
        self.files += other.files;
        self.row_groups += other.row_groups;
        self.pages += other.pages;
        self.rows += other.rows;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_is_a_column_an_operator_and_the_rest() {
        let cases = [
            ("day>=2026-01-31", ("day", ">=", "2026-01-31", false)),
            (" unit price != -1.5 ", ("unit price", "!=", "-1.5", false)),
            ("url=/a?b=c", ("url", "=", "/a?b=c", false)),
            ("band=rock and roll", ("band", "=", "rock and roll", false)),
            ("name<'O''Neil '", ("name", "<", "O'Neil ", true)),
            ("name='tis", ("name", "=", "'tis", false)),
            (r#""a<b" = """#, ("a<b", "=", "", true)),
        ];
        for (text, expected) in cases {
            let Comparison { column, operator, value, is_quoted } = text.parse().unwrap();
            assert_eq!((&*column, &*operator.to_string(), &*value, is_quoted), expected);
        }
    }

    #[test]
    fn likely_mistakes_are_refused() {
        let cases = [
            ("day", "not a comparison"),
            ("=1", "not a comparison"),
            ("a==1", r#""==" is not an operator"#),
            ("a<>1", r#""<>" is not an operator"#),
            ("a=", "has no value"),
            ("a>1 AND b<2", "more than one"),
            ("a='x' or a = 'y'", "more than one"),
        ];
        for (text, cause) in cases {
            assert!(text.parse::<Comparison>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn any_comparison_reads_back_as_it_prints() {
        let parts = ["", "a", " ", "'", "\"", "=", "<", " or ", "1"];
        let texts =
            || parts.iter().flat_map(|a| parts.iter().flat_map(move |b| parts.map(|c| [a, b, c].concat())));
        for (column, value) in texts().map(|text| (text.clone() + "c", text)) {
            let made = Comparison::new(&column, Operator::Less, &value);
            for comparison in [Ok(made), format!("c<{value}").parse()].into_iter().flatten() {
                assert_eq!(comparison.to_string().parse(), Ok(comparison));
            }
        }
    }
}
