//! Hiding the private fields that old writers added to a footer, under field numbers that Parquet has since assigned.
//!
//! Dremio, for one, put a list where `bloom_filter_length` now is. Thrift's own readers pass over a field of the wrong
//! type, but the `parquet` crate misreads it and all that follows. So we walk the footer, which is in Thrift's compact
//! form, and give such a field a number that the crate does not know.
//!
//! A struct is its fields and then a zero. A field starts with one byte: how far its number is from the field before
//! (4 bits), and its type (4 bits). If the distance is 0, the number follows as a varint.

const I32: u8 = 5;
const I64: u8 = 6;
const STRUCT: u8 = 12;
/// The field numbers that lead from the footer to a column's metadata: `row_groups`, `columns` and `meta_data`.
const COLUMN_METADATA: [u64; 3] = [4, 1, 3];
/// The number and type of each field that was added late to a column's metadata.
const LATE_FIELDS: [(u64, u8); 4] = [(14, I64), (15, I32), (16, STRUCT), (17, STRUCT)];
const MAX_DEPTH: usize = 32;

/// Renumbers the private fields of a stored footer. It stops at any damage, which is the decoder's to report.
pub fn hide_private_fields(footer: &mut [u8]) {
    Walker { footer, at: 0, path: Vec::new() }.walk(STRUCT, MAX_DEPTH);
}

/// A position in a stored footer.
struct Walker<'a> {
    footer: &'a mut [u8],
    at: usize,
    /// The numbers of the fields that hold the value at `at`, outermost first.
    path: Vec<u64>,
}

impl Walker<'_> {
    /// Passes over one value of a Thrift type. Each takes at least a byte, so no length can make this run long.
    fn walk(&mut self, kind: u8, depth_left: usize) -> Option<()> {
        let depth_left = depth_left.checked_sub(1)?;
        match kind {
            // A bool in a list, or a byte.
            1..=3 => self.skip(1),
            4..=6 => self.varint().map(drop),
            // A double.
            7 => self.skip(8),
            // A string.
            8 => self.varint().and_then(|length| self.skip(length)),
            // A list or a set.
            9 | 10 => {
                let header = self.byte()?;
                let length = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                (0..length).try_for_each(|_| self.walk(header & 15, depth_left))
            }
            STRUCT => self.walk_fields(depth_left),
            // Parquet uses no other type.
            _ => None,
        }
    }

    fn walk_fields(&mut self, depth_left: usize) -> Option<()> {
        let mut number = 0u64;
        loop {
            let header = self.byte()?;
            let (distance, kind) = (header >> 4, header & 15);
            number = match distance {
                _ if header == 0 => return Some(()),
                0 => self.varint()? >> 1,
                _ => number + u64::from(distance),
            };
            let is_private = |&(late, expected): &(u64, u8)| late == number && expected != kind;
            if distance > 0 && self.path == COLUMN_METADATA && LATE_FIELDS.iter().any(is_private) {
                // Set the distance to 15. The previous field's number is at least 9 (a required field), so this field's
                // becomes at least 24.
                self.footer[self.at - 1] |= 0xf0;
            }
            // A field's bool is in its type, and has no bytes of its own.
            if kind > 2 {
                self.path.push(number);
                self.walk(kind, depth_left)?;
                self.path.pop();
            }
        }
    }

    fn byte(&mut self) -> Option<u8> {
        self.skip(1).map(|()| self.footer[self.at - 1])
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn skip(&mut self, length: u64) -> Option<()> {
        self.at = self.at.checked_add(length.try_into().ok()?).filter(|&end| end <= self.footer.len())?;
        Some(())
    }
}
