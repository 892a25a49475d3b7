//! Sends a reducer's runs as rows of numbers. There is a run for each map, so with field names and ids as text, the orders
//! of a job with small maps would take longer to decode than to carry out.

use serde::{Deserialize, Deserializer, Serializer};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{AttemptId, WorkerId};

use super::{FileId, HandedFile};
use crate::sort::Run;

/// A run's file with its size, the run's start and end, its largest block, and whom its damage is blamed on.
type Row = (FileId, u64, u64, u64, usize, Option<MapRow>);
/// The fields of [`FailureKind::MapCorrupt`]. A row with `None` in their place blames the disk.
type MapRow = (u64, u32, u32, u64);

pub fn serialize<S: Serializer>(runs: &[Run<HandedFile>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(runs.iter().map(to_row))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Run<HandedFile>>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.into_iter().map(from_row).collect())
}

fn to_row(Run { file, range, largest_block, if_damaged }: &Run<HandedFile>) -> Row {
    let map = match *if_damaged {
        FailureKind::MapCorrupt { worker, map, attempt } => {
            Some((worker.0, map, attempt.boot, attempt.serial))
        }
        _ => None,
    };
    (file.id, file.size, range.start, range.end, *largest_block, map)
}

fn from_row((id, size, start, end, largest_block, map): Row) -> Run<HandedFile> {
    let if_damaged = map.map_or(FailureKind::Disk, |(worker, map, boot, serial)| FailureKind::MapCorrupt {
        worker: WorkerId(worker),
        map,
        attempt: AttemptId { boot, serial },
    });
    Run { file: HandedFile { id, size }, range: start..end, largest_block, if_damaged }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_keeps_its_place_and_whom_it_blames() {
        let attempt = AttemptId { boot: 1, serial: 2 };
        for kind in [FailureKind::Disk, FailureKind::MapCorrupt { worker: WorkerId(3), map: 4, attempt }] {
            let file = HandedFile { id: FileId(5), size: 9 };
            let sent = Run { file, range: 6..8, largest_block: 7, if_damaged: kind.clone() };
            let Run { file, range, largest_block, if_damaged } = from_row(to_row(&sent));
            assert_eq!((file.id, file.size, range, largest_block, if_damaged), (FileId(5), 9, 6..8, 7, kind));
        }
    }
}
