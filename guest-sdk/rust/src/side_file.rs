//! Files that every task can read, like those in Hadoop's distributed cache.

use crate::codec::{Encoding, Maps};
use crate::record::Feed;
use crate::{Outcome, Record, Result, host};

/// The most that the host hands over at once.
const LARGEST_READ: usize = 16 << 20;

/// A file given with `--file NAME=PATH`. Open it in a task, not in the function that defines the job.
#[derive(Clone, Debug)]
pub struct SideFile {
    name: String,
    size: u64,
    format: Option<String>,
}

impl SideFile {
    /// Fails if the job was not given the file.
    pub fn open(name: &str) -> Result<Self> {
        let missing = || format!("the job needs the side file {name}: --file {name}=PATH");
        Ok(Self { name: name.into(), size: host::side_file_size(name).ok_or_else(missing)?, format: None })
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// All its bytes.
    pub fn read(&self) -> Vec<u8> {
        self.read_at(0, usize::MAX)
    }

    /// `length` bytes from `offset`, or fewer at its end.
    pub fn read_at(&self, offset: u64, length: usize) -> Vec<u8> {
        let length = self.size.saturating_sub(offset).min(length as u64) as usize;
        let mut bytes = Vec::with_capacity(length);
        for done in (0..length).step_by(LARGEST_READ) {
            let chunk_length = LARGEST_READ.min(length - done) as u32;
            bytes.extend(host::read_side_file(&self.name, offset + done as u64, chunk_length));
        }
        bytes
    }

    /// Sets the format for [`for_each`](Self::for_each), written as on the command line.
    #[must_use]
    pub fn format(self, format: &str) -> Self {
        Self { format: Some(format.into()), ..self }
    }

    /// Reads the file as records, like an input. The first error from `visit`, or from converting a record to `R`, is
    /// returned with the record's offset. A file that cannot be parsed fails the task.
    pub fn for_each<R: Record, T: Outcome>(&self, mut visit: impl FnMut(&R) -> T) -> Result<()> {
        let (mut input, mut encoded) = (R::input()?, Vec::new());
        input.format = self.format.clone().or(input.format);
        Maps::write(&input, &mut encoded)?;
        let mut feed = Feed::of_side_file(host::open_side_records(&self.name, &encoded));
        while let Some(batch) = feed.batch() {
            batch.check_kind::<R>()?;
            let (offsets, mut result) = (batch.records.offsets.clone(), Ok(()));
            R::each(batch, |index, record| {
                if result.is_ok() {
                    result =
                        record.and_then(|record| visit(record).into_result()).map_err(|error| (index, error));
                }
            });
            result.map_err(|(index, error)| {
                format!("the side file {}:{}: {error}", self.name, offsets[index])
            })?;
        }
        Ok(())
    }
}
