//! What a guest prints. Past the limit, the start and the end are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::units::Size;

use super::Stdout;

/// One attempt's log. Clones write to the same log.
#[derive(Clone)]
pub struct Log {
    half: usize,
    kept: Arc<Mutex<Kept>>,
}

/// The start and the end of what was written, each at most half the limit.
#[derive(Default)]
struct Kept {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    written: u64,
}

impl Log {
    pub fn new(limit: Size) -> Self {
        Self { half: limit.bytes() / 2, kept: Arc::default() }
    }

    pub fn write(&self, bytes: &[u8]) {
        let _work = super::HostWork::Log.start();
        let Kept { head, tail, written } = &mut *self.kept.lock();
        *written += bytes.len() as u64;
        let (first, rest) = bytes.split_at(bytes.len().min(self.half - head.len()));
        head.extend(first);
        let rest = &rest[rest.len().saturating_sub(self.half)..];
        tail.drain(..(tail.len() + rest.len()).saturating_sub(self.half));
        tail.extend(rest);
    }

    pub fn clear(&self) {
        *self.kept.lock() = Kept::default();
    }

    pub fn stream(&self) -> Stdout {
        let log = self.clone();
        Stdout(Arc::new(move |bytes| {
            log.write(bytes);
            Ok(())
        }))
    }

    pub fn text(&self) -> String {
        let Kept { head, tail, written } = &*self.kept.lock();
        let mut bytes = head.clone();
        let dropped = written - (head.len() + tail.len()) as u64;
        if dropped > 0 {
            bytes
                .extend(format!("\n[{dropped} bytes left out; --limit log_bytes=SIZE keeps more]\n").bytes());
        }
        bytes.extend(tail);
        String::from_utf8_lossy(&bytes).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_is_dropped_however_it_is_written() {
        for step in 1..=26 {
            let log = Log::new(Size(8));
            b"abcdefghijklmnopqrstuvwxyz".chunks(step).for_each(|bytes| log.write(bytes));
            assert_eq!(log.text(), "abcd\n[18 bytes left out; --limit log_bytes=SIZE keeps more]\nwxyz");
        }
    }
}
