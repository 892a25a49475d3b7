//! Repeats each line wherever a job can put text, and `then` panics or loops if asked to.

use shufflebox::{Line, Stage};

shufflebox::job!(|params| {
    let then: Option<String> = params.get("then")?;
    let talk = Stage::map(move |line: &Line, out| {
        let text = String::from_utf8_lossy(line.as_bytes());
        shufflebox::log!("{text}");
        out.count(&text, 1);
        out.emit((), line);
        match then.as_deref() {
            Some("panic") => panic!("{text}"),
            Some("loop") => loop {
                std::hint::spin_loop();
            },
            _ => {}
        }
    });
    Ok(talk.map_only())
});
