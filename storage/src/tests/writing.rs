use shufflebox_protocol::failure::{FailureKind, Place};
use shufflebox_protocol::format::Compression;
use shufflebox_protocol::spec::Limit;

use super::*;
use crate::batch::BinaryColumnRef;

fn numbered(count: i128) -> Vec<(Vec<u8>, Vec<u8>)> {
    (0..count).map(|number| (key(&[&format!("key {number}")]), encoded(Token::Int(number)))).collect()
}

/// One pair with no key.
fn write_to(output: &mut TaskOutput, name: &str, folders: &[&str], json: &str) -> Result<()> {
    let [folders, keys, values] =
        [key(folders), vec![], value(json)].map(|it| batch::BinaryColumn::from_iter([it]));
    output.write_to(name, folders.as_ref(), keys.as_ref(), values.as_ref())
}

#[test]
fn text_flattens_and_leaves_units_out() {
    let (home, nil) = (Home::new(), value("null"));
    let pairs =
        [(key(&["a", "b"]), value(r#"[1,[null,2.0],{"x":[]}]"#)), (key(&["c"]), nil.clone()), (vec![], nil)];
    home.job("text:separator=::", "").run(&pairs).unwrap();
    assert_eq!(home.text("out/part-r-00000"), "a::b::1::::2.0::{\"x\":[]}\nc\n\n");
    home.job("raw", "").run(&[(vec![], value(r#""a""#)), (vec![], encoded(Token::Bytes(b"\0b")))]).unwrap();
    assert_eq!(home.text("out/part-r-00000"), "a\0b");
}

#[test]
fn compressed_output_reads_back() {
    let home = Home::new();
    for (compression, name) in
        [(Compression::Gzip, "part-r-00000.gz"), (Compression::Zstd, "part-r-00000.zst")]
    {
        let mut job = home.job("text", "");
        job.plan.spec.compress = compression;
        let file = job.run(&numbered(2)).unwrap();
        assert_eq!(file.name, name);
        assert_eq!(home.read(&input("lines", ""), &file, 9, LIMITS).unwrap()[1].value, b"key 1\t1");
        assert_eq!(
            home.read(&input("lines", ""), &job_again(&job).run(&[]).unwrap(), 9, LIMITS).unwrap(),
            []
        );
    }
}

fn job_again<'a>(job: &Job<'a>) -> Job<'a> {
    let mut again = job.home.job(&job.plan.output.format.to_string(), "");
    again.plan.spec = job.plan.spec.clone();
    again
}

#[test]
fn pairs_read_back_exactly_at_any_split_size() {
    let (home, pairs) = (Home::new(), numbered(12_000));
    for compression in [Compression::None, Compression::Gzip, Compression::Zstd] {
        let mut job = home.job("pairs", "word:text,count:int");
        job.plan.spec.compress = compression;
        let file = job.run(&pairs).unwrap();
        for split_size in [file.size / 40, file.size / 3, file.size] {
            let records = home.read(&input("pairs", ""), &file, split_size, LIMITS).unwrap();
            assert!(records.iter().map(|record| record.offset).eq(0..12_000));
            assert!(records.into_iter().map(|record| (record.key, record.value)).eq(pairs.iter().cloned()));
        }
    }
}

#[test]
fn a_pairs_file_that_is_not_whole_or_not_ours_is_named() {
    let (home, plan) = (Home::new(), input("pairs", ""));
    home.job("pairs", "").run(&numbered(10)).unwrap();
    let whole = std::fs::read(home.path("out/part-r-00000")).unwrap();
    let with_flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    assert_says(home.values(&plan, "a", &whole[..whole.len() - 1]), "cannot read a: it is cut short");
    assert_says(home.values(&plan, "a", with_flipped(100)), "cannot read a: it is damaged");
    assert_says(home.values(&plan, "a", with_flipped(8)), "version 3 of pairs");
    assert_says(home.values(&plan, "a", "word\t1\n".repeat(10)), "not a pairs file");
}

#[test]
fn an_earlier_stage_hands_pairs_over() {
    let home = Home::new();
    let mut job = home.job("text", "");
    job.plan.stages.push(job.plan.stages[0].clone());
    let written =
        job.task(3, |output| write(output, &numbered(2)).and(write_to(output, "side", &[], "1"))).unwrap();
    assert_eq!((written.records, &written.files[0].name[..]), (1, "side/part-s0-r-00003"));
    let file = block_on(job.output.stage_output(&written.stage_output.unwrap())).unwrap();
    assert_eq!(home.read(&input("pairs", ""), &file, 99, LIMITS).unwrap()[1].key, key(&["key 1"]));
}

#[test]
fn named_outputs_and_folders_are_laid_out_as_in_hive() {
    let home = Home::new();
    let job = home.job("text", "");
    let written = job.task(0, |output| {
        write_to(output, "", &["dt", "1:2/../é", "n", ""], "1")?;
        write_to(output, "rejected", &[], "2")?;
        output.skipped(&Place::Record { file: "a".into(), offset: 7 }, "no", "x\ty")
    });
    job.publish(&written.unwrap().files).unwrap();
    let main = "dt=1%3A2%2F..%2Fé/n=__HIVE_DEFAULT_PARTITION__/part-r-00000";
    assert_eq!(
        home.files_under("out"),
        ["_SUCCESS", "_skipped/part-r-00000.jsonl", main, "rejected/part-r-00000"]
    );
    assert_eq!(
        home.text("out/_skipped/part-r-00000.jsonl"),
        "{\"place\":\"a:7\",\"message\":\"no\",\"record\":\"x\\ty\"}\n"
    );
    let listed = |path| Vec::from_iter(home.list(path).unwrap().into_iter().map(|file| file.name));
    assert_eq!(listed("out"), [main]);
    assert_eq!(listed(""), [format!("out/{main}")]);
    assert_eq!(listed("out/rejected"), ["part-r-00000"]);
}

#[test]
fn many_folders_keep_their_order_through_spills() {
    let home = Home::new();
    let mut job = home.job("text", "");
    job.plan.spec.memory = Size::kib(256);
    let written = job.task(0, |output| {
        (0..3000).try_for_each(|number| {
            write_to(output, "", &["n", &(number % 30).to_string()], &number.to_string())
        })
    });
    job.publish(&written.unwrap().files).unwrap();
    assert_eq!(home.list("out").unwrap().len(), 30);
    let expected: String = (7..3000).step_by(30).map(|number| format!("{number}\n")).collect();
    assert_eq!(home.text("out/n=7/part-r-00000"), expected);
}

#[test]
fn what_a_guest_gets_wrong_is_its_own_fault() {
    let home = Home::new();
    let job = home.job("text", "");
    let refused = |write: &dyn Fn(&mut TaskOutput) -> Result<()>| job.task(0, write).unwrap_err().kind;
    for name in ["..", "a/b", "_SUCCESS", "_skipped", "a=b", "part-r-00000", &"a".repeat(65)] {
        assert_eq!(refused(&|output| write_to(output, name, &[], "1")), FailureKind::Guest, "{name}");
    }
    for folders in [&["a"][..], &["..", "a"], &["", "a"], &["a", &"b".repeat(300)]] {
        assert_eq!(refused(&|output| write_to(output, "", folders, "1")), FailureKind::Guest, "{folders:?}");
    }
    assert_eq!(refused(&|output| write(output, &[(vec![2, b'a'], value("1"))])), FailureKind::Guest);
    assert_eq!(refused(&|output| write(output, &[(vec![], vec![1, 1])])), FailureKind::Guest);
    let one = batch::BinaryColumn::from_iter([[1]]);
    assert_eq!(refused(&|output| output.write(BinaryColumnRef::default(), one.as_ref())), FailureKind::Guest);
    assert_eq!(home.files_under("out").len(), 1, "only the claim is left");
}

#[test]
fn limits_are_named() {
    let home = Home::new();
    for format in ["text", "pairs", "parquet"] {
        let mut job = home.job(format, "word:text,count:int");
        job.plan.spec.limits.output_bytes = Size(100);
        assert_says(job.run(&numbered(100)), Limit::OutputBytes.setting());
    }
    let mut job = home.job("text", "");
    (job.plan.spec.limits.named_outputs, job.plan.spec.limits.output_folders) = (1, 1);
    let two = |names: [&str; 2], folders: [&[&str]; 2]| {
        job.task(0, |output| (0..2).try_for_each(|index| write_to(output, names[index], folders[index], "1")))
    };
    two(["a", "a"], [&[], &["n", "1"]]).unwrap();
    assert_says(two(["a", "b"], [&[], &[]]), Limit::NamedOutputs.setting());
    assert_says(two(["", ""], [&["n", "1"], &["n", "2"]]), Limit::OutputFolders.setting());
}
