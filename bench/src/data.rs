//! Seeded inputs. Each is made once, and kept for later runs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;
use xtask::peers::{tpch_tables, write_tpch};
use xtask::shell::Run;

use crate::peers::duckdb_tables;

/// Part of each folder's name. Raise it when a generator changes.
const VERSION: u32 = 1;
const WORDS: usize = 500_000;
const PHONES: u64 = 2_000_000;
const ORDER_BYTES_PER_PRODUCT: u64 = 1000;
const SMALL_FILE_BYTES: u64 = 4000;
const LINE_ITEMS_AT_SCALE_1: f64 = 6e6;

/// A seeded input, with its size, which is in bytes unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    /// This many bytes of words with Zipf's frequencies.
    Text(u64),
    /// Random lines of 100 bytes.
    Lines(u64),
    /// A traffic log.
    Flows(u64),
    /// A file of orders and a file of products, with a million products for each gigabyte of orders.
    Orders(u64),
    /// This many small files of text.
    Files(u64),
    /// About this many rows of TPC-H's `lineitem`, in one Parquet file.
    LineItem(u64),
    /// The tables that the TPC-H queries read, with about this many line items.
    Tpch(u64),
    /// Documents in JSON Lines, a fifth of them copies or near copies. Each names the `original` that it stems from.
    Documents(u64),
    /// About this many line items as sales, in one CSV file.
    SalesCsv(u64),
    /// The same in JSON Lines.
    SalesJsonl(u64),
    /// The same over 100 days, in Parquet, with a `day=` folder for each.
    SalesByDay(u64),
    /// The same in one Parquet file, sorted by day.
    SortedSales(u64),
    /// The number of `day=` folders, and the bytes of sales in CSV that each holds.
    Days(u32, u64),
}

impl Data {
    /// Generates the data in a subfolder of `parent`, unless it is there already, and returns that subfolder.
    pub fn make(self, parent: &Path) -> Result<PathBuf> {
        let name =
            format!("{self:?}v{VERSION}").to_lowercase().replace(['(', ')', ','], "-").replace(' ', "");
        let folder = parent.join(name);
        if !folder.exists() {
            eprintln!("Making {}", folder.display());
            fs::create_dir_all(parent)?;
            let unfinished = tempfile::tempdir_in(parent)?;
            self.write(unfinished.path(), &mut Rng::with_seed(1))?;
            fs::rename(unfinished.keep(), &folder)?;
        }
        Ok(folder)
    }

    fn write(self, folder: &Path, random: &mut Rng) -> Result<()> {
        match self {
            Self::Text(bytes) => {
                let words = vocabulary(random);
                fill(&folder.join("text.txt"), bytes, |line| text_line(line, &words, random))
            }
            Self::Files(count) => {
                let words = vocabulary(random);
                (0..count).try_for_each(|index| {
                    let path = folder.join(format!("{index:06}.txt"));
                    fill(&path, SMALL_FILE_BYTES, |line| text_line(line, &words, random))
                })
            }
            Self::Lines(bytes) => fill(&folder.join("lines.txt"), bytes, |line| random_line(line, random)),
            Self::Flows(bytes) => fill(&folder.join("flows.tsv"), bytes, |line| flow(line, random)),
            Self::Orders(bytes) => orders_and_products(folder, bytes, random),
            Self::LineItem(rows) => write_tpch(&["lineitem"], rows as f64 / LINE_ITEMS_AT_SCALE_1, folder),
            Self::Tpch(rows) => write_tpch(tpch_tables(5), rows as f64 / LINE_ITEMS_AT_SCALE_1, folder),
            Self::Documents(bytes) => documents(folder, bytes, random),
            Self::SalesCsv(rows) => sales("csv", folder, rows),
            Self::SalesJsonl(rows) => sales("jsonl", folder, rows),
            Self::SalesByDay(rows) => sales("by-day", folder, rows),
            Self::SortedSales(rows) => sales("sorted", folder, rows),
            Self::Days(count, bytes) => {
                (0..count).try_for_each(|day| sales_of_day(&folder.join(day_folder(day)), bytes, random))
            }
        }
    }
}

fn sales(layout: &str, folder: &Path, rows: u64) -> Result<()> {
    let source = tempfile::tempdir()?;
    write_tpch(&["lineitem"], rows as f64 / LINE_ITEMS_AT_SCALE_1, source.path())?;
    let lineitem = source.path().join("lineitem/lineitem.parquet");
    duckdb_tables("sales")?.arg(layout).arg(lineitem).arg(folder).run_to_stderr()
}

/// The name of a day's folder. Day 0 is 2020-01-01, and every month has 28 days.
pub fn day_folder(day: u32) -> String {
    format!("day={}-{:02}-{:02}", 2020 + day / 28 / 12, 1 + day / 28 % 12, 1 + day % 28)
}

fn sales_of_day(folder: &Path, bytes: u64, random: &mut Rng) -> Result<()> {
    fs::create_dir(folder)?;
    let mut header = Some("order,product,region,units,price");
    fill(&folder.join("sales.csv"), bytes, |line| {
        if let Some(header) = header.take() {
            return Ok(line.write_all(header.as_bytes())?);
        }
        write!(line, "{},P{:07},region {},", random.u32(..), random.u32(..1_000_000), random.u8(..25))?;
        Ok(write!(line, "{},{}.{:02}", random.u8(1..=20), random.u32(1..1000), random.u8(..100))?)
    })
}

/// Writes lines until the file has at least this many bytes.
fn fill(path: &Path, bytes: u64, mut make_line: impl FnMut(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    let (mut line, mut written) = (Vec::new(), 0);
    while written < bytes {
        line.clear();
        make_line(&mut line)?;
        line.push(b'\n');
        file.write_all(&line)?;
        written += line.len() as u64;
    }
    Ok(file.flush()?)
}

/// A word of up to 15 letters and its length. Boxed strings would count towards the peak memory of
/// every program that this one starts, since Linux passes that figure on through `exec`.
type Word = ([u8; 15], u8);

fn vocabulary(random: &mut Rng) -> Vec<Word> {
    let mut seen = HashSet::with_capacity(WORDS);
    let words = std::iter::repeat_with(|| {
        let (mut letters, length) = ([0; 15], random.u8(3..=10));
        letters[..length.into()].fill_with(|| random.u8(b'a'..=b'z'));
        (letters, length)
    });
    words.filter(|word| seen.insert(*word)).take(WORDS).collect()
}

fn text_line(line: &mut Vec<u8>, words: &[Word], random: &mut Rng) -> Result<()> {
    let log_ranks = (words.len() as f64 + 1.0).ln();
    for _ in 0..random.usize(6..=18) {
        // When the logarithm of a rank is uniform, its frequency falls as one over the rank.
        let rank = ((random.f64() * log_ranks).exp() as usize).min(words.len());
        let (letters, length) = &words[rank - 1];
        line.extend_from_slice(&letters[..usize::from(*length)]);
        line.push(b' ');
    }
    line.pop();
    Ok(())
}

/// Writes eight files. A tenth of the documents copy a recent one, and another tenth also change one line in 40.
fn documents(folder: &Path, bytes: u64, random: &mut Rng) -> Result<()> {
    const RECENT: usize = 1000;
    let (words, mut id) = (vocabulary(random), 0);
    let mut originals: Vec<(u64, Vec<Vec<u8>>)> = Vec::new();
    let new_line = |random: &mut Rng| {
        let mut line = Vec::new();
        text_line(&mut line, &words, random).map(|()| line)
    };
    (0..8).try_for_each(|file| {
        fill(&folder.join(format!("{file}.jsonl")), bytes / 8, |document| {
            id += 1;
            let (original, lines) = match (random.u8(..10), random.choice(&originals).cloned()) {
                (0, Some(copy)) => copy,
                (1, Some((original, mut lines))) => {
                    for _ in 0..lines.len().div_ceil(40) {
                        *random.choice(&mut lines).expect("a document has lines") = new_line(random)?;
                    }
                    (original, lines)
                }
                _ => {
                    let lines: Vec<_> =
                        (0..random.u32(20..80)).map(|_| new_line(random)).collect::<Result<_>>()?;
                    originals.drain(..usize::from(originals.len() == RECENT));
                    originals.push((id, lines.clone()));
                    (id, lines)
                }
            };
            let text = String::from_utf8(lines.join(&b".\\n"[..]))?;
            Ok(write!(document, r#"{{"id":{id},"text":"{text}.","original":{original}}}"#)?)
        })
    })
}

fn random_line(line: &mut Vec<u8>, random: &mut Rng) -> Result<()> {
    const SYMBOLS: &[u8; 64] = b"+/0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    line.resize(99, 0);
    random.fill(line);
    line.iter_mut().for_each(|byte| *byte = SYMBOLS[usize::from(*byte % 64)]);
    Ok(())
}

fn flow(line: &mut Vec<u8>, random: &mut Rng) -> Result<()> {
    let (time, phone) = (random.u64(1_700_000_000_000..1_800_000_000_000), random.u64(..PHONES));
    write!(line, "{time}\t{}\t", 13_000_000_000 + phone * 3499)?;
    write!(line, "00-00-5E-00-53-{:02X}:AP\t192.0.2.{}\t", random.u8(..), random.u8(..))?;
    let site = ["example.org\tnews", "video.example.com\tvideo", "example.net\tsearch"][random.usize(..3)];
    let (sent, received) = (random.u8(1..), random.u8(1..));
    Ok(write!(
        line,
        "{site}\t{sent}\t{received}\t{}\t{}\t200",
        random.u32(..50_000),
        random.u32(..2_000_000)
    )?)
}

fn orders_and_products(folder: &Path, bytes: u64, random: &mut Rng) -> Result<()> {
    let products = bytes.div_ceil(ORDER_BYTES_PER_PRODUCT);
    let mut file = BufWriter::new(File::create(folder.join("products.tsv"))?);
    for id in 0..products {
        let name = ["desk lamp", "chair", "kettle", "book case"][random.usize(..4)];
        writeln!(file, "P{id:07}\t{name} {id}\tC{:02}\t{}", random.u8(..100), random.u32(1..1000))?;
    }
    file.flush()?;
    let mut id = 100_000_000;
    fill(&folder.join("orders.tsv"), bytes, |line| {
        id += 1;
        let (month, day, product) = (random.u8(1..=12), random.u8(1..=28), random.u64(..products));
        Ok(write!(line, "{id}\t2026{month:02}{day:02}\tP{product:07}\t{}", random.u8(1..=20))?)
    })
}
