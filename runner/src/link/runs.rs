//! A reducer's input: runs in the files that the worker has handed over.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use shufflebox_protocol::units::Size;
use shufflebox_storage::scratch::ReadAt;

use super::Link;
use crate::message::HandedFile;
use crate::sort::{InMemory, Run};

/// A file's runs are read all at once if the part that they lie in has at most this many bytes for each. Reading such short
/// runs one by one would cost more than merging them.
const SHORT_RUN_BYTES: u64 = 4 << 10;

/// The part of one file that some runs lie in.
struct Extent {
    file: HandedFile,
    range: Range<u64>,
    runs: u64,
}

impl Link {
    /// Opens a reducer's runs, in a container with this much memory. Runs that lie in the same file share its descriptor.
    pub(crate) fn open_runs(&self, runs: Vec<Run<HandedFile>>, memory: Size) -> Vec<Run> {
        let mut extents = BTreeMap::new();
        for Run { file, range, .. } in &runs {
            let extent =
                extents.entry(file.id).or_insert(Extent { file: *file, range: range.clone(), runs: 0 });
            extent.range = extent.range.start.min(range.start)..extent.range.end.max(range.end);
            extent.runs += 1;
        }
        // A quarter of the container's share for I/O.
        let mut room = memory.0 / 32;
        let files: BTreeMap<_, _> =
            extents.into_iter().map(|(id, extent)| (id, self.open_extent(extent, &mut room))).collect();
        runs.into_iter().map(|run| run.with_file(|file| files[&file.id].clone())).collect()
    }

    /// Reads an extent into memory if its runs are short and it fits in `room`, which it takes from.
    fn open_extent(&self, Extent { file, range, runs }: Extent, room: &mut u64) -> Arc<dyn ReadAt> {
        let (file, bytes) = (self.file(file), range.end - range.start);
        // An error is left for the merge to meet again, which knows the run that is to blame.
        if (1..=(runs * SHORT_RUN_BYTES).min(*room)).contains(&bytes)
            && let Ok(in_memory) = InMemory::read(&*file, range)
        {
            *room -= bytes;
            return Arc::new(in_memory);
        }
        file
    }
}
