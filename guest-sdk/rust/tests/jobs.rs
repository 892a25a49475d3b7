//! Whole jobs, run by the test helper.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use serde::{Deserialize, Serialize};
use shufflebox::testing::{Finished, Run};
use shufflebox::{
    Columns, Date, Decimal, File, IntoPlan, Line, Params, Plan, Result, Row, SideFile, Stage, Text, TextBuf,
};

/// Word count, in which some words go wrong after they are emitted and counted.
fn words(_: &Params) -> Result<Plan> {
    Stage::map(|line: &Line, out| {
        for word in line.words() {
            out.emit(word, 1u64);
            if word.starts_with("!") {
                out.count(word.to_str()?, 1);
                out.to("loud").folder("length", word.len()).emit((), word);
            }
            assert!(word != "panic", "as asked");
            if word == "error" {
                return Err("as asked".into());
            }
        }
        Ok(())
    })
    .combine(|total, count| *total += count)
    .reduce(|word, totals, out| {
        totals.for_each(|total| out.emit(word, total));
        if **word == *"irreducible" { Err("as asked".into()) } else { Ok(()) }
    })
    .into_plan()
}

/// Counts so many words, drawn evenly from so many, checks the answer, and says what went into the table and out.
fn count(total: usize, distinct: u32, memory: u64) -> (u64, u64) {
    let mut random = fastrand::Rng::with_seed(7);
    let word = |number: u32| format!("{number}{}", &"\0padding_to_any_length"[..number as usize % 20]);
    let text: Vec<_> = (0..total).map(|_| word(random.u32(..distinct))).collect();
    let mut expected = BTreeMap::new();
    text.iter().for_each(|word| *expected.entry(TextBuf::from(word)).or_insert(0u64) += 1);
    let output = Run::new(words).memory(memory).file("a", text.join(" ")).finish().unwrap();
    assert!(output.pairs().unwrap() == Vec::from_iter(expected));
    output.combined
}

#[test]
fn the_table_combines_all_keys_that_fit() {
    assert_eq!(count(100_000, 3000, 256 << 20), (100_000, 3000));
}

#[test]
fn a_full_table_is_emptied_and_used_again() {
    let (inputs, outputs) = count(50_000, 5000, 256 << 10);
    assert_eq!(inputs, 50_000);
    assert!((10_000..45_000).contains(&outputs), "{outputs}");
}

#[test]
fn the_table_gives_up_where_keys_do_not_repeat() {
    let (inputs, _) = count(100_000, u32::MAX, 256 << 20);
    assert!(inputs < 50_000, "{inputs}");
}

#[test]
fn a_combiner_leaves_one_value_for_each_key_across_maps() {
    let longest = |_: &Params| {
        Stage::map_task(|input, out| {
            let mut longest = None;
            input.for_each(out, |line: &Line, _| longest = longest.max(Some(line.len())));
            out.emit("longest", longest.expect("a mapper has a record"));
        })
        .combine(|longest, other| *longest = other.max(*longest))
        .shuffle()
        .into_plan()
    };
    let output = Run::new(longest).file("a", "x\nxx").file("b", "xxx").file("c", "x").finish().unwrap();
    assert_eq!(output.lines(), ["longest\t3"]);
}

#[test]
fn a_skipped_record_leaves_nothing_behind() {
    let long = "!b ".repeat(50_000);
    let output =
        Run::new(words).skip_bad_records().file("a", format!("!a x\nx {long}error\n!a\n")).finish().unwrap();
    assert_eq!(output.lines(), ["!a\t2", "x\t1"]);
    assert_eq!(output.lines_in("loud/length=2"), ["!a", "!a"]);
    assert_eq!((output.counter("!a"), output.counter("!b")), (2, 0));
    assert_eq!(output.skipped, ["a:5: as asked"]);
}

fn error(run: Run) -> String {
    run.finish().unwrap_err().to_string()
}

#[test]
fn a_failure_names_the_record_or_the_key() {
    let run = |text| Run::new(words).file("a", "fine").file("b", text);
    assert_eq!(error(run("x\r\nerror")), "b:3: as asked");
    assert_eq!(error(run("x\npanic")), "b:2: panicked: as asked");
    assert_eq!(error(run("a b c d e f g h irreducible z")), "key irreducible: as asked");
}

#[test]
fn values_that_a_reducer_leaves_unread_are_passed_over() {
    let first_two = |_: &Params| {
        Stage::map(|line: &Line, out| {
            line.words().zip(0i32..).for_each(|(word, at)| out.emit_ordered(word, -at, ()))
        })
        .reduce(|word, values, out| values.with_order().take(2).for_each(|(order, ())| out.emit(word, order)))
        .into_plan()
    };
    let output = Run::new(first_two).file("a", "a b ".repeat(20) + "c").finish().unwrap();
    assert_eq!(output.lines(), ["a\t-38", "a\t-36", "b\t-39", "b\t-37", "c\t-40"]);
}

#[test]
fn a_partitioner_gets_the_key_and_a_shuffle_keeps_every_pair() {
    let by_parity = |_: &Params| {
        Stage::map(|line: &Line, out| {
            line.parse::<u32>().map(|number| out.emit(number, line.place().offset()))
        })
        .partition(|number, reducers| number % reducers)
        .shuffle()
        .into_plan()
    };
    let output = Run::new(by_parity).reducers(2).file("a", "3\n4\n1\n4\n2").finish().unwrap();
    assert_eq!(output.pairs::<u32, u64>().unwrap(), [(2, 8), (4, 2), (4, 6), (1, 4), (3, 0)]);
}

#[test]
fn a_raw_file_is_a_stream_that_need_not_be_read_to_its_end() {
    let first_lines = |_: &Params| {
        Stage::map(|file: &File, out| {
            let first = BufReader::with_capacity(4, file).lines().next().transpose()?;
            out.emit(file.place().file_name(), first);
            Ok(())
        })
        .map_only()
        .into_plan()
    };
    let run = || Run::new(first_lines).file("x/a", "the first line of it\nand then a second").file("b", "");
    assert_eq!(run().finish().unwrap().lines(), ["a\tthe first line of it", "b"]);
    assert!(error(run().file("c", b"\xff")).starts_with("c: stream did not contain valid UTF-8"));
}

#[derive(Serialize, Deserialize)]
struct Sale {
    day: Date,
    price: Option<Decimal<2>>,
}

fn sales(params: &Params) -> Result<Plan> {
    let times: i64 = params.require("times")?;
    Stage::map_task(move |input, out| {
        let mut fee = Decimal::default();
        SideFile::open("fees")?.for_each(|line: &Line| line.parse().map(|more| fee += more))?;
        input.for_each(out, |sale: &Row<Sale>, out| {
            out.emit((sale.place().folder("shop"), sale.day), sale.price.map(|price| price * times + fee));
        });
        Ok(())
    })
    .map_only()
    .columns(["shop", "day", "price"])
    .into_plan()
}

fn sell(run: Run) -> Result<Finished> {
    let sale = Sale { day: "2026-01-02".parse()?, price: Some(Text::new("1.5").parse()?) };
    run.rows("shop=a/sales", [sale]).finish()
}

#[test]
fn rows_parameters_and_side_files_reach_a_mapper() {
    let output = sell(Run::new(sales).param("times", 3).side_file("fees", "0.1\n0.02")).unwrap();
    assert_eq!(output.lines(), ["a\t2026-01-02\t4.62"]);
}

#[test]
fn a_mapper_takes_a_batch_of_columns() {
    #[derive(Deserialize)]
    struct Prices {
        price: Vec<Option<Decimal<2>>>,
    }
    let dearest = |_: &Params| {
        let map = Stage::map(|batch: &Columns<Prices>, out| {
            let row = (0..batch.rows()).max_by_key(|&row| batch.price[row]).unwrap();
            out.emit(batch.place(row).to_string(), batch.price[row]);
        });
        map.map_only().into_plan()
    };
    let sales = [Some(5), Some(700), None]
        .map(|cents| Sale { day: Date::default(), price: cents.map(Decimal::from_units) });
    assert_eq!(Run::new(dearest).rows("t", sales).finish().unwrap().lines(), ["t:1\t7.00"]);

    let no_vectors =
        |_: &Params| Stage::map(|_: &Columns<Sale>, out| out.emit((), ())).map_only().into_plan();
    assert!(error(Run::new(no_vectors)).ends_with("a Vec for each column, and day is not one"));
}

#[test]
fn mistakes_say_what_to_do() {
    let error = |run| sell(run).unwrap_err().to_string();
    let run = || Run::new(sales).param("times", 3);
    assert_eq!(error(Run::new(sales)), "the job needs the parameter times: --param times=VALUE");
    assert_eq!(error(run().param("times", "x")), "the parameter times=x: invalid digit found in string");
    assert_eq!(error(run()), "the job needs the side file fees: --file fees=PATH");
    assert!(
        error(run().side_file("fees", "1\nx")).starts_with("the side file fees:2: \"x\" is not a decimal")
    );
    assert!(error(Run::new(words)).ends_with("it needs lines, fixed or delimited"));

    let unnamed =
        |_: &Params| Stage::map(|line: &Line, out| out.emit(line, 1u8)).map_only().columns(["a"]).into_plan();
    assert_eq!(error(Run::new(unnamed)), "the key and the value have 2 fields, but there are names for 1");

    let torn = |_: &Params| {
        let numbers = Stage::map(|line: &Line, out| out.emit(line.len(), 1u8));
        numbers.total_order().partition(|_, _| 0).reduce(|length, _, out| out.emit(length, 1u8)).into_plan()
    };
    assert_eq!(error(Run::new(torn)), "a stage can't have both partition and total_order");
}
