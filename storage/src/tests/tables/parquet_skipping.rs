//! Reading only some of a Parquet file's row groups and pages, for a filter or a sample.

use arrow_array::types::Int32Type;
use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use shufflebox_protocol::filter::{Operator, Skipped};

use super::filters::filtered;
use super::*;
use crate::encoding::scalar;

/// Every column's values follow from a *level*, and rise with it. So the right answer needs only integers.
const LEVELS: std::ops::Range<i32> = -12..12;
/// The level that is NaN in the column of floats.
const NAN_LEVEL: i32 = 5;
/// Each column, with types that it may be read as and that keep its order.
const COLUMNS: [(&str, &[&str]); 8] = [
    ("int", &["int", "float", "decimal(9,1)", "any"]),
    ("unsigned", &["int", "any"]),
    ("float", &["float", "any"]),
    ("text", &["text", "bytes", "any"]),
    ("decimal", &["decimal(30,3)", "float", "any"]),
    ("date", &["date", "timestamp", "any"]),
    ("timestamp", &["timestamp", "any"]),
    ("bool", &["bool", "any"]),
];

fn unsigned(level: i32) -> u64 {
    (1u64 << 63).wrapping_add_signed(level.into())
}

/// Long enough for bounds to be cut, and on both sides of the byte that is negative if signed.
fn text(level: i32) -> String {
    format!("{}é{}", ['a', 'z', 'é', '語'][(level - LEVELS.start) as usize / 6], level + 50)
}

/// The constant for a column's value at a level.
fn constant(column: &str, level: i32) -> String {
    match column {
        "int" | "float" => level.to_string(),
        "unsigned" => unsigned(level).to_string(),
        "text" => text(level),
        "decimal" => (f64::from(level) * 1.25).to_string(),
        "date" => scalar::timestamp(i64::from(level) * 86_400, 0).unwrap()[..10].into(),
        "timestamp" => scalar::timestamp(level.into(), 1000).unwrap(),
        _ => (level > 0).to_string(),
    }
}

fn passes(column: &str, level: Option<i32>, operator: Operator, constant: i32) -> bool {
    let value = |level: i32| if column == "bool" { f64::from(level > 0) } else { f64::from(level) };
    let Some(level) = level else { return false };
    let (a, b) =
        (if column == "float" && level == NAN_LEVEL { f64::NAN } else { value(level) }, value(constant));
    match operator {
        Operator::Equal => a == b,
        Operator::NotEqual => a != b,
        Operator::Less => a < b,
        Operator::LessOrEqual => a <= b,
        Operator::Greater => a > b,
        Operator::GreaterOrEqual => a >= b,
    }
}

/// Levels that drift, with runs of nulls, so that bounds are narrow but overlap.
fn levels(random: &mut fastrand::Rng, rows: usize) -> Vec<Option<i32>> {
    let (mut level, mut is_null) = (random.i32(LEVELS), false);
    let mut next = || {
        is_null ^= random.u8(..if is_null { 8 } else { 50 }) == 0;
        level = match random.u8(..60) {
            0 => random.i32(LEVELS),
            1..6 => (level + random.i32(-1..=1)).clamp(LEVELS.start, LEVELS.end - 1),
            _ => level,
        };
        (!is_null).then_some(level)
    };
    (0..rows).map(|_| next()).collect()
}

fn array(column: &str, levels: &[Option<i32>]) -> ArrayRef {
    fn each<T>(levels: &[Option<i32>], value: impl Fn(i32) -> T) -> Vec<Option<T>> {
        levels.iter().map(|level| level.map(&value)).collect()
    }
    let float = |level: i32| if level == NAN_LEVEL { f64::NAN } else { -f64::from(-level) };
    match column {
        "int" => Arc::new(Int32Array::from(levels.to_vec())),
        "unsigned" => Arc::new(UInt64Array::from(each(levels, unsigned))),
        "float" => Arc::new(Float64Array::from(each(levels, float))),
        "text" => Arc::new(StringArray::from(each(levels, text))),
        "decimal" => {
            let cents = Decimal128Array::from(each(levels, |level| i128::from(level) * 125));
            Arc::new(cents.with_precision_and_scale(20, 2).unwrap())
        }
        "date" => Arc::new(Date32Array::from(levels.to_vec())),
        "timestamp" => {
            Arc::new(TimestampMicrosecondArray::from(each(levels, |it| i64::from(it) * 1_000_000 + 1)))
        }
        _ => Arc::new(BooleanArray::from(each(levels, |level| level > 0))),
    }
}

fn parquet(columns: Vec<(&str, ArrayRef)>, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn small_pages(group_rows: usize, page_rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows.div_ceil(3))
}

#[test]
fn a_filtered_read_equals_the_whole_file_filtered_by_hand() {
    let (home, mut skipped) = (Home::new(), BTreeMap::<&str, Skipped>::new());
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rows = random.usize(100..400);
        let levels = COLUMNS.map(|_| levels(&mut random, rows));
        let lists = (0..rows as i32).map(|id| (id % 7 > 0).then(|| vec![Some(id); id as usize % 4]));
        let mut columns =
            Vec::from_iter(COLUMNS.iter().zip(&levels).map(|((name, _), it)| (*name, array(name, it))));
        columns.push(("id", Arc::new(Int32Array::from_iter_values(0..rows as i32))));
        columns.push(("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))));
        let properties = small_pages(random.usize(20..200), random.usize(3..30))
            .set_data_page_size_limit(random.usize(30..300))
            .set_writer_version(
                random.choice([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]).unwrap(),
            )
            .set_dictionary_enabled(random.bool())
            .set_statistics_truncate_length(Some(random.usize(1..9)))
            .set_column_index_truncate_length(Some(random.usize(1..9)))
            .set_statistics_enabled(if seed % 5 == 0 {
                EnabledStatistics::Chunk
            } else {
                EnabledStatistics::Page
            });
        let file = home.write("a", parquet(columns, properties));

        for _ in 0..12 {
            let (mut declared, mut filter) = (String::from("id:int,list:list<int>"), Vec::new());
            let mut is_kept = vec![true; rows];
            let count = random.usize(1..3);
            let chosen = random.choose_multiple(0..COLUMNS.len(), count);
            for &index in &chosen {
                let (column, kinds) = COLUMNS[index];
                let ((sign, operator), level) = (random.choice(Operator::ALL).unwrap(), random.i32(LEVELS));
                filter.push(format!("{column}{sign}{}", constant(column, level)));
                if random.bool() {
                    declared += &format!(",{column}:{}", random.choice(kinds).unwrap());
                }
                (0..rows).for_each(|row| is_kept[row] &= passes(column, levels[index][row], operator, level));
            }
            let whole = input("parquet", &declared);
            let mut expected = home.read(&whole, &file, 1 << 30, LIMITS).unwrap();
            expected.retain(|record| is_kept[record.offset as usize]);
            let (plan, split_size) = (filtered(&whole, &filter.join(";")), random.u64(5000..50_000));
            let found = home.read(&plan, &file, split_size, LIMITS).unwrap();
            assert!(found == expected, "seed {seed}: {filter:?} as {declared}");
            if let [index] = chosen[..] {
                let report = report(&home, &plan, std::slice::from_ref(&file), split_size);
                skipped.entry(COLUMNS[index].0).or_default().add(report.inputs["main"].skipped);
            }
        }
    }
    for (column, _) in COLUMNS {
        let Skipped { row_groups, pages, rows, .. } = skipped[column];
        assert!(row_groups > 0 && pages > 0 && rows > 0, "{column}: {:?}", skipped[column]);
    }
}

#[test]
fn bounds_are_not_used_if_the_jobs_type_orders_values_differently() {
    let home = Home::new();
    let (numbers, texts) = (Int32Array::from(vec![9, 10, 100]), StringArray::from(vec!["10", "100", "9"]));
    let content = parquet(vec![("n", Arc::new(numbers)), ("t", Arc::new(texts))], small_pages(3, 3));
    let read = |declared, filter| home.values(&filtered(&input("parquet", declared), filter), "a", &content);
    assert_eq!(read("n:text", "n=10").unwrap(), [r#"{"n":"10"}"#]);
    assert_eq!(read("t:int", "t>99").unwrap(), [r#"{"t":100}"#]);
    assert_says(read("t:int", "n>ten"), "in the filter n>ten, the column is of type int");
}

#[test]
fn a_sample_is_spread_evenly_over_a_sorted_file_and_reads_little_of_it() {
    const ROWS: i32 = 100_000;
    let home = Home::new();
    let columns: Vec<(_, ArrayRef)> = vec![
        ("id", Arc::new(Int32Array::from_iter_values(0..ROWS))),
        ("pad", Arc::new(StringArray::from_iter_values((0..ROWS).map(|id| format!("{id:0200}"))))),
    ];
    // One large row group with an index of its pages, a few with none, and many small ones.
    for (group_rows, is_indexed) in [(ROWS as usize, true), (40_000, false), (200, false)] {
        let properties = small_pages(group_rows, 100)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(!is_indexed);
        let files = [home.write("a", parquet(columns.clone(), properties))];
        for (filter, kept) in [("", 0..100_000), ("id>=50000;id<54000", 50_000..54_000)] {
            let plan = input("parquet", "id:int");
            let plan = if filter.is_empty() { plan } else { filtered(&plan, filter) };
            let sample = splits::sample(&[splits::Input { name: "main", plan: &plan, files: &files }], 8, 7);
            let drawn = home.read_splits(&plan, sample, LIMITS).unwrap();
            assert!(drawn.iter().all(|row| row.value == format!(r#"{{"id":{}}}"#, row.offset).as_bytes()));
            let eighth = (kept.end - kept.start) / 8;
            assert!((eighth / 2..eighth).contains(&(drawn.len() as u64)), "{} rows", drawn.len());
            for cut in 1..8 {
                let (found, wanted) = (drawn[drawn.len() * cut / 8].offset, kept.start + eighth * cut as u64);
                assert!(found.abs_diff(wanted) < eighth / 5, "{group_rows} {filter}: {found} for {wanted}");
            }
        }
    }
}
