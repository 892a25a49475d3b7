//! The exports of `wit/job.wit`, and the macro that ties them to a job.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use crate::codec::{Encoding, Maps};
use crate::emit::GroupCombiner;
use crate::failure::OrFail;
use crate::host::bindings::Guest;
use crate::host::{self, Column, Groups};
use crate::{IntoPlan, Params, Plan, Result, Task};

/// Makes this crate a job.
///
/// It takes a function from the job's [`Params`] to a [`Job`](crate::Job), or to a [`Result`] of one. That
/// function runs when the job is submitted and again at the start of each task. The macro also defines
/// `fn job`, which is what the test helper takes.
#[macro_export]
macro_rules! job {
    ($define:expr $(,)?) => {
        /// The job's stages, given its parameters.
        pub fn job(params: &$crate::Params) -> $crate::Result<$crate::Plan> {
            $crate::internal::plan($define, params)
        }

        #[cfg(target_family = "wasm")]
        const _: () = {
            struct ThisJob;

            impl $crate::internal::Definition for ThisJob {
                fn plan(params: &$crate::Params) -> $crate::Result<$crate::Plan> {
                    job(params)
                }
            }

            type ThisComponent = $crate::internal::Component<ThisJob>;
            $crate::internal::bindings::export_job!(ThisComponent);
        };
    };
}

/// Writes a line to the task's log, as `println!` would to a terminal.
#[macro_export]
macro_rules! log {
    ($($arguments:tt)*) => {
        $crate::internal::log(::std::format_args!($($arguments)*))
    };
}

/// The body of [`log!`](crate::log!).
pub fn log(line: fmt::Arguments<'_>) {
    host::log(format!("{line}\n").as_bytes());
}

/// Calls the function that was given to [`job!`](crate::job!), and checks the job that it returns.
pub fn plan<J: IntoPlan>(define: impl FnOnce(&Params) -> J, params: &Params) -> Result<Plan> {
    define(params).into_plan()
}

/// A job, as the type that [`job!`](crate::job!) defines for it.
pub trait Definition {
    /// The job's stages, given its parameters.
    fn plan(params: &Params) -> Result<Plan>;
}

/// Implements the component's exports for the job `J`.
pub struct Component<J>(PhantomData<J>);

thread_local! {
    /// What `map` leaves behind for `combine`.
    static COMBINER: RefCell<Option<Box<dyn GroupCombiner>>> = const { RefCell::new(None) };
}

impl<J: Definition> Component<J> {
    fn plan(params: &Params) -> Plan {
        #[cfg(target_family = "wasm")]
        crate::failure::report_panics();
        J::plan(params).or_fail()
    }
}

impl<J: Definition> Guest for Component<J> {
    fn describe(params: Vec<u8>) -> Vec<u8> {
        let mut encoded = Vec::new();
        Maps::write(&Self::plan(&Maps::read(&params).or_fail()).description, &mut encoded).or_fail();
        encoded
    }

    fn map(context: Vec<u8>) {
        let task: Task = Maps::read(&context).or_fail();
        COMBINER.set(Self::plan(&task.params).map(task));
    }

    fn combine(groups: Groups) -> Column {
        COMBINER.with_borrow_mut(|combiner| {
            combiner.as_mut().ok_or("the stage has no combiner").or_fail().merge(&groups)
        })
    }

    fn reduce(context: Vec<u8>) {
        let task: Task = Maps::read(&context).or_fail();
        Self::plan(&task.params).reduce(task);
    }
}
