use shufflebox::{Line, Stage};

shufflebox::job!(|_params| {
    Stage::map(|line: &Line, out| line.words().for_each(|word| out.emit(word, 1u64)))
        .combine(|total, count| *total += count)
        .shuffle()
        .columns(["word", "count"])
});

#[test]
fn counts_words() -> shufflebox::Result<()> {
    let output = shufflebox::testing::Run::new(job).file("a.txt", "to be or not to be").finish()?;
    assert_eq!(output.lines(), ["be\t2", "not\t1", "or\t1", "to\t2"]);
    Ok(())
}
