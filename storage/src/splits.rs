//! Cutting a stage's input files into the work of its map and sample tasks. Nothing here depends on the cluster.
//!
//! A *piece* is a byte range of one file, and a *split* is the pieces that one task reads: a part of a large file, or
//! several small ones. Cuts fall anywhere. Each format's reader decides which records a piece owns.
//!
//! ```text
//! files    |          a          | b | c |    d.gz    |
//! splits   |  0   |  1   |   2   |   3   |     4      |
//! ```
//!
//! An incremental job reuses a map only if its split is the same as before. So its splits must not depend on the input
//! as a whole: the split size is fixed, each file's own name and size decide whether it starts a *pack* (a split of
//! small files), and a label replaces the split's index.

use std::collections::HashMap;
use std::ops::Range;

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{InputPlan, PREVIOUS_STAGE, Piece, SampleWindows, Split, StagePlan};
use shufflebox_protocol::spec::{JobSpec, MAIN_INPUT};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;

use crate::input::is_splittable;
use crate::path;
pub use crate::store::BlockLocations;

/// Splits are meant to come in multiples of this, so that a machine's cores are all busy until the end.
const SPLITS_PER_WAVE: u64 = 8;
/// The bounds of the default split size, for stores that have no block size of their own.
const MIN_BLOCK: Size = Size::mib(8);
const MAX_BLOCK: Size = Size::mib(128);
/// The largest default split size in an incremental job. It bounds the work that one changed file causes.
const INCREMENTAL_BLOCK: Size = Size::mib(32);
/// In an incremental job, a pack averages at most 1/8 of the split size, and at most about 64 files.
const PACKS_PER_SPLIT: u64 = 8;
const USUAL_FILES_PER_PACK: u64 = 64;
/// The longest label of a split. It leaves room for the rest of an output file's name.
const MAX_LABEL_BYTES: usize = 150;
/// Opening a file costs a task about as much as reading this many bytes.
const OPENING_COST: u64 = 4 << 10;
/// Keeps a task's assignment small.
const MAX_PIECES: usize = 2000;
/// How many files of an input `--first` may look in.
const MAX_FILES_FOR_FIRST: u64 = 10_000;

/// The most tasks that one stage samples with.
const SAMPLE_TASKS: usize = 16;
/// How many consecutive bytes are read at each place that is sampled.
const SAMPLE_WINDOW: u64 = 64 << 10;
/// Parquet holds several times as many rows in a byte, so its windows are this many times shorter.
const PARQUET_DENSITY: u64 = 4;
/// With a filter, there are this many times more windows, each shorter by the same factor, since a filter may keep only
/// a small part of a sorted file.
const FILTER_DENSITY: u64 = 16;

/// One of the inputs that a stage reads.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The name by which the job knows it.
    pub name: &'a str,
    /// How its files are read, which decides whether they can be cut.
    pub plan: &'a InputPlan,
    /// Its files, in the order in which they are read.
    pub files: &'a [InputFile],
}

impl Input<'_> {
    fn piece(&self, file: &InputFile, start: u64, end: u64) -> Piece {
        Piece::new(self.name, file, start..end)
    }
}

/// The splits of a stage's map tasks, in input order. It fails as soon as there would be more than `max_splits`.
pub fn plan(inputs: &[Input], stage: &StagePlan, spec: &JobSpec, max_splits: usize) -> Result<Vec<Split>> {
    let Some(records) = spec.first else { return plan_whole(inputs, stage, spec, max_splits) };
    let (of_stages, given): (Vec<_>, Vec<_>) = inputs.iter().partition(|input| input.name == PREVIOUS_STAGE);
    let starts = given.iter().map(|input| start_of(input, records)).filter(|split| !split.pieces.is_empty());
    Ok(plan_whole(&of_stages, stage, spec, max_splits)?.into_iter().chain(starts).collect())
}

/// One split in which a task finds an input's first records, and then stops. In `raw` a record is a file.
fn start_of(input: &Input, records: u64) -> Split {
    let is_raw = input.plan.format == InputFormat::Raw;
    let files = input.files.iter().filter(|file| is_raw || file.size > 0);
    let most = if is_raw { records.min(MAX_FILES_FOR_FIRST) } else { MAX_FILES_FOR_FIRST };
    Split::new(files.take(most as usize).map(|file| input.piece(file, 0, file.size)).collect())
}

fn plan_whole(inputs: &[Input], stage: &StagePlan, spec: &JobSpec, max_splits: usize) -> Result<Vec<Split>> {
    let default_block = default_block(inputs, stage, spec);
    let mut splits: Vec<Split> = Vec::new();
    // How many more bytes can be packed into the last split. It is 0 unless that is made of whole files.
    let mut room = 0;
    for (input, file) in files(inputs) {
        let size = split_size(spec, file.block_size.unwrap_or(default_block));
        let cut_at = if is_splittable(input.plan, file) { size } else { u64::MAX };
        for (start, end) in cut(file.size, cut_at) {
            let packable = spec.pack_small_files && end - start == file.size;
            let cost = file.size.saturating_add(OPENING_COST.min(size / 16));
            let is_full = splits.len() >= max_splits;
            let previous = splits.last().and_then(|split| split.pieces.last());
            if spec.incremental && previous.is_some_and(|it| starts_pack(it, input, file, size)) {
                room = 0;
            }
            match splits.last_mut() {
                Some(last) if packable && cost <= room && room > 0 && last.pieces.len() < MAX_PIECES => {
                    last.pieces.push(input.piece(file, start, end));
                    room -= cost;
                }
                _ if is_full => {
                    return Err(FailureKind::Spec.because(format_args!(
                        "the input makes more than {max_splits} splits, which is the limit: \
                         raise --split-size, let small files be packed, or have the operator raise scheduling.max_splits"
                    )));
                }
                _ => {
                    splits.push(Split::new(vec![input.piece(file, start, end)]));
                    room = if packable { size.saturating_sub(cost) } else { 0 };
                }
            }
        }
    }
    if spec.incremental {
        label(&mut splits, spec);
    }
    Ok(splits)
}

/// Whether a file of an incremental job starts a new pack. It does at a new input or folder, and otherwise by a hash of
/// its name, with a chance that grows with its size.
fn starts_pack(previous: &Piece, input: &Input, file: &InputFile, split_size: u64) -> bool {
    let pack_bytes = split_size.div_ceil(PACKS_PER_SPLIT);
    let draw = twox_hash::XxHash3_64::oneshot(file.name.as_bytes()) % pack_bytes;
    previous.input != input.name
        || path::parent(&previous.file.shown) != path::parent(&file.shown)
        || draw < file.size.max(pack_bytes / USUAL_FILES_PER_PACK)
}

/// Labels each split with the name of its first file, and a number that counts the splits with that name. So labels sort
/// much as the splits do.
fn label(splits: &mut [Split], spec: &JobSpec) {
    let mut counts = HashMap::<String, u32>::new();
    for split in splits {
        let Piece { input, file, .. } = &split.pieces[0];
        let paths = spec.named_inputs.get(input).map_or(&spec.input, |named| &named.paths);
        // Under several paths, such as a folder for each day, the files may all have one name.
        let name = if paths.len() > 1 && input != PREVIOUS_STAGE { &file.shown } else { &file.name };
        let name = if input == MAIN_INPUT { name.clone() } else { format!("{input}-{name}") };
        let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let stem = words.collect::<Vec<_>>().join("-");
        let stem = &stem[stem.ceil_char_boundary(stem.len().saturating_sub(MAX_LABEL_BYTES))..];
        // Some file systems do not tell capitals from small letters.
        let count = counts.entry(stem.to_lowercase()).or_default();
        split.label = Some(format!("{stem}-{count:05}"));
        *count += 1;
    }
}

/// The split size when nothing sets one: enough splits to use every core, each small enough to be sorted in memory.
fn default_block(inputs: &[Input], stage: &StagePlan, spec: &JobSpec) -> u64 {
    let sorts_every_pair = stage.reducers > 0 && !stage.combine;
    // Short records take twice their size in the sort buffer, and a map that spills writes them all twice.
    let fitting = if sorts_every_pair { spec.memory_shares().sort.0 / 3 } else { u64::MAX };
    let largest = fitting.clamp(MIN_BLOCK.0, MAX_BLOCK.0);
    if spec.incremental {
        return largest.min(INCREMENTAL_BLOCK.0);
    }
    // Files that each fit a split, as a job's own output mostly does, are not cut just to even out the waves.
    let is_any_cut = files(inputs).any(|(_, file)| cut(file.size, largest).nth(1).is_some());
    let bytes = total_bytes(inputs);
    let waves = if is_any_cut { bytes.div_ceil(largest * SPLITS_PER_WAVE) } else { 1 };
    bytes.div_ceil(waves * SPLITS_PER_WAVE).clamp(MIN_BLOCK.0, largest)
}

/// Hadoop's `max(min, min(max, block))`.
fn split_size(spec: &JobSpec, block: u64) -> u64 {
    let or = |size: Option<Size>, default| size.map_or(default, |size| size.0);
    or(spec.split_size, block).min(or(spec.max_split_size, u64::MAX)).max(or(spec.min_split_size, 1)).max(1)
}

/// Ranges of `size` bytes, but for the last, which may be up to 1.1 times that.
fn cut(length: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
    let from = move |start: u64| {
        let is_last = u128::from(length - start) * 10 <= u128::from(size) * 11;
        (start, if is_last { length } else { start + size })
    };
    std::iter::successors(Some(from(0)), move |&(_, end)| (end < length).then(|| from(end)))
}

/// Plans the splits of a stage's sample tasks, so that every record of the input is equally likely to be sampled.
///
/// The files are laid end to end and cut into equal strides, and one window is drawn from each, so that sorted input
/// is covered evenly. Parquet's reader turns the windows into runs of rows, and skips the row groups and pages between
/// them. A file that cannot be read in windows is read whole, and one record in `keep_one_in` is kept.
pub fn sample(inputs: &[Input], reducers: u32, seed: u64) -> Vec<Split> {
    let (mut windows, total) = (sample_windows(inputs, reducers, seed), total_bytes(inputs));
    let SampleWindows { stride, length, .. } = windows;
    let keep_one_in = u32::try_from((stride + length / 2) / length).unwrap_or(u32::MAX);
    let (mut pieces, mut raw_files) = (Vec::new(), 0);
    for (input, file) in files(inputs).filter(|(_, file)| file.size > 0) {
        if input.plan.format == InputFormat::Raw {
            // Only the job knows where its records lie, so whole files are drawn.
            pieces.extend((raw_files % keep_one_in == 0).then(|| input.piece(file, 0, file.size)));
            raw_files += 1;
        } else if input.plan.format == InputFormat::Parquet {
            // As in a map, a piece owns the row groups that start in it, so that no page is unpacked twice.
            let is_drawn = windows_in(windows, 0..file.size).next().is_some();
            let ranges =
                cut(file.size, total.div_ceil(SAMPLE_TASKS as u64).max(MIN_BLOCK.0)).filter(|_| is_drawn);
            pieces.extend(
                ranges.map(|(from, to)| Piece { windows: Some(windows), ..input.piece(file, from, to) }),
            );
        } else if is_splittable(input.plan, file) {
            // A large file may turn out to be compressed, and then the piece at its start reads all of it. So that
            // piece keeps only some records, and no window starts there.
            let has_own_start = keep_one_in > 1 && file.size > stride;
            pieces.extend(has_own_start.then(|| Piece { keep_one_in, ..input.piece(file, 0, 0) }));
            let drawn = windows_in(windows, u64::from(has_own_start)..file.size);
            pieces.extend(drawn.map(|window| input.piece(file, window.start, window.end)));
        } else {
            pieces.push(Piece { keep_one_in, ..input.piece(file, 0, file.size) });
        }
        windows.origin += file.size;
    }
    group_into_tasks(pieces)
}

/// Chooses the length and stride of a sample's windows. The origin is 0, which is that of the first file.
fn sample_windows(inputs: &[Input], reducers: u32, seed: u64) -> SampleWindows {
    let (mut count, mut length) = (16 * u64::from(reducers).max(8), SAMPLE_WINDOW);
    if files(inputs).all(|(input, _)| input.plan.format == InputFormat::Parquet) {
        length /= PARQUET_DENSITY;
    }
    if inputs.iter().any(|input| !input.plan.filter.is_empty()) {
        (count, length) = (count * FILTER_DENSITY, length / FILTER_DENSITY);
    }
    SampleWindows {
        origin: 0,
        stride: total_bytes(inputs).div_ceil(count.min(4096)).max(length),
        length,
        seed,
    }
}

/// The parts of a file's windows that lie within a range of its bytes, in order.
pub(crate) fn windows_in(windows: SampleWindows, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let SampleWindows { origin, stride, length, seed } = windows;
    let (first, end) = (origin + range.start, origin + range.end);
    let drawn = (first / stride..end.div_ceil(stride)).map(move |index| {
        let draw = twox_hash::XxHash3_64::oneshot_with_seed(seed, &index.to_le_bytes());
        let start = index * stride + draw % (stride - length + 1);
        start.max(first)..(start + length).min(end)
    });
    drawn.filter(|window| !window.is_empty()).map(move |window| window.start - origin..window.end - origin)
}

/// Groups the pieces of a sample into tasks of about 4 MiB.
fn group_into_tasks(pieces: Vec<Piece>) -> Vec<Split> {
    let bytes: u64 = pieces.iter().map(|piece| piece.end - piece.start).sum();
    let tasks = (bytes.div_ceil(4 << 20) as usize).clamp(1, SAMPLE_TASKS);
    pieces.chunks(pieces.len().div_ceil(tasks).max(1)).map(|pieces| Split::new(pieces.into())).collect()
}

fn files<'a>(inputs: &'a [Input]) -> impl Iterator<Item = (&'a Input<'a>, &'a InputFile)> {
    inputs.iter().flat_map(|input| input.files.iter().map(move |file| (input, file)))
}

fn total_bytes(inputs: &[Input]) -> u64 {
    files(inputs).map(|(_, file)| file.size).sum()
}
