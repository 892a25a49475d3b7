//! Suggests friends. One stage finds each person's friends, and the next counts those that two people share.

use std::collections::BTreeSet;

use shufflebox::{Emitter, Line, Result, Stage, TextBuf, Values};

/// How many friends two people share, or none if they are friends already.
type Shared = Option<u64>;

fn both_ways(line: &Line, out: &mut Emitter<TextBuf, TextBuf>) -> Result<()> {
    if !line.is_blank() {
        let [a, b] = line.trim().split(b' ').exactly()?;
        out.emit(a, b);
        out.emit(b, a);
    }
    Ok(())
}

/// Emits each two of a person's friends as sharing one friend, and marks the person's own friendships.
fn introduce(person: &TextBuf, friends: Values<TextBuf>, out: &mut Emitter<(TextBuf, TextBuf), Shared>) {
    let friends: BTreeSet<_> = friends.filter(|friend| friend != person).collect();
    for a in &friends {
        out.emit((person, a), None::<u64>);
        friends.iter().filter(|&b| b != a).for_each(|b| out.emit((a, b), Some(1u64)));
    }
}

shufflebox::job!(|_params| {
    let introductions = Stage::map(both_ways).name("introduce").reduce(introduce);
    introductions
        .then()
        .name("count")
        .combine(|total, more| *total = total.zip(more).map(|(total, more)| total + more))
        // People who are friends already get no suggestion.
        .reduce(|people, shared, out| shared.flatten().for_each(|shared| out.emit(people, shared)))
        .columns(["a", "b", "shared"])
});
