//! Jobs for incremental runs, over lines of day, key and number.

use shufflebox::{Dataset, Emitter, IntoPlan, Line, SideFile, Stage};

/// Sums the numbers of each key, times a factor and the length of a side file.
pub fn sums(factor: i64) -> impl IntoPlan {
    Stage::map_task(move |input, out| {
        let weight = factor * SideFile::open("side").map_or(1, |side| side.size() as i64);
        input.for_each(out, |line: &Line, out| {
            let [_, key, number] = line.fields().exactly()?;
            let number: i64 = number.parse()?;
            out.count("lines", 1);
            if number == 0 {
                out.to("zeros").emit((), line);
            }
            out.emit(key, number * weight);
            Ok(())
        });
    })
    .combine(|sum, more| *sum += more)
    .shuffle()
}

/// Writes each number to the folder of its day, beside a random one. For some keys, that is the time or the task's index.
pub fn folders() -> impl IntoPlan {
    Stage::map(|line: &Line, out: &mut Emitter<i64, u64>| {
        let [day, key, number] = line.fields().exactly()?;
        let extra = match key.as_bytes() {
            b"clock" => out.task().start_time().timestamp().unsigned_abs(),
            b"index" => out.task().index.into(),
            _ => out.task().seed,
        };
        out.folder("day", day).emit(number.parse::<i64>()?, extra);
        Ok(())
    })
    .map_only()
}

/// Counts the lines of each day in the reducers, and then adds up the counts in a second stage.
pub fn by_day() -> impl IntoPlan {
    Stage::map(|line: &Line, out| line.fields().exactly().map(|[day, _, _]| out.emit(day, ())))
        .reduce(|day, lines, out| {
            let count = lines.count();
            out.to("days").folder("day", day).emit((), count);
            out.emit((), count);
        })
        .then()
        .combine(|sum, more| *sum += more)
        .shuffle()
}

/// Joins a random half of the lines with the sums of their keys, and sorts the result.
pub fn shares() -> impl IntoPlan {
    let numbers = Dataset::lines("main").try_map(|line| {
        let fields: Vec<_> = line.split('\t').collect();
        Ok((fields.get(1).ok_or("no key")?.to_string(), fields.get(2).ok_or("no number")?.parse::<i64>()?))
    });
    let key = |(key, _): &(String, i64)| Some(key.clone());
    let joined = numbers.sample(0.5).join(&numbers.sum_by_key(), key, key).counted("joined");
    joined.map(|((key, number), (_, sum))| (number, key, sum)).sort(Clone::clone).write("text")
}
