//! Cutting a stage's input files into the work of its map and sample tasks. Nothing here depends on the cluster.

use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{InputPlan, Piece, Split, StagePlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;

use crate::input::is_splittable;

/// A modest input still makes this many splits, to keep a machine's cores busy.
const SPLITS_WANTED: u64 = 8;
const MIN_BLOCK: Size = Size::mib(8);
const MAX_BLOCK: Size = Size::mib(128);
/// Opening a file costs a task about as much as reading this many bytes.
const OPENING_COST: u64 = 4 << 10;
/// Keeps a task's assignment small.
const MAX_PIECES: usize = 2000;

const SAMPLE_TASKS: usize = 16;
const SAMPLE_WINDOW: u64 = 64 << 10;

/// One of the inputs that a stage reads.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub name: &'a str,
    pub plan: &'a InputPlan,
    pub files: &'a [InputFile],
}

impl Input<'_> {
    fn piece(&self, file: &InputFile, start: u64, end: u64) -> Piece {
        Piece { input: self.name.into(), file: file.clone(), start, end, keep_one_in: 1 }
    }
}

/// The splits, in input order.
pub fn plan(inputs: &[Input], stage: &StagePlan, spec: &JobSpec, max_splits: usize) -> Fallible<Vec<Split>> {
    let default_block = default_block(total_bytes(inputs), stage, spec);
    let mut splits: Vec<Split> = Vec::new();
    // What the last split has room for, if it is made of whole files.
    let mut room = 0;
    for (input, file) in files(inputs) {
        let size = split_size(spec, file.block_size.unwrap_or(default_block));
        let cut_at = if is_splittable(input.plan, file) { size } else { u64::MAX };
        for (start, end) in cut(file.size, cut_at) {
            let packable = spec.pack_small_files && end - start == file.size;
            let cost = file.size.saturating_add(OPENING_COST.min(size / 16));
            let is_full = splits.len() >= max_splits;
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
                    splits.push(Split { pieces: vec![input.piece(file, start, end)] });
                    room = if packable { size.saturating_sub(cost) } else { 0 };
                }
            }
        }
    }
    Ok(splits)
}

fn default_block(input_bytes: u64, stage: &StagePlan, spec: &JobSpec) -> u64 {
    let sorts_every_pair = stage.reducers > 0 && !stage.combine;
    // Short records take twice their size in the sort buffer, and a map that spills writes them all twice.
    let fitting = if sorts_every_pair { spec.memory_shares().sort.0 / 3 } else { u64::MAX };
    input_bytes.div_ceil(SPLITS_WANTED).min(fitting).clamp(MIN_BLOCK.0, MAX_BLOCK.0)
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

/// Splits in which every record of the input is equally likely to be.
///
/// The files are laid end to end and cut into equal strides, and one window is drawn from each, so that sorted input
/// is covered evenly. A file that cannot be read in windows is read whole and thinned.
pub fn sample(inputs: &[Input], reducers: u32, seed: u64) -> Vec<Split> {
    let windows = (16 * u64::from(reducers)).clamp(128, 4096);
    let stride = total_bytes(inputs).div_ceil(windows).max(SAMPLE_WINDOW);
    let keep_one_in = u32::try_from((stride + SAMPLE_WINDOW / 2) / SAMPLE_WINDOW).unwrap_or(u32::MAX);
    let window = |index: u64| {
        let draw = xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed);
        let start = index * stride + draw % (stride - SAMPLE_WINDOW + 1);
        (start, start + SAMPLE_WINDOW)
    };
    let (mut pieces, mut end, mut raw_files) = (Vec::new(), 0, 0);
    for (input, file) in files(inputs).filter(|(_, file)| file.size > 0) {
        let start = end;
        end += file.size;
        if input.plan.format == InputFormat::Raw {
            // Only the job knows where its records lie, so whole files are drawn.
            pieces.extend((raw_files % keep_one_in == 0).then(|| input.piece(file, 0, file.size)));
            raw_files += 1;
        } else if is_splittable(input.plan, file) && input.plan.format != InputFormat::Parquet {
            let drawn = (start / stride..end.div_ceil(stride)).map(window);
            let within =
                drawn.map(|(from, to)| (from.max(start), to.min(end))).filter(|(from, to)| from < to);
            pieces.extend(within.map(|(from, to)| input.piece(file, from - start, to - start)));
        } else {
            pieces.push(Piece { keep_one_in, ..input.piece(file, 0, file.size) });
        }
    }
    share_out(pieces)
}

fn share_out(pieces: Vec<Piece>) -> Vec<Split> {
    let bytes: u64 = pieces.iter().map(|piece| piece.end - piece.start).sum();
    let tasks = (bytes.div_ceil(4 << 20) as usize).clamp(1, SAMPLE_TASKS);
    pieces.chunks(pieces.len().div_ceil(tasks).max(1)).map(|pieces| Split { pieces: pieces.into() }).collect()
}

fn files<'a>(inputs: &'a [Input]) -> impl Iterator<Item = (&'a Input<'a>, &'a InputFile)> {
    inputs.iter().flat_map(|input| input.files.iter().map(move |file| (input, file)))
}

fn total_bytes(inputs: &[Input]) -> u64 {
    files(inputs).map(|(_, file)| file.size).sum()
}
