//! The table formats, read and written.

mod columns;
mod csv;
mod filters;
mod json_lines;
mod output;
mod parquet_lists;
mod parquet_skipping;

use shufflebox_protocol::column::TableReport;

use super::*;
use crate::encoding::value::Tokens;

const SALES: &str = "region:text,units:int";
const CLEAN: [&str; 2] = [r#"{"region":"north","units":1}"#, r#"{"region":"a,\"b\"\nc","units":null}"#];

/// The values of records as text, or the failure.
fn texts(records: Result<Vec<Record>>) -> Result<Vec<String>, String> {
    let records = records.map_err(|failure| failure.to_string())?;
    Ok(records.iter().map(|record| String::from_utf8_lossy(&record.value).into()).collect())
}

/// What the tasks that read these files report between them.
fn report(home: &Home, plan: &InputPlan, files: &[InputFile], split_size: u64) -> TableReport {
    let spec = JobSpec { split_size: Some(Size(split_size)), ..JobSpec::default() };
    let (inputs, mut report) = ([("main".into(), plan.clone())].into(), TableReport::default());
    for split in
        splits::plan(&[splits::Input { name: "main", plan, files }], &StagePlan::default(), &spec, 999)
            .unwrap()
    {
        let mut reader = SplitReader::new(Arc::new(home.stores.clone()), &inputs, split.into(), LIMITS);
        while reader.next(&mut Records::default()).unwrap() != Read::End {}
        report.add(reader.table_report());
    }
    report
}

#[test]
fn csv_as_people_save_it_reads_like_the_clean_file() {
    let home = Home::new();
    let cases = [
        ("csv", "region,units\nnorth,1\n\"a,\"\"b\"\"\nc\",\n"),
        (
            "csv",
            "\u{feff}Units , REGION,extra\r\n\r\n 1,\"north\",5\" disk\r\n,,\r\n\"\",\"a,\"\"b\"\"\nc\",",
        ),
        ("csv:delimiter=;,skip=2", "Sales;\n\nregion;units\nnorth;1\n\"a,\"\"b\"\"\nc\";\n"),
        ("csv:header=false", "north,1\r\"a,\"\"b\"\"\nc\",\r"),
    ];
    for (format, content) in cases {
        assert_eq!(home.values(&input(format, SALES), "a", content).unwrap(), CLEAN, "{content:?}");
    }
    assert_eq!(home.values(&input("csv", ""), "a", "a,b,\n1,\"\",\n").unwrap(), [r#"{"a":"1","b":""}"#]);
    assert_eq!(home.values(&input("csv", SALES), "a", "").unwrap(), [""; 0]);
}

#[test]
fn a_header_that_does_not_fit_names_the_cause() {
    let home = Home::new();
    let read = |declared, content: &str| home.values(&input("csv", declared), "a", content);
    assert_says(read(SALES, "region,count\n"), r#"no column "units"; its columns are "region", "count""#);
    assert_says(read(SALES, "region;units\nnorth;1\n"), "'csv:delimiter=;'");
    assert_says(read("", "region\tunits\nnorth\t1\n"), r"'csv:delimiter=\t'");
    assert_says(read(SALES, "Sales,\n\nregion,units\n"), "'csv:skip=2'");
    assert_says(read(SALES, "sep=;\nregion;units\n"), "'csv:delimiter=;,skip=1'");
    assert_says(read(SALES, "region,units,units\n"), "more than one column \"units\"");
    assert!(read("", "Sales,\nregion,units\n").unwrap()[0].contains("csv:skip=1"));
}

#[test]
fn a_malformed_row_is_a_bad_record_and_reading_goes_on() {
    let home = Home::new();
    let cases = [
        ("csv", "a,1,2", "3 fields, not 2"),
        ("csv", "a,1.000", r#"in the column "units", "1.000" is not of type int"#),
        ("csv", "\"a\"b,1", "quotes of field 1"),
        ("csv:multiline=false", "a,\"1\"2", "quotes of field 2"),
        ("jsonl", r#"{"region":"a","units":1"#, "not one whole JSON object"),
        ("jsonl", r#"{"region":"a" "units":1}"#, "not valid JSON"),
        ("jsonl", r#"{"region":"a","units":[]}"#, "a list is not of type int"),
    ];
    for (format, row, fault) in cases {
        let (header, good) = if format == "jsonl" { ("", CLEAN[0]) } else { ("region,units", "north,1") };
        let file = home.write("a", format!("{header}\n{row}\n{good}\n"));
        let records = home.read(&input(format, SALES), &file, 7, LIMITS).unwrap();
        let message = String::from_utf8_lossy(&records[0].value);
        assert!(message.starts_with("bad: ") && message.contains(fault), "{message}");
        assert_eq!(
            (records[0].offset, &records[1].value[..]),
            (header.len() as u64 + 1, CLEAN[0].as_bytes())
        );
    }
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    for rows in ["\"a,1\nb,2\n", "\"a,1\n\"b\",2\n"] {
        assert_says(Home::new().values(&input("csv", SALES), "a", format!("region,units\n{rows}")), "a:13: ");
    }
}

#[test]
fn json_lines_keep_every_digit_and_miss_no_column_silently() {
    let home = Home::new();
    let read = |declared, content: &str| home.values(&input("jsonl", declared), "a", content);
    let untyped = r#"{"a":[1,2.5,null,{"b":true}],"c":123456789012345678901234567890123456789012}"#;
    assert_eq!(read("", untyped).unwrap(), [untyped]);
    let rows = "\u{feff}{\"Price\":12345678901234567.8}\r\n\r\n{\"price\":1e2,\"day\":\"2026-01-31\"}";
    let typed = [r#"{"price":12345678901234567.80,"day":null}"#, r#"{"price":100.00,"day":"2026-01-31"}"#];
    assert_eq!(read("price:decimal(20,2),day:date", rows).unwrap(), typed);
    assert_says(read("cost:int", rows), r#"no column "cost"; its columns are "Price", "day", "price""#);
}

#[test]
fn text_is_converted_only_where_nothing_is_lost_or_guessed() {
    let home = Home::new();
    let cases = [
        ("timestamp", "2026-01-02 03:04:05.5+01", Some(r#""2026-01-02T02:04:05.500Z""#)),
        ("timestamp", "2026-01-02T03:04:05Z", Some(r#""2026-01-02T03:04:05Z""#)),
        ("timestamp", "2026-01-02", Some(r#""2026-01-02T00:00:00Z""#)),
        ("timestamp", "2026-01-02 03:04:05.25 UTC", Some(r#""2026-01-02T03:04:05.250Z""#)),
        ("timestamp", "2026-01-02 03:04:05+01 UTC", None),
        ("timestamp", "+12026-01-02 03:04:05", Some(r#""+12026-01-02T03:04:05Z""#)),
        ("date", "-0001-03-01", Some(r#""-0001-03-01""#)),
        ("date", "2026-02-30", None),
        ("date", "2026-01-02 00:00:00 UTC", Some(r#""2026-01-02""#)),
        ("float", "1e400", None),
        ("float", "-Infinity", Some(r#""-inf""#)),
        ("decimal(4,0)", "-12", Some("-12")),
        ("decimal(38,20)", "1e-19", Some("0.00000000000000000010")),
        ("date", "2026-01-02 00:00:00", Some(r#""2026-01-02""#)),
        ("date", "2026-01-02 00:00:01", None),
        ("date", "01-02-03", None),
        ("date", "01/02/2026", None),
        ("decimal(4,2)", "-.5", Some("-0.50")),
        ("decimal(4,2)", "1.005", None),
        ("decimal(4,2)", "100", None),
        ("int", "2.0", Some("2")),
        ("float", "1,5", None),
        ("bool", "TRUE", Some("true")),
        ("list<int>", "[1, null]", Some("[1,null]")),
    ];
    for (kind, text, expected) in cases {
        let rows =
            home.values(&input("csv:delimiter=|", &format!("a:{kind}")), "a", format!("a\n{text}")).unwrap();
        let value = rows[0].strip_prefix(r#"{"a":"#).and_then(|rest| rest.strip_suffix('}'));
        assert_eq!(value, expected, "{text} as {kind}: {rows:?}");
    }
}

#[test]
fn a_table_reads_back_the_same_in_every_format() {
    let home = Home::new();
    let declared = "name:text,blob:bytes,ok:bool,n:int,x:float,at:timestamp,local:local_timestamp,day:date,\
                    price:decimal(9,2),tags:list<text>,sizes:map<int>,point:struct<x:int,days:list<date>>";
    let full = r#"["é",true,-7,"NaN","1969-12-31T23:59:59.000001Z","2026-01-02T03:04:05","2026-01-02",1.5,["a",null],{"s":1},[1,["2026-01-02"]]]"#;
    let pairs = [(key(&["a,\"\n"]), value(full)), (key(&[""]), value(r#"{"tags":[],"point":{"x":2}}"#))];
    let expected = [
        r#"{"name":"a,\"\n","blob":"é","ok":true,"n":-7,"x":"NaN","at":"1969-12-31T23:59:59.000001Z","local":"2026-01-02T03:04:05Z","day":"2026-01-02","price":1.50,"tags":["a",null],"sizes":{"s":1},"point":{"x":1,"days":["2026-01-02"]}}"#,
        r#"{"name":"","blob":null,"ok":null,"n":null,"x":null,"at":null,"local":null,"day":null,"price":null,"tags":[],"sizes":null,"point":{"x":2,"days":null}}"#,
    ];
    for format in ["csv", "jsonl", "parquet"] {
        let read = |file| home.read(&input(format, declared), &file, 100, LIMITS).unwrap();
        let rows = read(home.job(format, declared).run(&pairs).unwrap());
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| String::from_utf8_lossy(&row.value))),
            expected,
            "{format}"
        );
        assert_eq!(read(home.job(format, declared).run(&[]).unwrap()), [], "{format}");
    }
}

#[test]
fn fields_fill_columns_by_their_types() {
    let home = Home::new();
    let csv = |declared, json| {
        let file = home.job("csv:header=false", declared).run(&[(key(&["k"]), value(json))]);
        file.map(|file| home.text(&file.location.path))
    };
    assert_eq!(csv("a:text", "null").unwrap(), "k\n");
    assert_eq!(csv("a:text,b:int", "null").unwrap(), "k,\n");
    assert_eq!(csv("a:text,b:int", "[1]").unwrap(), "k,1\n");
    assert_eq!(csv("a:text,b:list<int>", "[1]").unwrap(), "k,[1]\n");
    assert_eq!(csv("a:text,b:list<int>", "[[1]]").unwrap(), "k,[1]\n");
    assert_eq!(csv("a:text,b:int,c:int,d:list<int>", "[[1,2],[3]]").unwrap(), "k,1,2,[3]\n");
    assert_eq!(csv("", "[1,[null,2]]").unwrap(), "k,1,,2\n");
    assert_says(csv("a:text,b:int,c:int", "[1]"), "key k: a pair cannot be written out: it has fewer fields");
    assert_says(csv("a:text,b:int", "[1,2]"), "more fields than the 2 columns");
    assert_says(csv("a:text,b:int", r#"{"c":1}"#), "none of the columns \"b\"");
    assert_says(home.job("parquet", "").run(&[]), "declare its output's columns");
}

#[test]
fn parquet_is_split_by_row_group_and_gives_the_chosen_columns() {
    let home = Home::new();
    let mut job = home.job("parquet", "Name:text,n:int");
    job.plan.spec.memory = Size::mib(8);
    let pairs: Vec<_> = (0..9000).map(|n| (key(&[&format!("{n:0100}")]), encoded(Token::Int(n)))).collect();
    let (file, plan) = (job.run(&pairs).unwrap(), input("parquet", "N:float"));
    let spec = JobSpec { split_size: Some(Size(file.size / 10)), ..JobSpec::default() };
    let splits = splits::plan(
        &[splits::Input { name: "main", plan: &plan, files: std::slice::from_ref(&file) }],
        &StagePlan::default(),
        &spec,
        99,
    );
    let read =
        |split| home.read_splits(&plan, vec![split], ReadLimits { buffer_bytes: 100, ..LIMITS }).unwrap();
    let by_split: Vec<_> = splits.unwrap().into_iter().map(read).filter(|rows| !rows.is_empty()).collect();
    assert!(by_split.len() > 2);
    let expected =
        (0..9000).map(|n| Record { offset: n, key: vec![], value: format!("{{\"N\":{n}.0}}").into() });
    assert!(by_split.into_iter().flatten().eq(expected));
    assert_says(
        home.read(&input("parquet", "m:int"), &file, 1 << 30, LIMITS),
        r#"its columns are "Name", "n""#,
    );
    let cramped = ReadLimits { decompressor_bytes: 64 << 10, ..LIMITS };
    assert_says(
        home.read(&input("parquet", ""), &file, 1 << 30, cramped).map(drop),
        "a page is larger than 64 KiB",
    );
    assert_says(home.values(&plan, "a", "n\n1\n2\n3\n4\n"), "cannot read a: it is not Parquet");
}

#[test]
fn a_csv_row_of_nulls_is_read_back() {
    let (home, declared) = (Home::new(), "a:int,b:int");
    let file = home.job("csv", declared).run(&[(key(&[]), value("[null,null]"))]).unwrap();
    let rows = home.values(&input("csv", declared), "again", home.text(&file.location.path));
    assert_eq!(rows.unwrap(), [r#"{"a":null,"b":null}"#]);
}

#[test]
fn a_record_may_grow_only_as_far_as_the_memory_allows() {
    let home = Home::new();
    let declared = format!("items:list<struct<{}:int>>", "n".repeat(1000));
    let items = format!("[{}[1]]", "[1],".repeat(20_000));
    let read = home.values(&input("jsonl", &declared), "a", format!("{{\"items\":{items}}}"));
    let refusal = "it grows past 8 MiB, which is the limit; raise that with --memory";
    assert_eq!(read.unwrap(), [format!("bad: in the column \"items\", {refusal}")]);

    for (format, declared) in
        [(format!("text:separator={}", "-".repeat(1000)), ""), ("jsonl".into(), &declared)]
    {
        let mut job = home.job(&format, declared);
        job.plan.spec.memory = Size::mib(64);
        assert_says(job.run(&[(Vec::new(), value(&items))]), "raise that with --memory");
    }
}

#[test]
fn json_numbers_are_never_rounded() {
    let home = Home::new();
    let read = |declared, line| home.values(&input("jsonl", declared), "a", line).unwrap().concat();
    let by_position = read("s:struct<p:decimal(20,2)>", r#"{"s":[12345678901234567.8]}"#);
    assert!(by_position.contains("12345678901234567.8"), "{by_position}");
    assert_eq!(read("n:int", r#"{"n":9007199254740993.0}"#), r#"{"n":9007199254740993}"#);
    assert_eq!(read("n:int", r#"{"n":-2.5e3}"#), r#"{"n":-2500}"#);
    assert!(read("n:int", r#"{"n":1.00000000000000000001}"#).starts_with("bad: "));
}

#[test]
fn an_undeclared_output_that_needs_columns_is_named() {
    let home = Home::new();
    let none = crate::batch::BinaryColumn::default();
    let written = home
        .job("parquet", "n:int")
        .task(0, |output| output.write_to("extra", none.as_ref(), none.as_ref(), none.as_ref()));
    assert_says(written.map(drop), r#"the named output "extra": Parquet needs"#);
}
