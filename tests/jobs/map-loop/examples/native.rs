//! `native FILE ROUNDS` runs the job outside the sandbox, and prints how many words it mapped.

#[path = "../src/lib.rs"]
mod map_loop;

use shufflebox::testing::Run;

fn main() -> shufflebox::Result<()> {
    let [_, file, rounds] =
        <[String; 3]>::try_from(Vec::from_iter(std::env::args())).or(Err("usage: native FILE ROUNDS"))?;
    let output =
        Run::new(map_loop::job).param("rounds", rounds).file(&file, std::fs::read(&file)?).finish()?;
    println!("{}", output.pairs::<shufflebox::TextBuf, u64>()?.iter().map(|(_, count)| count).sum::<u64>());
    Ok(())
}
