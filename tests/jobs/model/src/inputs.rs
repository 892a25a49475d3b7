use std::io::Read;

use shufflebox::{File, IntoPlan, KeyValue, Line, Pair, SideFile, Stage, Text, TextBuf};

/// Each record, after where it is from.
pub fn places() -> impl IntoPlan {
    Stage::map(|line: &Line, out| {
        let place = line.place();
        out.emit((place.input(), place.file(), place.offset(), place.folder("day")), line);
    })
    .map_only()
}

/// Counts the codes in the input `codes`, and in a second stage looks them up in the input `names`.
pub fn named_inputs() -> impl IntoPlan {
    let counts = Stage::map_input("codes", |code: &Line, out| out.emit(code, 1u64))
        .reduce(|code, ones, out| out.emit(code, ones.sum::<u64>()));
    counts
        .then_map(|code, count, out| out.emit_ordered(code, 1u8, TextBuf::from(&count.to_string())))
        .and_map("names", |name: &KeyValue, out| out.emit_ordered(name.key(), 0u8, name.value()))
        .reduce(|code, found, out| out.emit(code, found.collect::<Vec<_>>()))
}

/// Each file's size and the sum of its bytes. Of a file named `head`, only three bytes are read.
pub fn raw() -> impl IntoPlan {
    Stage::map(|file: &File, out| {
        let (name, mut bytes) = (file.place().file(), Vec::new());
        file.take(if name == "head" { 3 } else { u64::MAX }).read_to_end(&mut bytes)?;
        if bytes == b"bad" {
            return Err("it is bad".into());
        }
        out.emit(name, (bytes.len(), bytes.into_iter().map(u64::from).sum::<u64>()));
        Ok(())
    })
    .shuffle()
}

/// Swaps the words and counts that word count wrote.
pub fn pairs() -> impl IntoPlan {
    Stage::map(|pair: &Pair<TextBuf, u64>, out| out.emit((pair.value, &pair.key), ())).shuffle()
}

pub fn side_files() -> impl IntoPlan {
    Stage::map_task(|input, out| {
        input.for_each(out, |_: &Line, _| ());
        let side = SideFile::open("side")?;
        out.emit("whole", TextBuf::from(&format!("{} of {}", side.read().len(), side.size())));
        out.emit("range", Text::new(&side.read_at(2, 3)));
        out.emit("end", Text::new(&side.read_at(side.size() - 2, 100)));
        side.format("delimited:by=;").for_each(|record: &Line| out.emit("record", record))
    })
    .map_only()
}
