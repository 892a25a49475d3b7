//! Where guests spend their time, sampled once an epoch.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::{AsContext, WasmBacktrace};

use super::trap::function_name;

/// One profile of every task that it is given to.
#[derive(Clone, Default)]
pub struct Profile {
    samples: Arc<Mutex<BTreeMap<String, u64>>>,
}

impl Profile {
    pub(super) fn sample(&self, store: impl AsContext) {
        let backtrace = WasmBacktrace::capture(store);
        let outermost_first = backtrace.frames().iter().rev();
        let names: Vec<_> = outermost_first.map(|frame| function_name(frame).replace(';', ",")).collect();
        if !names.is_empty() {
            *self.samples.lock().entry(names.join(";")).or_default() += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.lock().is_empty()
    }

    /// As folded stacks, which speedscope and the flame graph tools open.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let samples = self.samples.lock();
        std::fs::write(
            path,
            samples.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect::<String>(),
        )
    }
}
