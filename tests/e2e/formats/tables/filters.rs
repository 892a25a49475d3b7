//! Whole jobs with filters: what they give, and what their counters say was skipped.

use serde_json::json;
use shufflebox_tests::*;

use crate::api::submission;

/// A table of sales, with one folder for each of three days. Each day sells as many units as its number.
fn write_days(write: impl Fn(&str, &str)) {
    for day in 1..=3 {
        write(
            &format!("input/day=2026-01-0{day}/a.csv"),
            &format!("region,units,price,shop\nn,{day},1,9\ns,{day},1,10\n"),
        );
    }
}

fn with_filter(command: Cmd, filter: &[&str]) -> Cmd {
    command.args(filter.iter().flat_map(|comparison| ["--where", comparison]))
}

#[test]
fn folders_that_cannot_match_are_not_read() {
    let scratch = Scratch::new();
    write_days(|name, content| drop(scratch.write(name, content)));
    scratch.write("input/day=2026-01-01/damaged.csv", "\"");
    let sales = |output, filter| with_filter(scratch.run(job("sales"), output), filter);
    sales("out", &["day>2026-01-02", "shop>=10"]).ok().saying("left out 2 folders, 1 row");
    let output = scratch.output("out");
    assert_eq!(output.text(), "region,units,revenue,last_sale\ns,3,3.00,2026-01-03\n");
    let counters = &output.counters;
    assert_eq!((counters.skipped_files, counters.filtered_records, counters.map_input_records), (3, 1, 1));

    sales("nothing", &["day>2027-01-01"]).ok();
    assert_eq!(scratch.output("nothing").counters.output_records, 0);

    sales("a", &["day>yesterday"]).fails("the column is of type date, so it needs a value like 2026-01-31");
    sales("b", &["day=2026-01-02", "shopp=9"]).fails(r#"no file of the input has the column "shopp""#);
    sales("c", &["units==1"]).outcome().exited_with(2).saying("is not an operator");
    with_filter(scratch.run(job("wordcount"), "d"), &["a=1"]).fails("needs a table");
}

#[test]
fn a_files_own_column_beats_its_folder_and_a_column_may_be_only_in_skipped_files() {
    let scratch = Scratch::new();
    scratch.write("input/day=2026-01-01/a.csv", "region,day,units,price\nlate,2026-01-02,1,1\n");
    scratch.write("input/day=2026-01-02/a.csv", "region,units,price\nn,1,1\n");
    with_filter(scratch.run(job("sales"), "out"), &["day=2026-01-02"]).ok();
    assert_eq!(scratch.output("out").counters.map_input_records, 2);

    let scratch = Scratch::new();
    scratch.write("input/p=1/a.csv", "id\n1\n");
    scratch.write("input/p=2/a.csv", "id,name,ok,ratio,price,day,seen,tags,sizes,origin\n2,x,,,,,,,,\n");
    with_filter(scratch.run(job("model"), "out"), &["p=1"]).args(["--param", "mode=table"]).ok();
    assert_eq!(scratch.output("out").counters.output_records, 1);
}

#[test]
fn a_plan_checks_the_filter_and_an_output_takes_only_the_jobs_columns_in_python() {
    let scratch = Scratch::new();
    write_days(|name, content| drop(scratch.write(name, content)));
    let copy = |output, filter| {
        let command = scratch.run(job("rows-python"), output).args(["--output-format", "csv"]);
        with_filter(command.args(["--param", "columns=region:text;units:int"]), filter)
    };
    copy("out", &["day=2026-01-02", "shop=9"]).ok();
    assert_eq!(scratch.output("out").text(), "region,units\nn,2\n");
    copy("nothing", &["day=2027-01-01"]).ok();
    assert_eq!(scratch.output("nothing").counters.output_records, 0);

    scratch.write("input/day=2026-01-01/damaged.csv", "\"");
    let plan = copy("planned", &["day>2026-01-01", "shop=9"]).arg("--plan").ok().stdout;
    assert!(plan.contains("day=2026-01-02") && !plan.contains("day=2026-01-01"), "{plan}");
    copy("planned", &["day>2026-01-01", "shopp=9"]).arg("--plan").fails(r#"has the column "shopp""#);
}

#[test]
fn a_cluster_takes_a_filter_from_submit_and_over_the_api() {
    let cluster = Cluster::start(1);
    write_days(|name, content| cluster.write(name, content));
    with_filter(cluster.submit(job("sales"), "input", "flags"), &["day!=2026-01-03", "region=n"]).ok();
    assert_eq!(cluster.output("flags").text(), "region,units,revenue,last_sale\nn,3,3.00,2026-01-02\n");

    let component = std::fs::read(job("sales")).unwrap();
    let submit = |spec| {
        cluster.request(&cluster.admin_token, "POST /v1/jobs").multipart(submission(spec, &component)).ask()
    };
    let accepted =
        submit(json!({"input": ["input"], "output": "api", "where": ["day!=2026-01-03", "region=n"]}));
    assert_eq!(cluster.wait(accepted.json()["id"].as_str().unwrap()).counters.skipped_folders, 1);
    cluster.output("api").assert_same_as(&cluster.output("flags"));

    let named = json!({"named_inputs": {"t": {"paths": ["input"]}}, "output": "other", "where": ["a=1"]});
    submit(named).refused(422, "start it with NAME:");
}

/// Writes 100 days of sales in order, with 2,048 rows for each, and prints DuckDB's totals for each filter.
const WRITE_SALES: &str = r#"
import sys, duckdb, pyarrow.parquet as pq
db = duckdb.connect(config={'threads': 1})
db.execute('''CREATE TABLE t AS SELECT 'r' || range % 3 AS region, DATE '2026-01-01' + (range // 2048)::INT AS day,
    range % 7 AS units, (range % 1000 / 100)::DECIMAL(9,2) AS price, 'order ' || (1000000 + range) AS name,
    (range / 100)::DECIMAL(20,2) AS balance, TIMESTAMP '2026-01-01' + INTERVAL (range) SECOND AS seen FROM range(204800)''')
db.execute("COPY t TO 'duckdb.parquet' (ROW_GROUP_SIZE 2048)")
db.execute("COPY t TO 'folders' (FORMAT parquet, PARTITION_BY day)")
table = pq.read_table('duckdb.parquet')
pq.write_table(table, 'pages.parquet', write_page_index=True, max_rows_per_page=2048)
pq.write_table(table, 'int96.parquet', row_group_size=2048, use_deprecated_int96_timestamps=True)
for where in sys.argv[1:]:
    totals = f'SELECT region, sum(units), sum(price * units), max(day) FROM t WHERE {where} GROUP BY 1 ORDER BY 1'
    print(' '.join(','.join(map(str, row)) for row in db.execute(totals).fetchall()))
"#;

#[test]
fn two_readers_of_one_input_keep_their_own_filters() {
    let scratch = Scratch::new();
    for day in 0..5 {
        scratch.write(
            format!("t/day=1970-01-0{}/a.csv", day + 1),
            format!("id\n{}\n{}\n", 2 * day, 2 * day + 1),
        );
    }
    let command = shufflebox(["run", "--param", "mode=filters", "--named-input", "t=t", "--output", "out"]);
    command.arg(job("model")).args(["--where", "t:id!=0", "--where", "t:id<9"]).dir(scratch.path()).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "1\tearly\n2\tearly\n3\tearly\n7\tlate\n8\tlate\n");
    assert_eq!((output.counters.skipped_folders, output.counters.filtered_records), (6, 3));
}

#[test]
fn duckdb_and_pyarrow_write_statistics_that_skip_all_but_one_day() {
    // Each keeps some rows of the day 2026-01-11, and no others.
    let filters: [&[&str]; 4] = [
        &["day='2026-01-11'"],
        &["name>='order 1020500'", "name<'order 1021000'"],
        &["balance>205.005", "balance<=210"],
        &["seen>='2026-01-01 05:45:00'", "seen<'2026-01-01 06:00:00'"],
    ];
    let scratch = Scratch::new();
    let python = Cmd::program(xtask::peers::peers().unwrap().join("python")).args(["-c", WRITE_SALES]);
    let answers = python.args(filters.map(|filter| filter.join(" AND "))).dir(scratch.path()).ok().stdout;
    assert_eq!(answers.lines().count(), filters.len());

    for (index, (filter, answer)) in filters.iter().zip(answers.lines()).enumerate() {
        // The job reads four columns, and all filters but the first read one more.
        let (is_day, is_time) = (index == 0, index == 3);
        for (input, expected) in [
            ("duckdb.parquet", (0, 99, 0)),
            ("folders", if is_day { (99, 0, 0) } else { (0, 99, 0) }),
            ("pages.parquet", (0, 0, if is_day { 4 * 99 } else { 5 * 99 })),
            ("int96.parquet", (0, if is_time { 0 } else { 99 }, 0)),
        ] {
            let name = format!("out-{index}-{input}");
            with_filter(run(job("sales"), input, &name), filter).dir(scratch.path()).ok();
            let output = scratch.output(&name);
            assert_eq!(Vec::from_iter(output.text().lines().skip(1)).join(" "), answer, "{input} {filter:?}");
            let counters = &output.counters;
            let skipped = (counters.skipped_folders, counters.skipped_row_groups, counters.skipped_pages);
            // The column of names has one more page, which starts where its dictionary was full.
            let extra_page = u64::from(index == 1 && input == "pages.parquet");
            assert_eq!(skipped, (expected.0, expected.1, expected.2 + extra_page), "{input} {filter:?}");
        }
    }
}
