//! Filters, in the formats that have nothing to skip but folders.

use shufflebox_protocol::filter::Comparison;

use super::*;
use crate::input::{FolderFilter, check_filter, own_columns, with_filter};

/// A plan with a filter, whose comparisons are separated by semicolons.
pub fn filtered(plan: &InputPlan, filter: &str) -> InputPlan {
    let comparisons: Vec<Comparison> = filter.split(';').map(|it| it.parse().unwrap()).collect();
    with_filter(plan, &comparisons)
}

/// The `id` of each row, or the message of a bad record.
fn ids(rows: Result<Vec<String>, String>) -> String {
    let id = |row: &String| match serde_json::from_str::<serde_json::Value>(row) {
        Ok(row) => row["id"].to_string().replace('"', ""),
        Err(_) => row.clone(),
    };
    rows.unwrap().iter().map(id).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_filter_keeps_the_same_rows_in_every_format_whether_or_not_the_job_reads_its_column() {
    let all = "id:int,n:int,price:decimal(9,2),day:date,seen:timestamp,ok:bool,name:text";
    let rows = [
        r#"[1,9,"0.10","2026-01-31","2026-01-31T23:30:00-01:00",true,"é"]"#,
        r#"[2,10,"1.01","2026-02-01","2026-01-31T23:59:59.5Z",false,"z"]"#,
        r#"[3,null,null,null,null,null,null]"#,
        r#"[4,-9007199254740993,"-1.00","1969-12-31","1969-12-31T00:00:00Z",true,"Z"]"#,
    ];
    let cases = [
        ("n>=10", "2"),
        ("N!=10", "1 4"),
        ("n<9.5", "1 4"),
        ("n=-9007199254740992", ""),
        ("n<1e1;n>-1e3", "1"),
        ("price<=1.005", "1 4"),
        ("price=0.1", "1"),
        ("day<2026-02-01", "1 4"),
        ("day>=2026-01-31T00:00:01", "2"),
        ("seen>=2026-02-01", "1"),
        ("ok=true;name!=Z", "1"),
        ("name>y", "1 2"),
        ("p>9;id<3", "1 2"),
        ("p=9", ""),
    ];
    for format in ["csv", "jsonl", "avro", "parquet"] {
        let home = Home::new();
        let written = home.job(format, all).run(&rows.map(|row| (key(&[]), value(row)))).unwrap();
        let content = std::fs::read(home.path(&written.location.path)).unwrap();
        for (declared, (filter, expected)) in
            [all, "id:int", ""].iter().flat_map(|it| cases.map(|case| (it, case)))
        {
            let read = home.values(&filtered(&input(format, declared), filter), "p=10/a", &content);
            let whole = home.values(&input(format, declared), "p=10/a", &content).unwrap();
            assert!(read.iter().flatten().all(|row| whole.contains(row)), "{format} {filter}: {read:?}");
            assert_eq!(ids(read), expected, "{format}, {declared:?}, {filter}");
        }
    }
}

#[test]
fn text_with_no_type_is_read_as_what_the_constant_looks_like() {
    let home = Home::new();
    let read = |declared, filter| {
        ids(home.values(
            &filtered(&input("csv", declared), filter),
            "a",
            "id,code\n1,07\n2,7.0\n3,A7\n4,10\n",
        ))
    };
    assert_eq!(read("id:int", "code=7"), "1 2");
    assert_eq!(read("id:int", "code!=7"), "3 4");
    assert_eq!(read("id:int", "code='07'"), "1");
    assert_eq!(read("id:int,code:text", "code<7"), "1 4");
    assert_eq!(read("id:int", "code>7"), r#"4 bad: the filter code>7 cannot compare A7 with its constant"#);
    assert_eq!(read("id:int", "code>7;id!=3"), "4");
}

#[test]
fn a_filter_that_cannot_apply_names_the_cause() {
    let check =
        |format, filter| check_filter(&filtered(&input(format, "n:int,day:date,l:list<int>"), filter));
    assert_says(
        check("csv", "n>ten"),
        r#"in the filter n>ten, the column is of type int, so it needs a value like 12"#,
    );
    assert_says(check("csv", "day=31/01/2026"), "like 2026-01-31");
    assert_says(check("csv", "other=2026-02-30"), "is not a date");
    assert_says(check("csv", "l=1"), "cannot be compared");
    assert_says(check("lines", "n=1"), "needs a table, but its input is read as lines");

    let home = Home::new();
    for declared in ["a:int", ""] {
        let plan = filtered(&input("csv", declared), "c=1");
        assert_says(home.values(&plan, "a", "a,b\n1,1\n"), r#"no column "c"; its columns are "a", "b""#);
        let plan = InputPlan { has_several_files: true, ..filtered(&input("jsonl", declared), "c=1") };
        let files = [home.write("a", r#"{"a":1}"#)];
        assert_says(report(&home, &plan, &files, 99).check_complete(), r#"has the column "c""#);
    }
    // Had it a position, it would silently be the second field.
    assert_says(
        home.values(&filtered(&input("csv:header=false", "a:int"), "c=1"), "a", "1,1\n"),
        r#"no column "c""#,
    );
}

#[test]
fn folders_rule_out_only_the_files_whose_rows_would_all_fail() {
    let home = Home::new();
    let names = ["m=9/a", "m=10/a", "m=__HIVE_DEFAULT_PARTITION__/a", "m=x/a", "other=1/a"];
    let files = names.map(|name| InputFile { name: name.into(), ..home.write(name, "") });
    let kept = |declared, filter| {
        let plan = filtered(&input("csv", declared), filter);
        Vec::from_iter(FolderFilter::new(&plan, &plan.filter).keep(&files).iter().map(|it| it.name.clone()))
            .join(" ")
    };
    assert_eq!(kept("a:int", "m>=10"), "m=10/a m=x/a other=1/a");
    assert_eq!(kept("", "M!=09"), "m=10/a m=x/a other=1/a");
    assert_eq!(kept("m:text", "m>=9"), "m=9/a m=x/a other=1/a");

    for (format, content) in [("csv", "a,M\n1,2\n"), ("jsonl", "{\"a\":1}\n{\"M\":2}\n")] {
        let plan = filtered(&input(format, "a:int,b:int"), "m=1;p=1");
        let own =
            own_columns(Arc::new(home.stores.clone()), &plan, home.write("p=1/m=1/a", content)).unwrap();
        assert_eq!(Vec::from_iter(own), ["a", "m"], "{format}");
    }
}
