//! The standard library, with printing macros that write to the task's log.
//!
//! On `wasm32-unknown-unknown`, the real `std` discards what is printed, and stable Rust has no hook to change that.
//! So `shufflebox build` compiles this file on its own, and hands it to the job's crate under the name `std`.
//! An item that is named here hides the one that a `*` brings in. A job that prints nothing gains no code.

pub use std::*;

/// The compiler imports the module of the crate's edition into every file.
pub mod prelude {
    pub use std::prelude::*;

    macro_rules! editions {
        ($($edition:ident)*) => {$(
            pub mod $edition {
                pub use std::prelude::$edition::*;

                pub use crate::{dbg, eprint, eprintln, print, println};
            }
        )*};
    }

    editions!(v1 rust_2015 rust_2018 rust_2021 rust_2024);
}

#[doc(hidden)]
pub fn write_to_task_log(text: fmt::Arguments<'_>) {
    #[link(wasm_import_module = "shufflebox:job/host@1.0.0")]
    unsafe extern "C" {
        #[link_name = "log"]
        fn host_log(bytes: *const u8, length: usize);
    }
    let text = fmt::format(text);
    // SAFETY: this is how the canonical ABI passes the `list<u8>` of `log` in `wit/job.wit`, which the host only reads.
    unsafe { host_log(text.as_ptr(), text.len()) }
}

#[macro_export]
macro_rules! print {
    ($($arguments:tt)*) => {{ $crate::write_to_task_log($crate::format_args!($($arguments)*)); }};
}

#[macro_export]
macro_rules! println {
    () => { $crate::print!("\n") };
    ($($arguments:tt)*) => { $crate::print!("{}\n", $crate::format_args!($($arguments)*)) };
}

#[macro_export]
macro_rules! eprint {
    ($($arguments:tt)*) => { $crate::print!($($arguments)*) };
}

#[macro_export]
macro_rules! eprintln {
    ($($arguments:tt)*) => { $crate::println!($($arguments)*) };
}

#[macro_export]
macro_rules! dbg {
    () => { $crate::println!("[{}:{}:{}]", $crate::file!(), $crate::line!(), $crate::column!()) };
    ($expression:expr $(,)?) => {
        // Unlike `let`, `match` keeps the expression's temporaries alive.
        match $expression {
            value => {
                let (file, line, column) = ($crate::file!(), $crate::line!(), $crate::column!());
                $crate::println!("[{file}:{line}:{column}] {} = {value:#?}", $crate::stringify!($expression));
                value
            }
        }
    };
    ($($expression:expr),+ $(,)?) => { ($($crate::dbg!($expression)),+) };
}
