//! Lists each user's pages in the order of time. The shuffle does that sorting too: it is a secondary sort.

use shufflebox::{Line, Stage, TextBuf};

shufflebox::job!(|_params| {
    Stage::map(|line: &Line, out| {
        if !line.is_blank() {
            let [user, time, page] = line.fields().exactly()?;
            out.emit_ordered(user, time.parse::<i64>()?, page);
        }
        Ok(())
    })
    .reduce(|user, mut pages, out| {
        let mut path: TextBuf = pages.next().unwrap_or_default();
        for page in pages {
            path.push(",");
            path.push(page);
        }
        out.emit(user, path);
    })
    .columns(["user", "pages"])
});
