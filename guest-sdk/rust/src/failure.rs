//! Reports errors and panics to the host, with the record or key that was being processed.

use std::cell::{Cell, RefCell};
use std::fmt::Write;

use crate::dataset::Step;
use crate::host::{self, Problem};

/// Any error. `?` converts other errors to it, and so does `"a message".into()`.
pub type Error = Box<dyn std::error::Error>;

/// What fallible parts of a job return.
pub type Result<T> = std::result::Result<T, Error>;

/// What a mapper or reducer may return: nothing, or a [`Result`] of nothing.
pub trait Outcome {
    /// Turns `()` into `Ok(())`, and leaves a result as it is.
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    #[inline(always)]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome for Result<()> {
    #[inline(always)]
    fn into_result(self) -> Self {
        self
    }
}

thread_local! {
    /// The current record or key, as an index into the latest batch.
    static ITEM: Cell<Option<u32>> = const { Cell::new(None) };
    /// The step of a dataset whose function is running.
    static STEP: Cell<Option<&'static Step>> = const { Cell::new(None) };
    /// The current file, if the job reads it as a stream and so has no records.
    static STREAM: RefCell<Option<String>> = const { RefCell::new(None) };
}

#[inline(always)]
pub fn set_current_item(item: usize) {
    ITEM.set(Some(item as u32));
}

pub fn clear_current_item() {
    ITEM.set(None);
}

#[inline(always)]
pub fn replace_current_step(step: Option<&'static Step>) -> Option<&'static Step> {
    STEP.replace(step)
}

pub fn set_current_stream(file: Option<&str>) {
    STREAM.set(file.map(String::from));
}

/// Runs `work` with no current record. It is for work on many records' pairs, whose failure is no one record's fault.
pub fn without_current_item<T>(work: impl FnOnce() -> T) -> T {
    let item = ITEM.take();
    let result = work();
    ITEM.set(item);
    result
}

pub fn problem(message: String) -> Problem {
    let message = match STEP.take() {
        Some(step) => format!("{step}: {message}"),
        None => message,
    };
    let message = match STREAM.take() {
        Some(file) => format!("{file}: {message}"),
        None => message,
    };
    Problem { item: ITEM.get(), message, stack: String::new() }
}

/// The error's message, followed by those of its causes.
pub fn explain(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let _ = write!(message, ": {cause}");
    }
    message
}

#[cold]
pub fn fail(error: &dyn std::error::Error) -> ! {
    host::fail(&problem(explain(error)))
}

/// Fails the task without naming the current record or key.
#[cold]
pub fn fail_task(error: &dyn std::error::Error) -> ! {
    clear_current_item();
    fail(error)
}

#[cold]
pub fn skip(error: &dyn std::error::Error) {
    host::skip(&problem(explain(error)));
}

/// Unwraps a result, and fails the task on an error.
pub trait OrFail<T> {
    fn or_fail(self) -> T;
}

impl<T, E: Into<Error>> OrFail<T> for std::result::Result<T, E> {
    #[inline(always)]
    fn or_fail(self) -> T {
        self.unwrap_or_else(|error| fail(&*error.into()))
    }
}

/// A panic can't unwind in the sandbox. It is reported from where it happens, so the host sees that stack.
#[cfg(target_family = "wasm")]
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let at = panic.location().map(|location| format!(" at {location}")).unwrap_or_default();
        host::fail(&problem(format!("panicked{at}: {}", panic.payload_as_str().unwrap_or("no message"))))
    }));
}
