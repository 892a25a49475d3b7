//! The fuzzer of every file parser. To fuzz a new one, add a row to [`targets`].
//!
//! A round damages a file from the target's corpus and reads it. That must not panic or allocate too much, and a failure
//! must name the file. Under `storage/fuzz.sh`, a file that reaches new code joins the corpus.

use std::hash::Hasher;

use shufflebox_protocol::failure::FailureKind;
use twox_hash::XxHash3_64;

use super::coverage::Coverage;
use super::*;
use crate::tests::samples;

const FUZZ_LIMITS: ReadLimits = ReadLimits { record_bytes: 64 << 10, decompressor_bytes: 9 << 20, ..LIMITS };
const DECLARED: &str = "a:text,b:decimal(9,2),c:timestamp,d:list<map<float>>";

/// A parser, and the files that are damaged to test it.
struct Target {
    /// The file's name, which may choose a compression.
    name: String,
    format: &'static str,
    /// Half of the rounds declare these columns.
    columns: &'static str,
    corpus: Vec<Vec<u8>>,
}

fn targets(home: &Home) -> Vec<Target> {
    let target = |format, columns, corpus| Target { name: "fuzzed".into(), format, columns, corpus };
    let drawn =
        |draw: fn(&mut Rng) -> Vec<u8>| Vec::from_iter((0..12).map(|seed| draw(&mut Rng::with_seed(seed))));
    let pairs = vec![(key(&["k\"\n"]), value(r#"[-1.5,"2026-01-02T03:04:05Z",[{"x":1e9}]]"#)); 3];
    let written = |format| {
        let file = home.job(format, DECLARED).run(&pairs).unwrap();
        vec![std::fs::read(home.path(&file.location.path)).unwrap()]
    };
    let text = "one line\r\nanother\n".repeat(12);
    let compressed = samples::CODECS.map(|(extension, compress)| (extension, compress(text.as_bytes())));
    let compressed = Vec::from_iter(compressed.into_iter().chain([("xz", samples::XZ.into())]));

    let formats = ["pairs", "csv", r"csv:escape=\\,null=NA", "jsonl", "parquet", "avro"];
    let mut targets = Vec::from(formats.map(|format| target(format, DECLARED, written(format))));
    targets.extend([
        target(r"csv:quote=,escape=\\,null=\\N,header=false", DECLARED, vec![tables::HIVE_TEXT.into()]),
        target("jsonl", DECLARED, vec![tables::PYTHON_JSON.into()]),
        target(
            "parquet",
            "a:text,b:decimal(9,2),c:timestamp,d:list<struct<x:date>>",
            tables::legacy_parquet(),
        ),
        target("avro", "id:int,p:text", drawn(|random| samples::avro_file(random).0)),
        target("sequence", "", drawn(|random| samples::sequence_file(random).0)),
        target(
            "warc",
            "date:timestamp,payload:text",
            drawn(|random| samples::warc_records(random).remove(0).0),
        ),
        target("lines", "", compressed.iter().map(|(_, file)| file.clone()).collect()),
    ]);
    let named =
        |(extension, file)| Target { name: format!("fuzzed.{extension}"), ..target("lines", "", vec![file]) };
    targets.extend(compressed.into_iter().map(named));
    targets
}

impl Target {
    /// Reads a file, and returns a hash of its records. To keep them would count as the parser's memory.
    fn read(&self, home: &Home, content: &[u8], columns: &str, split_size: u64) -> Result<u64> {
        let (plan, files) = (input(self.format, columns), [home.write(&self.name, content)]);
        let spec = JobSpec { split_size: Some(Size(split_size)), ..JobSpec::default() };
        let input = splits::Input { name: "main", plan: &plan, files: &files };
        let (inputs, mut batch, mut hasher) =
            ([("main".into(), plan.clone())].into(), Records::default(), XxHash3_64::new());
        for split in splits::plan(&[input], &StagePlan::default(), &spec, usize::MAX)? {
            let mut reader =
                SplitReader::new(Arc::new(home.stores.clone()), &inputs, split.into(), FUZZ_LIMITS);
            while reader.next(&mut batch)? != Read::End {
                hasher.write(&batch.keys.data);
                (0..batch.offsets.len()).for_each(|index| hasher.write(&batch.value(index)));
            }
        }
        Ok(hasher.finish())
    }

    fn fuzz(mut self, home: &Home, seeds: std::ops::Range<u64>) {
        let (mut coverage, mut sound) = (Coverage::new(), 0);
        for content in &self.corpus {
            sound = self.read(home, content, "", 1 << 20).unwrap();
            coverage.has_grown();
        }
        let (edges, has_checksums) =
            (coverage.edges(), self.format == "pairs" || self.name.ends_with(".bz2"));
        for seed in seeds {
            let mut random = Rng::with_seed(seed);
            let content = &self.corpus[random.usize(..self.corpus.len())];
            let content = mutated(&mut random, content);
            let (columns, pieces) = (if random.bool() { self.columns } else { "" }, random.u64(1..4));
            let outcome = watch(2 * FUZZ_LIMITS.decompressor_bytes, || {
                match self.read(home, &content, columns, content.len() as u64 / pieces + 1) {
                    Ok(hash) => assert!(!has_checksums || hash == sound, "the damage is not found"),
                    Err(failure) => {
                        assert!(
                            matches!(failure.kind, FailureKind::Input | FailureKind::Limit { .. }),
                            "{failure}"
                        );
                        assert!(failure.to_string().contains(&self.name), "{failure}");
                    }
                }
            });
            assert_eq!(
                outcome,
                Ok(()),
                "{} as {}, seed {seed}: {}",
                self.name,
                self.format,
                hex::encode(&content)
            );
            if coverage.has_grown() {
                self.corpus.push(content);
            }
        }
        let Self { name, format, corpus, .. } = self;
        println!(
            "{name} as {format}: {} files in the corpus, {edges} edges grew to {}",
            corpus.len(),
            coverage.edges()
        );
    }
}

#[test]
fn every_parser() {
    let home = Home::new();
    targets(&home).into_iter().for_each(|target| target.fuzz(&home, 0..300));
}

#[test]
#[ignore = "stress: storage/fuzz.sh runs it with coverage"]
fn every_parser_at_length() {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let (home, first) = (Home::new(), setting("FUZZ_SEED", 300));
    let format = std::env::var("FUZZ_FORMAT").unwrap_or_default();
    let chosen = targets(&home).into_iter().filter(|target| target.format.starts_with(&format));
    chosen.for_each(|target| target.fuzz(&home, first..first + setting("FUZZ_ROUNDS", 20_000)));
}
