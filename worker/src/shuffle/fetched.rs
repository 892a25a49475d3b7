//! What a reducer has got from other workers. It outlasts an attempt that is stopped, so that the next one need not fetch
//! it again.

use std::collections::BTreeMap;

use shufflebox_protocol::failure::FailureKind;

use super::Segment;

/// At most one segment of each map, all of one partition.
#[derive(Clone, Default)]
pub struct Fetched(pub BTreeMap<u32, Segment>);

impl Fetched {
    /// Whether the segments are still of use after their reducer has failed in this way. Other failures end the job, or
    /// may be the fault of the segments themselves.
    pub fn survives(failure: &FailureKind) -> bool {
        use FailureKind::*;
        matches!(
            failure,
            Stopped | SourceUnreachable { .. } | MapCorrupt { .. } | MapsMissing { .. } | StoreUnavailable
        )
    }

    pub fn extend(&mut self, segments: impl IntoIterator<Item = Segment>) {
        for segment in segments {
            // A worker that was given up for lost may still serve maps that ran again since.
            let header = segment.header;
            if self.0.get(&header.map).is_none_or(|other| other.header.attempt < header.attempt) {
                self.0.insert(header.map, segment);
            }
        }
    }

    /// The set of maps whose segments are here, out of a stage with `maps` maps.
    pub fn maps(&self, maps: u32) -> MapSet {
        let mut bits = Vec::new();
        for (&map, _) in self.0.range(..maps) {
            bits.resize(map as usize / 8 + 1, 0);
            bits[map as usize / 8] |= 1 << (map % 8);
        }
        MapSet(bits.into())
    }
}

/// A bitmap of maps: map `n` is bit `n % 8` of byte `n / 8`. The empty set has no bytes.
#[derive(Clone, Default)]
pub struct MapSet(pub bytes::Bytes);

impl MapSet {
    pub fn contains(&self, map: u32) -> bool {
        self.0.get(map as usize / 8).is_some_and(|byte| byte >> (map % 8) & 1 == 1)
    }
}
