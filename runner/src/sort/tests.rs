//! Checks the sort against a stable sort in memory, and that damaged blocks are noticed.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use shufflebox_protocol::failure::{FailureKind, Result};

use super::block::Header;
use super::*;
use shufflebox_storage::scratch::{Scratch, ScratchFolder, ScratchSpace};

/// Shared, so that buffers start with what other tests left in them.
static MEMORY: LazyLock<SortMemory> = LazyLock::new(SortMemory::default);

/// Partition, key, order key and value.
type Owned = (u32, Vec<u8>, Vec<u8>, Vec<u8>);

/// Few letters, zeros and long shared prefixes, so that keys tie at every depth.
fn awkward_key(rng: &mut Rng) -> Vec<u8> {
    let mut key = vec![b'p'; rng.choice([0, 0, 0, 5, 7, 9, 10, 11, 14, 15, 21, 200]).unwrap()];
    key.extend((0..rng.usize(..4)).map(|_| rng.choice([0, 1, 0xff]).unwrap()));
    key
}

fn random_pairs(rng: &mut Rng, count: usize, partitions: u32, has_order_keys: bool) -> Vec<Owned> {
    let pair = |serial: usize| {
        let order = if has_order_keys { awkward_key(rng) } else { Vec::new() };
        let partition = rng.choice([0, partitions / 2, partitions - 1]).unwrap();
        (partition, awkward_key(rng), order, serial.to_string().into_bytes())
    };
    (0..count).map(pair).collect()
}

fn scratch_in(folder: &tempfile::TempDir) -> Scratch {
    Arc::new(ScratchFolder::unlimited(folder.path()))
}

fn collect(
    scratch: &Scratch,
    pairs: &[Owned],
    partitions: u32,
    budget: usize,
    compress: bool,
) -> PartitionedFile {
    let has_order_keys = pairs.iter().any(|pair| !pair.2.is_empty());
    let mut collector =
        Collector::new(scratch.clone(), MEMORY.clone(), budget, 1 << 20, partitions, has_order_keys).unwrap();
    for (partition, key, order, value) in pairs {
        collector.push(*partition, Pair { key, order, value }).unwrap();
    }
    let mut out = RunWriter::new(scratch, compress).unwrap();
    collector.finish(|pairs| out.copy(pairs).and_then(|()| out.end_run())).unwrap();
    out.finish().unwrap()
}

fn read(partition: u32, runs: Vec<Run>) -> Result<Vec<Owned>> {
    let (mut merge, mut pairs) = (Merge::new(runs)?, Vec::new());
    while let Some(pair) = merge.current() {
        pairs.push((partition, pair.key.into(), pair.order.into(), pair.value.into()));
        merge.advance()?;
    }
    Ok(pairs)
}

fn stably_sorted(mut pairs: Vec<Owned>) -> Vec<Owned> {
    pairs.sort_by(|a, b| (a.0, &a.1, &a.2).cmp(&(b.0, &b.1, &b.2)));
    pairs
}

#[test]
fn stored_pairs_make_the_same_blocks_however_many_are_added_at_once() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(1));
    let pairs = random_pairs(rng, 20_000, 1, true);
    let pairs = Vec::from_iter(pairs.iter().map(|(_, key, order, value)| Pair { key, order, value }));
    let digest = |add: &dyn Fn(&mut RunWriter, &[Pair]) -> Result<()>, at_once| {
        let mut out = RunWriter::new(&scratch_in(&folder), false).unwrap();
        pairs.chunks(at_once).try_for_each(|pairs| add(&mut out, pairs)).unwrap();
        out.end_run().and_then(|()| out.finish()).unwrap().digest
    };
    let stored = |pairs: &[Pair]| Vec::from_iter(pairs.iter().flat_map(|pair| pair.to_stored()));
    let one_by_one = digest(&|out, pairs| out.push(pairs[0]), 1);
    for at_once in [1, 7, 20_000] {
        assert_eq!(digest(&|out, pairs| out.push_stored(&stored(pairs)), at_once), one_by_one);
    }
}

#[test]
fn collecting_and_merging_is_a_stable_sort() {
    let folder = tempfile::tempdir().unwrap();
    let scratch = scratch_in(&folder);
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let partitions = rng.choice([1, 2, 256, 257]).unwrap();
        let (count, has_order_keys) = (rng.usize(..1500), rng.bool());
        let pairs = random_pairs(rng, count, partitions, has_order_keys);
        let budget = rng.choice([600, 20_000, 1 << 20]).unwrap();
        let maps: Vec<_> = (pairs.chunks(rng.usize(100..1500)))
            .map(|pairs| collect(&scratch, pairs, partitions, budget, rng.bool()))
            .collect();
        let merged = (0..partitions).flat_map(|partition| {
            let runs = maps.iter().map(|map| map.run(partition as usize)).collect();
            read(partition, reduce_fan_in(runs, budget, &scratch).unwrap()).unwrap()
        });
        assert!(merged.eq(stably_sorted(pairs)), "seed {seed}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn partitions_may_take_three_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let pairs = random_pairs(&mut Rng::with_seed(3), 1000, 70_000, true);
    let sorted = collect(&scratch_in(&folder), &pairs, 70_000, 1 << 20, false);
    let partitions =
        [0, 35_000, 69_999].map(|partition| read(partition, vec![sorted.run(partition as usize)]).unwrap());
    assert!(partitions.concat() == stably_sorted(pairs));
}

#[test]
fn a_pair_may_be_larger_than_the_buffer_and_a_block() {
    let folder = tempfile::tempdir().unwrap();
    let pairs: Vec<Owned> = [3, 1, 2].map(|byte| (0, vec![byte; 300_000], vec![], vec![byte; 200])).into();
    let sorted = collect(&scratch_in(&folder), &pairs, 1, 1000, true);
    assert!(read(0, vec![sorted.run(0)]).unwrap() == stably_sorted(pairs));
}

#[test]
fn the_digest_follows_the_pairs_and_not_the_compression() {
    let folder = tempfile::tempdir().unwrap();
    let scratch = scratch_in(&folder);
    let mut pairs = random_pairs(&mut Rng::with_seed(1), 2000, 4, false);
    let [plain, packed] = [false, true].map(|compress| collect(&scratch, &pairs, 4, 1 << 20, compress));
    assert!(packed.file.size() < plain.file.size() / 2);
    assert_eq!(plain.digest, packed.digest);
    pairs.iter_mut().filter(|pair| pair.0 == 0).for_each(|pair| pair.0 = 1);
    assert_ne!(collect(&scratch, &pairs, 4, 1 << 20, false).digest, plain.digest);
}

fn in_memory(bytes: Vec<u8>) -> Run {
    let (range, largest_block) = (0..bytes.len() as u64, 1 << 20);
    Run { file: Arc::new(InMemory { start: 0, bytes }), range, largest_block, if_damaged: FailureKind::Disk }
}

#[test]
fn a_small_file_moves_to_the_disk_whole_once_it_grows() {
    let (rng, limit) = (&mut Rng::with_seed(3), in_memory::SMALL_FILE_BYTES);
    for length in [0, 1, limit, limit + 1, 3 * limit] {
        let folder = tempfile::tempdir().unwrap();
        let content: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
        let mut out = SmallFilesInMemory(scratch_in(&folder)).create().unwrap();
        content.chunks(10_000).for_each(|chunk| out.write(chunk).unwrap());
        assert_eq!(out.file().size(), length as u64);
        let (file, start) = (out.finish().unwrap(), length as u64 / 3);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), usize::from(length > limit));
        assert!(InMemory::read(&*file, start..length as u64).unwrap().bytes == content[start as usize..]);
        assert!(file.read_at(length as u64, &mut [0]).is_err());
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let pairs = random_pairs(&mut Rng::with_seed(2), 30, 1, true);
    for compress in [false, true] {
        let sorted = collect(&scratch_in(&folder), &pairs, 1, 1 << 20, compress);
        let mut good = vec![0; sorted.file.size() as usize];
        sorted.file.read_at(0, &mut good).unwrap();
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1 << (at % 8);
            assert!(read(0, vec![in_memory(flipped)]).is_err(), "flip at {at}");
            assert!(at == 0 || read(0, vec![in_memory(good[..at].into())]).is_err(), "cut at {at}");
        }
    }
}

#[test]
fn arbitrary_bytes_under_a_good_checksum_are_read_or_refused() {
    let (mut read_whole, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let top = rng.choice([1, 3, 255]).unwrap();
        let stored: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..=top)).collect();
        let raw_bytes = rng.choice([stored.len(), stored.len(), 100, u32::MAX as usize]).unwrap();
        let block = [&Header::of(&stored, raw_bytes).to_bytes()[..], &stored].concat();
        match read(0, vec![in_memory(block)]) {
            Ok(_) => read_whole += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(read_whole > 100 && refused > 100, "{read_whole} read, {refused} refused");
}
