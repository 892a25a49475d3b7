//! Matching the names in a file to the columns that a job declares.
//!
//! A name belongs to the column that has exactly that name. Failing that, it belongs to the one column that differs
//! from it only in letter case and surrounding space. So a job can declare both `id` and `Id` as separate columns.

use shufflebox_protocol::column::Column;

use super::{Checked, excerpt};

/// The most of a list of names that a message shows, in bytes.
const SHOWN_BYTES: usize = 2000;

/// The column that a name belongs to.
#[derive(Clone, Copy)]
pub struct NameMatch {
    /// The column's position among the declared ones.
    pub index: usize,
    /// Whether the name is spelt exactly as the column's.
    pub is_exact: bool,
}

/// Finds the column that `name` belongs to, if there is one.
pub fn match_name(columns: &[Column], name: &str) -> Option<NameMatch> {
    if let Some(index) = columns.iter().position(|column| column.name == name) {
        return Some(NameMatch { index, is_exact: true });
    }
    let mut similar = (0..columns.len()).filter(|&index| is_similar(&columns[index].name, name));
    let index = similar.next()?;
    similar.next().is_none().then_some(NameMatch { index, is_exact: false })
}

/// Whether two names differ only in letter case and the space around them.
pub fn is_similar(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim(), b.trim());
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

/// The best of the values whose names belong to one column. An exact name beats a similar one.
#[derive(Clone, Default)]
pub struct BestMatch<T> {
    value: Option<T>,
    is_exact: bool,
    is_tied: bool,
}

impl<T: Clone> BestMatch<T> {
    /// Considers one more value.
    #[inline]
    pub fn offer(&mut self, value: T, is_exact: bool) {
        if is_exact || !self.is_exact {
            let is_tied = self.value.is_some() && is_exact == self.is_exact;
            *self = Self { value: Some(value), is_exact, is_tied };
        }
    }

    /// Whether any value was offered.
    #[inline]
    pub fn is_found(&self) -> bool {
        self.value.is_some()
    }

    /// The best value, when the names are those of an object's members. If the exact name is repeated, the last value
    /// wins, as is usual in JSON. A tie between similar names is an error.
    #[inline]
    pub fn member(&self) -> Checked<Option<T>> {
        if self.is_tied && !self.is_exact {
            return Err("more than one member has its name, in different letter case".into());
        }
        Ok(self.value.clone())
    }
}

/// For each declared column, its position among a file's `names`, or None if the file lacks it.
pub fn find_columns(columns: &[Column], names: &[String]) -> Checked<Vec<Option<usize>>> {
    let mut best = vec![BestMatch::default(); columns.len()];
    for (position, name) in names.iter().enumerate() {
        if let Some(found) = match_name(columns, name) {
            best[found.index].offer(position, found.is_exact);
        }
    }
    match best.iter().position(|best| best.is_tied) {
        Some(index) => Err(format!("it has more than one column {:?}", columns[index].name)),
        None => Ok(best.into_iter().map(|best| best.value).collect()),
    }
}

/// The columns' names, for a message.
pub fn list_columns(columns: &[Column]) -> String {
    list_names(columns.iter().map(|column| &column.name))
}

/// Names in quotes and separated by commas, for a message. A long list is cut short.
pub fn list_names(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let quote = |name: &str| format!("{:?}", excerpt(name.as_bytes(), 200));
    let names: Vec<_> = names.into_iter().map(|name| quote(name.as_ref())).collect();
    excerpt(names.join(", ").as_bytes(), SHOWN_BYTES)
}
