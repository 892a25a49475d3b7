//! A dataset's steps as the author wrote them: where each stands in the source, and which others it builds on.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::rc::Rc;

use crate::{Error, failure};

/// One call of a dataset's method in the job's source. It prints as `map at src/lib.rs:12`.
#[derive(Debug)]
pub struct Step {
    method: &'static str,
    at: &'static Location<'static>,
}

impl Step {
    /// Makes a step at the caller's location. It is leaked, so that noting the current step for a record is one store.
    #[track_caller]
    pub fn here(method: &'static str) -> &'static Self {
        Box::leak(Box::new(Self { method, at: Location::caller() }))
    }

    /// Runs the author's code, so that a panic in it names this step.
    #[inline(always)]
    pub fn run<T>(&'static self, code: impl FnOnce() -> T) -> T {
        let outer = failure::replace_current_step(Some(self));
        let result = code();
        failure::replace_current_step(outer);
        result
    }

    /// An error that the author's code returned, with this step's name.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        format!("{self}: {}", failure::explain(&*error)).into()
    }

    /// A shorter form, with no folders, as a stage's name.
    pub fn label(&self) -> String {
        let file = self.at.file().rsplit(['/', '\\']).next().unwrap_or_default();
        format!("{} at {file}:{}", self.method, self.at.line())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}:{}", self.method, self.at.file(), self.at.line())
    }
}

/// A dataset's place in the graph of steps, without its type.
pub struct Vertex {
    parents: Vec<Rc<Vertex>>,
    /// How many steps use this dataset, counting only steps that lead to an output.
    uses: Cell<u32>,
}

impl Vertex {
    pub fn after<const N: usize>(parents: [&Rc<Self>; N]) -> Rc<Self> {
        Rc::new(Self { parents: parents.map(Rc::clone).into(), uses: Cell::new(0) })
    }

    /// Counts one use of this dataset. The first use also counts one use of each parent, recursively.
    pub fn note_use(&self) {
        let mut used = vec![self];
        while let Some(vertex) = used.pop() {
            if vertex.uses.replace(vertex.uses.get() + 1) == 0 {
                used.extend(vertex.parents.iter().map(|parent| &**parent));
            }
        }
    }

    /// Whether this dataset is used more than once and is computed by a step, as opposed to read from an input.
    pub fn is_branch(&self) -> bool {
        self.uses.get() > 1 && !self.parents.is_empty()
    }
}
