//! CSV's dialects, its blank rows, and reading back what we write.

use fastrand::Rng;
use shufflebox_protocol::format::{CsvDialect, InputFormat};

use super::*;

const SPLIT_SEEDS: u64 = 120;

fn read(format: &str, declared: &str, content: &str) -> Result<Vec<String>, String> {
    Home::new().values(&input(format, declared), "a", content)
}

#[test]
fn each_dialect_reads_its_own_quoting() {
    let cases = [
        (r"csv:escape=\\", r#""a\\\"b,",c\d"#, r#"{"a":"a\\\"b,","b":"c\\d"}"#),
        (r"csv:escape=\\", "\"x\\\"\n\\\\\",\"\"", r#"{"a":"x\"\n\\","b":""}"#),
        ("csv:quote=", r#""Open,7""#, r#"{"a":"\"Open","b":"7\""}"#),
        ("csv:quote='", r#"'it''s, so',"q""#, r#"{"a":"it's, so","b":"\"q\""}"#),
        (r"csv:quote=,escape=\\,null=\\N", "a\\,b\\\nc\\\\N,\\N", r#"{"a":"a,b\nc\\N","b":null}"#),
        ("csv:null=NA", r#""NA",NA"#, r#"{"a":"NA","b":null}"#),
        ("csv:null=NA", ",x", r#"{"a":"","b":"x"}"#),
    ];
    for (format, row, expected) in cases {
        assert_eq!(read(format, "", &format!("a,b\n{row}\n")).unwrap(), [expected], "{format}");
    }
}

#[test]
fn a_failure_suggests_the_format_that_then_reads_the_file() {
    let cases = [
        ("csv", "a,b\n1,\"say \\\"hi\\\"\"\n", r"csv:escape=\\"),
        ("csv", "a,b\n1,\"say \\\"hi\nthere\"\n", r"csv:escape=\\"),
        (r"csv:delimiter=\t", "a\tb\n1\t\"Open\n2\t7\n", r"csv:delimiter=\t,quote="),
        ("csv", "a,b\n1,'x,y'\n", r"csv:quote=\x27"),
        ("csv", "a,b\n1,x\\,y\n", r"csv:quote=,escape=\\"),
        ("csv:delimiter=;", "a;b\nNA;x\n", "csv:delimiter=;,null=NA"),
        ("csv", "a,b\n\\N,x\n", r"csv:null=\\N"),
        ("csv:header=false", "1\x01x\n", r"csv:delimiter=\x01,header=false"),
    ];
    for (format, content, suggested) in cases {
        let message = read(format, "a:int,b:text", content).map_or_else(|error| error, |rows| rows.concat());
        assert!(message.contains(&format!("'{suggested}'")), "{content:?}: {message}");
        let rows = read(suggested, "a:int,b:text", content).unwrap();
        assert!(!rows.is_empty() && rows.iter().all(|row| row.starts_with('{')), "{rows:?}");
    }
}

#[test]
fn a_line_that_ends_within_quotes_is_never_skipped() {
    let home = Home::new();
    for first_line in [r#"n,"see"#, r#""n"x,"see"#, r#"n,"a \"b"#] {
        let file = home.write("a", format!("a,b\n{first_line}\nx,this\"\n"));
        for split_size in [1, 9, 1000] {
            let read = home.read(&input("csv:multiline=false", ""), &file, split_size, LIMITS);
            assert_says(read, "leave out multiline=false");
        }
    }
}

/// A table of two columns, in which quotes, escapes and line ends lie wherever they can, and now and then where they cannot.
fn awkward_table(random: &mut Rng, dialect: &CsvDialect) -> String {
    let escape = dialect.escape.map(char::from);
    // Few kinds of parts make text that reads as well within quotes as without.
    let mut parts = ["a", "bcd", ",", "\n", "\n", "\r", "\r\n", "\"", "\\", "\u{feff}", "1,2\n"];
    random.shuffle(&mut parts);
    let (parts, one_raw_in) = (&parts[..random.usize(1..=parts.len())], random.choice([3, 30, 300]).unwrap());
    let mut table = String::from(random.choice(["", "", "\u{feff}"]).unwrap());
    for index in 0..2 * random.usize(2..14) {
        let text: String = (0..random.usize(..4)).map(|_| *random.choice(parts).unwrap()).collect();
        let escaped = |special: &str| -> String {
            let mark = |char| special.contains(char).then_some(escape.unwrap_or('"'));
            text.chars().flat_map(|char| mark(char).into_iter().chain([char])).collect()
        };
        table += &match (dialect.quote, escape) {
            _ if random.u32(..one_raw_in) == 0 => text.clone(),
            _ if index < 4 || random.bool() => format!("n{index}"),
            (None, _) => escaped("\\,\r\n"),
            (_, None) => format!("\"{}\"", escaped("\"")),
            _ => format!("\"{}\"", escaped("\"\\")),
        };
        table +=
            if index % 2 == 0 { "," } else { random.choice(["\n", "\n", "\r\n", "\r", "\n\n"]).unwrap() };
    }
    table.truncate(table.len() - random.usize(..2));
    table
}

/// Holds every split size to the unsplit result: its rows, bad records and offsets, or its failure. True if it has rows.
fn assert_splits_agree(home: &Home, format: &str, content: &str, limits: ReadLimits) -> bool {
    let (plan, file) = (input(format, ""), home.write("a", content));
    let whole = home.read(&plan, &file, 1 << 40, limits);
    for split_size in 1..=file.size {
        let split = home.read(&plan, &file, split_size, limits);
        assert_eq!(split, whole, "{content:?} as {format}, in splits of {split_size}, with {limits:?}");
    }
    whole.is_ok_and(|rows| !rows.is_empty())
}

#[test]
fn every_split_size_gives_the_unsplit_result() {
    let dialects = ["null=", "null=a", r"escape=\\", r"quote=,escape=\\"];
    let tops = ["header=true", "header=false", "skip=1", "skip=2,header=false,keep_blank=true"];
    let (home, mut readable) = (Home::new(), 0);
    for seed in 0..SPLIT_SEEDS {
        let random = &mut Rng::with_seed(seed);
        let format = format!("csv:{},{}", random.choice(dialects).unwrap(), random.choice(tops).unwrap());
        let Ok(InputFormat::Csv(options)) = format.parse() else { panic!("{format} is not CSV") };
        // A small limit makes a piece look behind by steps, as it would in a large file.
        let record_bytes = random.choice([12, 20, 32, 1000]).unwrap();
        let limits = ReadLimits { record_bytes, buffer_bytes: random.usize(1..100), ..LIMITS };
        let content = awkward_table(random, &options.dialect);
        readable += u64::from(assert_splits_agree(&home, &format, &content, limits));
    }
    assert!(readable > SPLIT_SEEDS / 2, "only {readable} tables could be read");
}

#[test]
fn text_that_reads_as_well_within_quotes_is_split_exactly() {
    let (home, limits) = (Home::new(), ReadLimits { record_bytes: 7, ..LIMITS });
    for content in ["\"\n".repeat(140), format!("a\n{}", "\"\"\n".repeat(60)), "\",\",\"\n\"\n".repeat(20)] {
        assert!(assert_splits_agree(&home, "csv:header=false", &content, limits), "{content:?}");
    }
}

#[test]
fn a_large_field_that_holds_rows_stays_one_field_at_any_cut() {
    let (home, plan) = (Home::new(), input("csv", "a:int"));
    let rows = "1,text\n".repeat(10_000);
    let file = home.write("a", format!("a,b\n{rows}2,\"{}\"\n{}", rows.repeat(5), rows.repeat(9)));
    let limits = ReadLimits { record_bytes: 400_000, ..LIMITS };
    let whole = home.read(&plan, &file, 1 << 40, limits).unwrap();
    assert_eq!(whole.len(), 100_001);
    assert!(home.read(&plan, &file, 90_001, limits).unwrap() == whole);
    let input = splits::Input { name: "main", plan: &plan, files: std::slice::from_ref(&file) };
    let spec = JobSpec { split_size: Some(Size(90_001)), ..JobSpec::default() };
    assert_eq!(splits::plan(&[input], &StagePlan::default(), &spec, 99).unwrap().len(), 12);
}

#[test]
fn blank_rows_are_counted_or_kept() {
    let (home, content) = (Home::new(), "\na,b\n\n1,2\n,\n \n");
    for split_size in [1, 1000] {
        let report =
            report(&home, &input("csv:multiline=false", "a:int"), &[home.write("a", content)], split_size);
        assert_eq!(report.blank_rows(), 3);
        assert!(report.warnings()[0].starts_with("passed over 3 blank rows"));
    }
    let null = r#"{"a":null}"#;
    assert_eq!(read("csv:keep_blank=true", "a:int", content).unwrap(), [null, r#"{"a":1}"#, null, null]);
    assert_eq!(read("csv:keep_blank=true,header=false", "a:int", "\n1\n").unwrap(), [null, r#"{"a":1}"#]);
}

#[test]
fn the_row_labels_of_pandas_are_a_column() {
    assert_eq!(read("csv", "", ",a\n0,x\n").unwrap(), [r#"{"column1":"0","a":"x"}"#]);
}

#[test]
fn a_spreadsheet_gets_formulas_as_text_and_numbers_as_numbers() {
    let home = Home::new();
    let rows = ["=1+1", " @x", "'-y", "a;=b", "it's"].map(|text| (key(&[text]), value("-5")));
    let file = home.job("csv:spreadsheet=true", "=t:text,n:int").run(&rows).unwrap();
    let expected = "\u{feff}'=t,n\n'=1+1,-5\n' @x,-5\n''-y,-5\n\"a;=b\",-5\nit's,-5\n";
    assert_eq!(home.text(&file.location.path), expected);
}

#[test]
fn text_that_a_dialect_cannot_hold_is_refused() {
    let home = Home::new();
    let write = |format, text| home.job(format, "a:text").run(&[(key(&[text]), value("null"))]);
    assert_says(write("csv:quote=", "a,b"), "give the format a quote or an escape");
    assert_says(write("csv:quote=,null=NA", "NA"), "it would be read as null");
}

#[test]
fn whatever_we_write_reads_back_exactly() {
    const PARTS: [&str; 14] =
        [",", ";", "\"", "'", "\\", "\n", "\r", " ", "\t", "NA", "\\N", "=", "é", "\u{feff}"];
    let dialects = [
        "delimiter=,",
        r"delimiter=\t,null=NA",
        r"escape=\\",
        "quote=',delimiter=;",
        r"quote=,escape=\\,null=\\N",
        "spreadsheet=true",
    ];
    let home = Home::new();
    for seed in 0..90 {
        let random = &mut Rng::with_seed(seed);
        let (dialect, header) = (dialects[seed as usize % 6], seed % 6 == 4 || random.bool());
        let declared = random.choice(["a:text", "a:int", "a:text,b:text", "a:text,b:int,c:text"]).unwrap();
        let mut draw = |column: &Column| match column.kind {
            _ if random.bool() => serde_json::Value::Null,
            ColumnType::Int => random.i64(..).into(),
            _ => (0..random.usize(..4)).map(|_| random.choice(PARTS).unwrap()).collect::<String>().into(),
        };
        let mut row = || columns(declared).iter().map(|column| (column.name.clone(), draw(column))).collect();
        let rows: Vec<_> = (0..40).map(|_| serde_json::Value::Object(row()).to_string()).collect();

        let format = format!("csv:{dialect},header={header}");
        let pairs: Vec<_> = rows.iter().map(|row| (Vec::new(), value(row))).collect();
        let file = home.job(&format, declared).run(&pairs).unwrap();
        let plan = input(&format!("{format},keep_blank=true"), declared);
        assert_eq!(texts(home.read(&plan, &file, 50, LIMITS)).unwrap(), rows, "seed {seed}: {format}");
    }
}

#[test]
fn a_row_of_nulls_is_not_blank_if_a_column_can_mark_it() {
    let (home, declared) = (Home::new(), "a:text,b:int");
    let file = home.job("csv", declared).run(&[(key(&[]), value("[null,null]"))]).unwrap();
    let undeclared = InputPlan { written_columns: columns(declared), ..input("csv", "") };
    for plan in [input("csv", declared), undeclared] {
        assert_eq!(texts(home.read(&plan, &file, 1000, LIMITS)).unwrap(), [r#"{"a":null,"b":null}"#]);
    }
}
