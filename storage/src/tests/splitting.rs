use super::*;
use crate::splits::Input;

const MIB: u64 = 1 << 20;

fn file(name: &str, size: u64) -> InputFile {
    let location = given(name).location;
    InputFile {
        location,
        shown: name.into(),
        name: name.into(),
        size,
        version: String::new(),
        block_size: None,
    }
}

fn plan(files: &[InputFile], spec: &JobSpec) -> Result<Vec<Split>> {
    splits::plan(
        &[Input { name: "main", plan: &InputPlan::default(), files }],
        &StagePlan::default(),
        spec,
        1000,
    )
}

fn sizes_in_mib(file: InputFile, spec: &JobSpec) -> Vec<u64> {
    plan(&[file], spec).unwrap().iter().map(|split| split.bytes() / MIB).collect()
}

#[test]
fn the_last_split_may_be_a_tenth_larger() {
    let spec = JobSpec { split_size: Some(Size::mib(128)), ..JobSpec::default() };
    assert_eq!(sizes_in_mib(file("a", 320 * MIB), &spec), [128, 128, 64]);
    assert_eq!(sizes_in_mib(file("a", 141 * MIB), &spec), [128, 13]);
    assert_eq!(sizes_in_mib(file("a", 140 * MIB), &spec), [140]);
    assert_eq!(sizes_in_mib(file("a.gz", 320 * MIB), &spec), [320]);
}

#[test]
fn the_size_is_the_block_between_the_minimum_and_the_maximum() {
    let in_blocks = InputFile { block_size: Some(40 * MIB), ..file("a", 80 * MIB) };
    let between = |min, max| JobSpec {
        min_split_size: Some(Size::mib(min)),
        max_split_size: Some(Size::mib(max)),
        ..JobSpec::default()
    };
    assert_eq!(sizes_in_mib(file("a", 80 * MIB), &JobSpec::default()), [10; 8]);
    assert_eq!(sizes_in_mib(in_blocks.clone(), &JobSpec::default()), [40; 2]);
    assert_eq!(sizes_in_mib(in_blocks.clone(), &between(0, 20)), [20; 4]);
    assert_eq!(sizes_in_mib(in_blocks, &between(50, 20)), [50, 30]);
}

#[test]
fn a_large_file_is_cut_into_equal_splits_that_come_in_eights() {
    assert_eq!(sizes_in_mib(file("a", 1024 * MIB), &JobSpec::default()), [128; 8]);
    assert_eq!(sizes_in_mib(file("a", 1200 * MIB), &JobSpec::default()), [75; 16]);
    assert_eq!(sizes_in_mib(file("a", 2400 * MIB), &JobSpec::default()), [100; 24]);
    assert_eq!(sizes_in_mib(file("a", 20 * MIB), &JobSpec::default()), [8, 8, 4]);
    let fitting = Vec::from_iter((0..17).map(|index| file(&index.to_string(), 128 * MIB)));
    assert_eq!(plan(&fitting, &JobSpec::default()).unwrap().len(), 17);
}

#[test]
fn a_map_that_sorts_every_pair_reads_an_eighth_of_its_memory() {
    let input = Input { name: "main", plan: &InputPlan::default(), files: &[file("a", 4096 * MIB)] };
    let size = |reducers, combine, memory| {
        let stage = StagePlan { reducers, combine, ..StagePlan::default() };
        let spec = JobSpec { memory: Size::mib(memory), ..JobSpec::default() };
        splits::plan(&[input], &stage, &spec, 1000).unwrap()[0].bytes() / MIB
    };
    assert_eq!([size(1, false, 256), size(1, false, 512), size(1, false, 4096)], [32, 64, 128]);
    assert_eq!([size(1, true, 256), size(0, false, 256)], [128, 128]);
}

#[test]
fn small_files_are_packed_in_order_unless_that_is_turned_off() {
    let files: Vec<_> = (0..100_000).map(|index| file(&index.to_string(), 20)).collect();
    let splits = plan(&files, &JobSpec::default()).unwrap();
    assert_eq!(splits.len(), 50);
    assert!(splits.iter().flat_map(|split| &split.pieces).map(|piece| &piece.file).eq(&files));
    let unpacked = JobSpec { pack_small_files: false, ..JobSpec::default() };
    assert_eq!(plan(&files[..1000], &unpacked).unwrap().len(), 1000);
    assert_says(plan(&files, &unpacked), "more than 1000 splits");
}

#[test]
fn too_many_splits_are_refused_before_they_are_made() {
    assert_says(
        plan(&[file("a", 1 << 60)], &JobSpec { split_size: Some(Size(1)), ..JobSpec::default() }),
        "--split-size",
    );
}

#[test]
fn a_sample_covers_its_input_evenly() {
    let (files, plan) =
        ([file("a", 300 * MIB), file("b.gz", 100 * MIB), file("c", 624 * MIB)], InputPlan::default());
    let sample = |seed| splits::sample(&[Input { name: "main", plan: &plan, files: &files }], 8, seed);
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
    assert!(sample(1).len() <= 16);
    for file in &files {
        let pieces = sample(1).into_iter().flat_map(|split| split.pieces).filter(|piece| piece.file == *file);
        let drawn: u64 = pieces.map(|piece| (piece.end - piece.start) / u64::from(piece.keep_one_in)).sum();
        assert!(drawn.abs_diff(file.size / 128) <= 64 << 10, "{drawn} of {}", file.name);
    }
}

#[test]
fn a_small_input_is_sampled_whole_and_a_thinned_one_in_proportion() {
    let (home, plan) = (Home::new(), InputPlan::default());
    let files = [home.write("a", "line\n".repeat(30_000))];
    let mut sample = splits::sample(&[Input { name: "main", plan: &plan, files: &files }], 8, 0);
    assert_eq!(home.read_splits(&plan, sample.clone(), LIMITS).unwrap().len(), 30_000);
    sample.iter_mut().flat_map(|split| &mut split.pieces).for_each(|piece| piece.keep_one_in = 10);
    assert!(home.read_splits(&plan, sample, LIMITS).unwrap().len().abs_diff(3000) < 200);
}
