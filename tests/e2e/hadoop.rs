//! Generated inputs, read by real Hadoop and by Shufflebox.

mod files;

use std::fs;
use std::io::Write;

use fastrand::Rng;
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use shufflebox_storage::listing::{UserPath, list_input};
use shufflebox_storage::{Stores, address, splits};
use shufflebox_tests::*;

const FORMATS: [&str; 6] = ["lines", "lines", "lines", "delimited:by=ab", "delimited:by=;", "fixed:length=5"];

struct Trial {
    seed: u64,
    scratch: Scratch,
    format: &'static str,
    /// The block size, and the least and the most that a split may be.
    sizes: [u64; 3],
}

impl Trial {
    fn generate(seed: u64) -> Self {
        let (mut random, scratch) = (Rng::with_seed(seed), Scratch::new());
        let format = FORMATS[seed as usize % FORMATS.len()];
        let sizes = [random.u64(3..30), random.u64(1..12), random.u64(3..30)];
        let pieces: [&[u8]; 10] =
            [b"a", b"b", b"ab", b";", b"\n", b"\r", b"\r\n", b"\xe9", b"\xef\xbb\xbf", b"a long word"];
        for name in ["1", "2", "3/deep", "4.gz", "5", "_hidden", ".hidden"] {
            let mut content: Vec<u8> =
                (0..random.usize(..16)).flat_map(|_| random.choice(pieces).unwrap()).copied().collect();
            if format.starts_with("fixed") {
                content.resize(content.len().next_multiple_of(5), b' ');
            }
            if name.ends_with(".gz") {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(&content).unwrap();
                content = encoder.finish().unwrap();
            }
            scratch.write(format!("input/{name}"), content);
        }
        Self { seed, scratch, format, sizes }
    }

    fn for_hadoop(&self) -> String {
        let [block, min, max] = self.sizes;
        format!("{},{},{block},{min},{max}", self.scratch.path().display(), self.format)
    }

    fn our_splits(&self) -> Vec<String> {
        let (config, location) = address::resolve(self.scratch.join("input").to_str().unwrap()).unwrap();
        let stores = Stores::open(&[(location.store.clone(), config)].into()).unwrap();
        let files = block_on(list_input(
            &stores,
            &[UserPath { location, shown: "input".into() }],
            Default::default(),
        ))
        .unwrap()
        .files;
        let [split_size, min_split_size, max_split_size] = self.sizes.map(|size| Some(Size(size)));
        let spec = JobSpec {
            split_size,
            min_split_size,
            max_split_size,
            pack_small_files: false,
            ..JobSpec::default()
        };
        let plan = InputPlan { format: self.format.parse().unwrap(), ..InputPlan::default() };
        let splits = splits::plan(
            &[splits::Input { name: "main", plan: &plan, files: &files }],
            &Default::default(),
            &spec,
            1000,
        )
        .unwrap();
        let pieces = splits.iter().flat_map(|split| &split.pieces);
        pieces.map(|piece| format!("{} {} {}", piece.file.name, piece.start, piece.end)).collect()
    }

    fn our_records(&self) -> Output {
        let flags = ["--split-size", "--min-split-size", "--max-split-size"].into_iter().zip(self.sizes);
        let command = self.scratch.run(job("model"), "out").args(["--param", "mode=places", "--no-pack"]);
        command
            .args(["--input-format", self.format, "--output-format", "raw"])
            .args(flags.map(|(flag, size)| format!("{flag}={size}")))
            .ok();
        self.scratch.output("out")
    }
}

fn compare(seeds: std::ops::Range<u64>) {
    let trials: Vec<_> = seeds.map(Trial::generate).collect();
    java(&xtask::servers::hadoop_class_path().unwrap(), "Records.java")
        .args(trials.iter().map(Trial::for_hadoop))
        .ok();
    for trial in trials {
        let listed = fs::read_to_string(trial.scratch.join("splits")).unwrap();
        let splits: Vec<_> = listed.lines().collect();
        assert_eq!(trial.our_splits(), splits, "seed {}", trial.seed);
        let ours = trial.our_records();
        assert_eq!(ours.files.len(), splits.len());
        for (index, records) in ours.files.values().enumerate() {
            let theirs = fs::read(trial.scratch.join(format!("records-{index}"))).unwrap();
            let [ours, theirs] = [records, &theirs].map(|bytes| bytes.escape_ascii().to_string());
            assert_eq!(ours, theirs, "seed {}, {}, split {}", trial.seed, trial.format, splits[index]);
        }
    }
}

#[test]
fn the_splits_and_the_records_of_each_are_hadoops() {
    compare(0..18);
}

#[test]
#[ignore = "stress: hundreds of jobs"]
fn the_splits_and_the_records_of_each_are_hadoops_in_many_trials() {
    compare(18..400);
}
