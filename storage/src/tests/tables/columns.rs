//! Columns that come from folders, and columns that only some files or rows have.

use super::*;
use crate::output::OutputFacts;

#[test]
fn folders_are_columns_however_the_input_is_named() {
    let home = Home::new();
    let tables = [("csv", "n\n1\n"), ("csv:header=false", "1\n"), ("jsonl", r#"{"n":1}"#)];
    for (format, content) in tables {
        home.write("user=me/t/dt=2026-01-02/City=a%2Fb/x=__HIVE_DEFAULT_PARTITION__/f", content);
        for path in [
            "",
            "/dt=2026-01-02",
            "/dt=*",
            "/*/*/*/f",
            "/dt=2026-01-02/City=a%2Fb/x=__HIVE_DEFAULT_PARTITION__/f",
        ] {
            let file = home.list(&format!("user=me/t{path}")).unwrap().remove(0);
            let read = |declared| texts(home.read(&input(format, declared), &file, 1000, LIMITS));
            let typed = r#"{"dt":"2026-01-02T00:00:00Z","n":1,"city":"a/b","x":null}"#;
            assert_eq!(read("dt:timestamp,n:int,city:text,x:text").unwrap(), [typed], "{format} {path}");
            assert!(read("").unwrap()[0].ends_with(r#","dt":"2026-01-02","City":"a/b","x":null}"#), "{path}");
            let misfit = read("n:int,city:int").map_or_else(|error| error, |rows| rows.concat());
            assert!(misfit.contains(r#"in its folder for "City", "a/b" is not of type int"#), "{misfit}");
        }
    }
    assert_says(
        home.values(&input("csv", "n:int,user:text"), "user=me/t/f", "n\n1\n"),
        r#"no column "user""#,
    );
}

#[test]
fn a_files_own_column_beats_its_folder() {
    let home = Home::new();
    for (format, content) in [("csv", "n,p\n1,5\n"), ("jsonl", r#"{"n":1,"p":5}"#)] {
        assert_eq!(home.values(&input(format, "p:int"), "p=x/f", content).unwrap(), [r#"{"p":5}"#]);
        assert_eq!(home.values(&input(format, ""), "p=x/f", content).unwrap()[0].matches("\"p\"").count(), 1);
    }
    let headerless =
        |content| home.values(&input("csv:header=false", "p:text,n:int"), "p=x/f", content).unwrap();
    for content in ["1\n", "x,1\n", "x,1,undeclared\n"] {
        assert_eq!(headerless(content), [r#"{"p":"x","n":1}"#]);
    }
}

#[test]
fn parquet_rows_are_counted_when_folders_supply_every_column() {
    let home = Home::new();
    let written =
        home.job("parquet", "n:int").run(&[(key(&[]), value("1")), (key(&[]), value("2"))]).unwrap();
    let content = std::fs::read(home.path(&written.location.path)).unwrap();
    assert_eq!(home.values(&input("parquet", "p:int"), "p=7/f", content).unwrap(), [r#"{"p":7}"#; 2]);
}

#[test]
fn a_column_that_some_files_lack_is_null_there_and_is_reported() {
    let home = Home::new();
    let tables = [
        ("csv:multiline=false", "a\n1\n1\n", "b,a\n7,2\n"),
        ("csv:header=false", "1\n1\n", "2,7\n"),
        ("jsonl", "{\"a\":1}\n{\"a\":1}\n", r#"{"a":2,"b":7}"#),
    ];
    for ((format, old, new), split_size) in tables.into_iter().flat_map(|table| [(table, 3), (table, 1000)]) {
        let files = [home.write("old", old), home.write("new", new), home.write("empty", "")];
        let plan = InputPlan { has_several_files: true, ..input(format, "a:int,b:int") };
        assert_eq!(
            texts(home.read(&plan, &files[0], split_size, LIMITS)).unwrap(),
            [r#"{"a":1,"b":null}"#; 2]
        );

        let whole = report(&home, &plan, &files, split_size);
        assert_eq!(whole.check_complete(), Ok(()));
        assert_eq!(
            whole.warnings(),
            [r#"the column "b" is missing from 2 rows, as in old, and is null there"#]
        );
        let without = report(&home, &plan, &[files[0].clone(), files[2].clone()], split_size);
        assert_says(
            without.check_complete(),
            r#"no file of the input has the column "b"; the columns of old are "a""#,
        );
    }
}

#[test]
fn a_file_with_none_of_the_columns_fails() {
    let home = Home::new();
    for (format, content) in [("csv", "x\n1\n"), ("jsonl", r#"{"x":1}"#)] {
        let plan = InputPlan { has_several_files: true, ..input(format, "a:int,b:int,p:int") };
        assert_says(
            home.values(&plan, "p=1/f", content),
            r#"it has no column "a", "b"; its columns are "x""#,
        );
    }
}

#[test]
fn a_member_may_first_appear_on_any_line() {
    let (home, plan) = (Home::new(), input("jsonl", "a:int,b:int"));
    let file = home.write("f", "{\"a\":1}\n".repeat(20_001) + r#"{"b":2}"#);
    assert_eq!(report(&home, &plan, &[file], 50_000).check_complete(), Ok(()));
}

#[test]
fn one_short_row_does_not_narrow_a_file_with_no_header() {
    let rows = Home::new().values(&input("csv:header=false", "a:int,b:int"), "f", "1\n2,3\n").unwrap();
    assert!(rows[0].starts_with("bad: the row has 1 fields") && rows[1] == r#"{"a":2,"b":3}"#, "{rows:?}");
}

#[test]
fn an_integer_beyond_64_bits_keeps_its_neighbours() {
    let rows = Home::new().values(
        &input("csv", "a:int,b:int"),
        "f",
        "a,b\n1,1\n,2\n18446744073709551616,3\nx,4\n5,5\n",
    );
    let rows = rows.unwrap();
    assert_eq!(rows[..3], [r#"{"a":1,"b":1}"#, r#"{"a":null,"b":2}"#, r#"{"a":18446744073709551616,"b":3}"#]);
    assert_eq!(rows[4], r#"{"a":5,"b":5}"#);
}

#[test]
fn a_full_row_keeps_its_positions_however_its_folder_is_spelt() {
    let plan = input("csv:header=false", "id:int,month:int,amount:int");
    for content in ["7,1,250\n", "7,250\n"] {
        assert_eq!(
            Home::new().values(&plan, "month=01/f", content).unwrap(),
            [r#"{"id":7,"month":1,"amount":250}"#]
        );
    }
}

#[test]
fn an_output_with_no_header_is_read_by_its_written_names() {
    let read = |declared| {
        let written_columns = columns("id:int,amount:int");
        let plan =
            InputPlan { written_columns, has_several_files: true, ..input("csv:header=false", declared) };
        Home::new().values(&plan, "p=1/f", "7,250\n").unwrap().concat()
    };
    assert_eq!(read("amount:int,tax:int"), r#"{"amount":250,"tax":null}"#);
    assert_eq!(read(""), r#"{"id":"7","amount":"250","p":"1"}"#);
    assert_eq!(read("p:int"), r#"{"p":1}"#);
    assert_eq!(read("a:int,b:int"), r#"{"a":7,"b":250}"#);
}

#[test]
fn outputs_of_one_format_keep_it_and_merge_their_columns() {
    let merge = |outputs: [(&str, &str); 2]| {
        let home = Home::new();
        for ((format, declared), folder) in outputs.into_iter().zip(["day1", "day2"]) {
            let job = home.job(format, declared);
            let files = job.task(0, |_| Ok(())).unwrap().files;
            let facts =
                OutputFacts { format: format.parse().ok(), columns: columns(declared), ..Default::default() };
            block_on(job.output.publish(files, facts)).unwrap();
            std::fs::rename(home.path("out"), home.path(folder)).unwrap();
        }
        let listing = block_on(list_input(&home.stores, &["day1", "day2"].map(given), Default::default()));
        listing.unwrap().written_as().map(|written| (written.format, written.columns))
    };
    let cases = [
        ("csv:null=NA", "a:int,b:int", "c:date,b:float,a:int", "a:int,b:text,c:date"),
        ("csv:header=false", "a:int", "a:int,b:int", "a:int,b:int"),
        ("jsonl", "a:int", "a:text", "a:any"),
        ("jsonl", "a:int", "", ""),
    ];
    for (format, first, second, merged) in cases {
        assert_eq!(
            merge([(format, first), (format, second)]),
            Some((format.parse().unwrap(), columns(merged)))
        );
    }
    for second in ["b:int,a:int", ""] {
        let (_, merged) = merge([("csv:header=false", "a:int,b:int"), ("csv:header=false", second)]).unwrap();
        assert_eq!(merged[0].name, "");
    }
    assert_eq!(merge([("csv", "a:int"), ("jsonl", "a:int")]), None);
}

#[test]
fn the_mark_of_a_row_of_nulls_is_found_by_name() {
    let plan = InputPlan { written_columns: columns("n:int,t:text"), ..input("csv", "") };
    let rows = Home::new().values(&plan, "f", "t,n\n\"\",1\n,\"\"\n").unwrap();
    assert_eq!(rows, [r#"{"t":"","n":"1"}"#, r#"{"t":null,"n":null}"#]);
}
