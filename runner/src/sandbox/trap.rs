//! From wasmtime's errors to failures that a job's author can act on.

use std::fmt;

use shufflebox_protocol::failure::{Failure, FailureKind};
use wasmtime::{Error, FrameInfo, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

const MAX_FRAMES: usize = 30;
const MAX_NAME_CHARS: usize = 200;

/// A stack trace in the job's own language, attached to an error. It is shown in place of the interpreter's stack.
#[derive(Debug)]
pub struct InterpretedStack(pub String);

impl fmt::Display for InterpretedStack {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Whether the guest trapped or exited, as opposed to calling `fail` or being ended by the host.
pub fn is_trap(error: &Error) -> bool {
    !error.is::<Box<Failure>>()
}

/// The failure that an error stands for, with the guest's stack if the guest caused it.
pub fn explain(error: &Error) -> Box<Failure> {
    let mut failure = error.downcast_ref::<Box<Failure>>().cloned().unwrap_or_else(|| {
        FailureKind::Guest.because(match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Trap::StackOverflow), _) => "the job overflowed its stack".into(),
            (_, Some(I32Exit(status))) => format!("the job exited with status {status}"),
            _ => format!("the job trapped: {}", error.root_cause()).replace("wasm trap: ", ""),
        })
    });
    let is_the_guests_doing = matches!(failure.kind, FailureKind::Guest | FailureKind::Limit { .. });
    if is_the_guests_doing && failure.stack.is_none() {
        let interpreted = error.downcast_ref().map(|InterpretedStack(stack)| stack.clone());
        failure.stack =
            interpreted.or_else(|| error.downcast_ref().map(stack)).filter(|stack| !stack.is_empty());
    }
    failure
}

fn stack(backtrace: &WasmBacktrace) -> String {
    let frames = backtrace.frames().iter().take(MAX_FRAMES).enumerate();
    frames
        .map(|(depth, frame)| format!("{depth:>2}: {}", function_name(frame)))
        .collect::<Vec<_>>()
        .join("\n")
}

/// A frame's function, demangled and made safe to print.
pub fn function_name(frame: &FrameInfo) -> String {
    let Some(name) = frame.func_name() else {
        return format!("<function {}>", frame.func_index());
    };
    let name = format!("{:#}", rustc_demangle::demangle(name));
    // A name that the linker has already demangled still ends with Rust's hash.
    let bare = name.rsplit_once("::h").filter(|(_, hash)| hash.len() == 16).map_or(&*name, |(bare, _)| bare);
    bare.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect()
}
