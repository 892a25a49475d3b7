//! Two stages whose output shows any difference between attempts. It draws its keys from WASI's random bytes,
//! reads WASI's clock, and folds each key's values in their order. Every task first spins `--param spin=N` times.

#![cfg(target_arch = "wasm32")]

use std::hint::black_box;

use shufflebox::{Line, Stage};

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn random_get(bytes: &mut u32, length: usize) -> u16;
    safe fn fd_write(file: u32, slice: &[usize; 2], slices: usize, written: &mut usize) -> u16;
    safe fn clock_time_get(clock: u32, precision: u64, nanoseconds: &mut u64) -> u16;
}

fn random() -> u32 {
    let mut number = 0;
    assert_eq!(random_get(&mut number, size_of::<u32>()), 0);
    number
}

fn now() -> u64 {
    let mut nanoseconds = 0;
    assert_eq!(clock_time_get(0, 1, &mut nanoseconds), 0);
    nanoseconds
}

fn log(text: &str) {
    assert_eq!(fd_write(2, &[text.as_ptr() as usize, text.len()], 1, &mut 0), 0);
}

fn fold(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(now(), |hash, value| hash.wrapping_mul(31).wrapping_add(value))
}

shufflebox::job!(|params| {
    for turn in 0..params.get::<u64>("spin")?.unwrap_or(0) {
        black_box(turn);
    }
    let rolls = Stage::map(|line: &Line, out| {
        out.count("lines", 1);
        if random().is_multiple_of(100) {
            out.to("lucky").emit(line.place().offset(), now());
        }
        if line.place().offset() == 0 {
            log(line.place().file());
        }
        out.emit(random() % 1000, line.place().offset());
    });
    Ok(rolls
        .reduce(|key, offsets, out| out.emit(key, fold(offsets)))
        .then_map(|_, hash, out| out.emit(random() % 300, hash))
        .total_order()
        .reduce(|key, hashes, out| out.emit(key, fold(hashes))))
});
