use std::collections::BTreeSet;

use shufflebox::{Descending, IntoPlan, Line, Output, Stage, log};

/// Sets up and cleans up in mappers and reducers, and counts and logs as it goes.
pub fn tasks() -> impl IntoPlan {
    Stage::map_task(|input, out| {
        log!("mapper {} starts", out.task().index);
        let mut lines = 0u64;
        input.for_each(out, |_: &Line, out| {
            lines += 1;
            out.count("lines", 1);
        });
        out.emit(out.task().index, lines);
    })
    .reduce_task(|groups, out| {
        out.emit("start", out.task().start_time().timestamp().unsigned_abs());
        let mut total = 0;
        groups.for_each(out, |_, lines, _| total += lines.sum::<u64>());
        out.emit("lines", total);
        out.count("reducers", 1);
    })
}

/// Lines of day, level and message go to folders by day, and the errors also to a named output.
pub fn outputs() -> impl IntoPlan {
    Stage::map(|line: &Line, out| {
        let [day, level, message] = line.fields().exactly()?;
        if level == "error" {
            out.to("errors").folder("day", day).folder("level", level).emit((), message);
        }
        out.emit(day, message);
        Ok(())
    })
    .reduce(|day, messages, out| {
        let count = messages.map(|message| out.folder("day", day).emit((), message)).count();
        out.emit(day, count);
    })
    .output("errors", Output::format("jsonl").columns::<(), String>(&["message"]))
}

/// Writes each line's message to the folder of its day, or for the day `none` to no folder.
pub fn days(column: &str) -> impl IntoPlan + use<> {
    Stage::map(|line: &Line, out| {
        let [day, message] = line.fields().exactly()?;
        if day == "none" {
            out.emit((), message);
        } else {
            out.folder("day", day).emit((), message);
        }
        Ok(())
    })
    .map_only()
    .columns([column])
}

/// Sorts numbers from the largest down, in a second stage.
pub fn ranges() -> impl IntoPlan {
    let numbers =
        Stage::map(|line: &Line, out| line.parse::<i64>().map(|number| out.emit(Descending(number), ())));
    numbers.map_only().then().total_order().shuffle()
}

/// Gives one key as many values as each line says, and checks that they arrive in order.
pub fn one_key() -> impl IntoPlan {
    Stage::map(|line: &Line, out| {
        line.parse().map(|count: u64| (0..count).for_each(|value| out.emit("key", value)))
    })
    .reduce(|key, values, out| {
        let (count, sum, _) = values.fold((0u64, 0u64, 0), |(count, sum, next), value| {
            assert!(value == next || value == 0, "{value} came where {next} was due");
            (count + 1, sum + value, value + 1)
        });
        out.emit(key, (count, sum));
    })
}

/// Lists the values that reach the reducer: the length of the longest line. Its mapper fails on an empty input.
pub fn longest() -> impl IntoPlan {
    Stage::map_task(|input, out| {
        let mut longest = None;
        input.for_each(out, |line: &Line, _| longest = longest.max(Some(line.len())));
        out.emit("longest", longest.expect("a mapper has a record"));
    })
    .combine(|longest, other| *longest = other.max(*longest))
    .reduce(|key, lengths, out| out.emit(key, lengths.collect::<Vec<_>>()))
}

/// Counts each number, as a float.
pub fn floats() -> impl IntoPlan {
    Stage::map(|line: &Line, out| line.parse::<f64>().map(|number| out.emit(number, ())))
        .reduce(|number, seen, out| out.emit(number, seen.count()))
}

/// Combines values that own memory: about a kilobyte for each of as many keys as each line says, each met twice.
pub fn sets() -> impl IntoPlan {
    Stage::map(|line: &Line, out| {
        for number in 0..line.parse::<u64>()? * 2 {
            out.emit(number / 2, &BTreeSet::from([format!("{:0>500}", number % 2)]));
        }
        Ok(())
    })
    .combine(|all, more| all.extend(more))
    .reduce_task(|groups, out| {
        let mut members = 0;
        groups.for_each(out, |_, sets, _| members += sets.flatten().collect::<BTreeSet<_>>().len());
        out.emit((), members);
    })
}
