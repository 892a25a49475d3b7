//! Ranks pages by the links between them, in `--param rounds=N` stages (10 by default).
//!
//! A line is a page and a page that it links to. Each page starts with a rank of 1. In each round it gets 0.15,
//! and 0.85 of the rank of those that link to it, which they share evenly among their links.

use serde::{Deserialize, Serialize};
use shufflebox::{Emitter, Line, Result, Stage, TextBuf, Values};

const DAMPING: f64 = 0.85;

/// A page's rank and the pages that it links to, or in the shuffle a part of either.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Page {
    rank: f64,
    links: Vec<TextBuf>,
}

fn read_link(line: &Line, out: &mut Emitter<TextBuf, Option<TextBuf>>) -> Result<()> {
    if !line.is_blank() {
        let [from, to] = line.fields().exactly()?;
        out.emit(from, Some(to));
        out.emit(to, None::<TextBuf>);
    }
    Ok(())
}

/// Sends shares of a page's rank along its links, and the links to the page itself, for the next round.
fn share(name: &TextBuf, page: &Page, out: &mut Emitter<TextBuf, Page>) {
    let share = Page { rank: page.rank / page.links.len() as f64, links: Vec::new() };
    page.links.iter().for_each(|link| out.emit(link, &share));
    out.emit(name, &Page { rank: 0.0, ..page.clone() });
}

/// Adds up the shares that a page was sent, and takes its links back.
fn gather(name: &TextBuf, parts: Values<Page>, out: &mut Emitter<TextBuf, Page>) {
    let mut page = Page { rank: 1.0 - DAMPING, links: Vec::new() };
    for part in parts {
        page.rank += DAMPING * part.rank;
        page.links.extend(part.links);
    }
    out.emit(name, &page);
}

shufflebox::job!(|params| {
    let mut pages = Stage::map(read_link)
        .name("links")
        .reduce(|name, links, out| out.emit(name, &Page { rank: 1.0, links: links.flatten().collect() }));
    for round in 1..=params.get::<u8>("rounds")?.unwrap_or(10) {
        pages = pages.then_map(share).name(&format!("round {round}")).reduce(gather);
    }
    Ok(pages
        .then_map(|name, page, out| out.emit(name, page.rank))
        .name("ranks")
        .map_only()
        .columns(["page", "rank"]))
});
