//! Files as people really save them give the clean file's result, or a message that names the cause.

use shufflebox_tests::*;

const WORDS: &str = "café au lait\nau revoir\n";
const FLOWS: &str = "1\t13726230503\tmac\t120.196.100.82\t24\t27\t2481\t24681\t200\n2\t13726230503\tmac\thôte\t4\t0\t264\t0\t200\n";
const SALES: &str = "region,day,units,price\nZürich,2026-01-02,2,1.50\n\"Rome, IT\",2026-01-03,1,10.00\n";

struct Reader(&'static str, &'static [&'static str]);

impl Reader {
    fn run(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> (Scratch, Cmd) {
        let scratch = Scratch::new();
        scratch.write("input/My data (1)/saved by Zoë.txt", content);
        let command = scratch.run(job(self.0), "out").args(self.1).args(flags);
        (scratch, command)
    }

    #[track_caller]
    fn result(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> String {
        let (scratch, command) = self.run(content, flags);
        command.ok();
        scratch.output("out").text()
    }

    #[track_caller]
    fn refuses(&self, content: impl AsRef<[u8]>, cause: &str) {
        let (scratch, command) = self.run(content, &[]);
        command.fails(cause).saying("saved by Zoë.txt");
        assert_eq!(files_under(scratch.join("out")), [""; 0]);
    }

    #[track_caller]
    fn reads_however_saved(&self, clean: &str, expected: &str) {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        for content in [
            clean,
            &windows,
            clean.replace('\n', "\r").trim_end(),
            &format!("\n{}", clean.replace('\n', "\n\n")),
        ] {
            assert_eq!(self.result(content, &[]), expected, "{content:?}");
        }
        let latin1: Vec<u8> = clean.chars().map(|c| c as u8).collect();
        assert_eq!(self.result(latin1, &["--encoding", "latin1"]), expected);
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(self.result(&utf16, &["--encoding", "utf-16"]), expected);
        self.refuses(&utf16, "--encoding utf-16le");
    }
}

#[test]
fn of_text() {
    Reader("wordcount", &[]).reads_however_saved(WORDS, "au\t2\ncafé\t1\nlait\t1\nrevoir\t1\n");
}

#[test]
fn of_a_traffic_log() {
    Reader("flow-sum", &[]).reads_however_saved(FLOWS, "13726230503\t2745\t24681\t27426\n");
}

const TOTALS: &str =
    "region,units,revenue,last_sale\n\"Rome, IT\",1,10.00,2026-01-03\nZürich,2,3.00,2026-01-02\n";

#[test]
fn of_csv() {
    let sales = Reader("sales", &[]);
    sales.reads_however_saved(SALES, TOTALS);
    assert_eq!(sales.result(SALES.replace("region,day", "Region, DAY") + ",,,\n", &[]), TOTALS);
    sales.refuses(SALES.replace(',', ";"), "csv:delimiter=;");
    sales.refuses(format!("Sales in January,,,\n{SALES}"), "csv:skip=1");
    sales.refuses(SALES.replace("2026-01-02", "01/02/2026"), "\"01/02/2026\" is not of type date");
    sales.refuses(SALES.chars().map(|c| c as u8).collect::<Vec<_>>(), "give --encoding");
}

#[test]
fn of_json_lines() {
    let sales = Reader("sales", &["--input-format", "jsonl"]);
    let clean = r#"{"region":"Zürich","day":"2026-01-02","units":2,"price":1.5}
{"Region":"Rome, IT","day":"2026-01-03","units":"1","price":10,"note":null}
"#;
    sales.reads_however_saved(clean, TOTALS);
    sales.refuses(format!("[\n{}]\n", clean.replacen('\n', ",\n", 1)), "not one whole JSON object");
}
