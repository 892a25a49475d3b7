//! Seeded garbage for every decoder. None may panic, or allocate by a length that it has not checked.

mod coverage;
mod files;
mod tables;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;

use super::vectors::vectors;
use super::*;
use crate::batch::BinaryColumnRef;
use crate::encoding::{partition_hash, show_key};

const TYPES: [&str; 6] =
    ["any", "text", "decimal(9,2)", "timestamp", "list<map<float>>", "struct<a:int,b:date>"];

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// The system's allocator, which also notes each thread's largest request.
struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

// SAFETY: it hands every call to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from the system's allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn fuzz(seeds: u64, mut round: impl FnMut(&mut Rng)) {
    for seed in 0..seeds {
        let outcome = watch(4 << 20, || round(&mut Rng::with_seed(seed)));
        assert_eq!(outcome, Ok(()), "seed {seed}");
    }
}

/// Says what went wrong, if `action` panics or makes one allocation of more than `max_bytes`.
fn watch(max_bytes: usize, action: impl FnOnce()) -> Result<(), String> {
    LARGEST.set(0);
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(action)).map_err(|_| "it panics")?;
    if LARGEST.get() > max_bytes { Err(format!("it allocates {} bytes", LARGEST.get())) } else { Ok(()) }
}

/// Mostly sound, so that the damage is reached.
fn mutated(random: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.usize(..4) {
        let at = random.usize(..=bytes.len());
        let end = (at + random.usize(..4)).min(bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at),
            5 => drop(bytes.drain(at..end)),
            6 => bytes[at..end].fill(random.choice(*b"\0\x01\x7f\x80\n\r\",09").unwrap()),
            7 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            1 => drop(bytes.splice(at..at, sound.iter().copied().skip(random.usize(..=sound.len())).take(9))),
            2 => bytes[at..end].fill(0xff),
            _ => bytes[at..end].fill_with(|| random.u8(..)),
        }
    }
    bytes
}

#[test]
fn columns() {
    fuzz(5000, |random| {
        let data = vec![0; random.usize(..4)];
        let ends: Vec<_> =
            (0..random.usize(..4)).map(|_| random.choice([0, 1, 2, 3, u32::MAX]).unwrap()).collect();
        if let Some(column) = BinaryColumnRef::new(&data, &ends) {
            assert!(column.iter().eq((0..ends.len()).map(|index| column.get(index))));
            assert_eq!(column.iter().map(<[u8]>::len).sum::<usize>(), data.len());
        }
    });
}

#[test]
fn keys_and_values_shown_and_hashed() {
    let sound = [vectors("keys"), vectors("values")].concat();
    fuzz(20_000, |random| {
        let bytes = &sound[random.usize(..sound.len())].0;
        let bytes = mutated(random, bytes);
        partition_hash(&bytes);
        assert!(show_key(&bytes).len() < 1000 && show_value(&bytes).len() < 4000);
    });
}

#[test]
fn keys_and_values_written_in_every_format() {
    let (home, keys, values) = (Home::new(), vectors("keys"), vectors("values"));
    let mut job = home.job("text", "");
    block_on(job.output.prepare(false)).unwrap();
    fuzz(1500, |random| {
        job.plan.output.format =
            random.choice(["text", "pairs", "csv", "jsonl", "parquet", "avro"]).unwrap().parse().unwrap();
        job.plan.stages[0].columns = super::columns(&format!("a:any,b:{}", random.choice(TYPES).unwrap()));
        let pair = [&keys, &values].map(|sound| {
            let bytes = &sound[random.usize(..sound.len())].0;
            if random.bool() { mutated(random, bytes) } else { bytes.clone() }
        });
        if let Err(failure) = write(&mut job.start(0).unwrap().0, &[pair.into()]) {
            assert_eq!(failure.kind, shufflebox_protocol::failure::FailureKind::Guest, "{failure}");
        }
    });
}
