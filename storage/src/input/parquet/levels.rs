//! Measuring a page's lists by its repetition levels, before the decoder allocates for them.
//!
//! Each value has a level, which is 0 if it starts a row. The levels are stored in runs, each after a varint:
//!
//! ```text
//! repeated:    | count << 1             | one level, in whole bytes |
//! bit-packed:  | (count / 8) << 1 | 1   | the levels, low bit first |
//! ```
//!
//! The `parquet` crate's decoder of these is private.

use parquet::basic::Encoding;
use parquet::column::page::Page;

/// The most values in one batch, if the page is cut into batches of `batch_rows` rows. None if its levels cannot be read.
///
/// The decoder's batches may start at other rows, so one of its batches may overlap two of those counted here.
pub fn largest_batch(page: &Page, max_level: i16, batch_rows: u64) -> Option<u64> {
    let mut runs = match page {
        // The levels come after their length.
        Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => buf.get(4..)?,
        Page::DataPageV2 { buf, rep_levels_byte_len, .. } => buf.get(..*rep_levels_byte_len as usize)?,
        _ => return None,
    };
    let width = max_level.checked_ilog2()? as usize + 1;
    let mut batches = BatchCounter { batch_rows, rows: 0, values: 0, most_values: 0 };
    let mut left = page.num_values() as usize;
    while left > 0 {
        let header = take_varint(&mut runs)?;
        let is_packed = header & 1 == 1;
        let count = left.min(if is_packed { header / 2 * 8 } else { header / 2 });
        let levels = runs.split_off(..(if is_packed { count * width } else { width }).div_ceil(8))?;
        let is_zero = |index: usize| {
            (index * width..(index + 1) * width).all(|bit| (levels[bit / 8] >> (bit % 8)) & 1 == 0)
        };
        if is_packed {
            (0..count).for_each(|index| batches.add(1, is_zero(index)));
        } else {
            batches.add(count as u64, is_zero(0));
        }
        left -= count;
    }
    Some(batches.most_values)
}

/// A varint of at most five bytes.
fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|&byte| byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |sum, byte| (sum << 7) | usize::from(byte & 0x7f)))
}

/// The rows and values of the latest batch, and the values of the largest so far.
struct BatchCounter {
    batch_rows: u64,
    rows: u64,
    values: u64,
    most_values: u64,
}

impl BatchCounter {
    /// Adds `count` values. If `starts_rows`, each starts a row. Otherwise they all continue the latest row.
    fn add(&mut self, count: u64, starts_rows: bool) {
        let fitting = if starts_rows { count.min(self.batch_rows - self.rows) } else { count };
        self.rows += if starts_rows { fitting } else { 0 };
        self.values += fitting;
        self.most_values = self.most_values.max(self.values);
        if count > fitting {
            self.rows = (count - fitting - 1) % self.batch_rows + 1;
            self.values = self.rows;
        }
    }
}
