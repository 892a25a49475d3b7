//! Cleans an access log. Lines that don't parse, or tell of an error, are counted and go to the output `rejected`.

use regex::bytes::Regex;
use shufflebox::{Line, Output, Stage, Text, TextBuf};

/// The combined log format. It captures the address, user, time, path, status, bytes, referrer and agent.
const ENTRY: &str = r#"(?-u)^(\S+) \S+ (\S+) \[([^\]]+)\] "\S+ (\S+)[^"]*" (\d{3}) (\d+|-) "((?:[^"\\]|\\.)*)" "((?:[^"\\]|\\.)*)"$"#;

shufflebox::job!(|_params| {
    let entry = Regex::new(ENTRY)?;
    let clean = Stage::map(move |line: &Line, out| {
        let Some(found) = entry.captures(line.as_bytes()) else {
            out.count("malformed", 1);
            out.to("rejected").emit((), line);
            return Ok(());
        };
        let [address, user, time, path, status, bytes, referrer, agent] = found.extract().1.map(Text::new);
        let status: u16 = status.parse()?;
        if status < 400 {
            out.count("accepted", 1);
            out.emit((), (address, user, time, path, status, bytes, referrer, agent));
        } else {
            out.count("errors", 1);
            out.to("rejected").emit((), line);
        }
        Ok(())
    });
    Ok(clean
        .map_only()
        .columns(["address", "user", "time", "path", "status", "bytes", "referrer", "agent"])
        .output_format(r"text:separator=\x01")
        .output("rejected", Output::format("text").columns::<(), TextBuf>(&["line"])))
});
