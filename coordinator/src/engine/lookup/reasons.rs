//! Saying why a stage's tasks could not be reused.

use std::collections::BTreeSet;

use shufflebox_storage::output::{Basis, KeptResults};

use super::{Request, settings, versions};
use crate::scheduler::DAMAGED;

/// Why one task has no kept result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// No earlier run has left a result under its key.
    NotKept,
    /// A result was kept, but one of its files is gone or has changed.
    Damaged,
    /// The task read the clock, and the job's start time has changed.
    Clock,
    /// The task read its own index, which has changed.
    Index,
    /// The task read the job's sizes, which have changed.
    Sizes,
}

/// The reasons for all of a stage's misses, each once.
pub fn explain(request: &Request, kept: &KeptResults, misses: &[Miss]) -> Vec<String> {
    let reasons = BTreeSet::from_iter(misses).into_iter().flat_map(|miss| match (miss, &kept.basis) {
        (Miss::NotKept, None) => vec!["no earlier run has left results".into()],
        (Miss::NotKept, Some(basis)) => changes(request, basis, kept.has_finished),
        (Miss::Damaged, _) => vec![DAMAGED.into()],
        (Miss::Clock, _) => vec!["the job reads the clock, and --start-time is not the same".into()],
        (Miss::Index, _) => vec!["the job reads its tasks' indexes, which have moved".into()],
        (Miss::Sizes, _) => vec!["the sizes that the job plans its joins by have changed".into()],
    });
    reasons.collect()
}

/// What has changed since the latest run. If a change affects all the stage's tasks, changed files are not listed.
fn changes(request: &Request, basis: &Basis, has_finished: bool) -> Vec<String> {
    let mut changed = settings(&request.submission);
    changed.retain(|change, digest| basis.settings.get(change) != Some(digest));
    if !changed.is_empty() {
        return changed.into_keys().collect();
    }
    let stage = request.stage_plan();
    match basis.reducers.get(request.stage as usize) {
        Some(&before) if before != stage.reducers && has_finished => {
            return vec![format!("the number of reducers went from {before} to {}", stage.reducers)];
        }
        _ => {}
    }
    let mut changes = changed_files(request, basis);
    if !has_finished {
        changes.push("the last run did not finish".into());
    } else if changes.is_empty() {
        let depends = !request.earlier.is_empty();
        changes.push(
            if depends { "an earlier stage's output changed" } else { "the job's plan changed" }.into(),
        );
    }
    if request.boundaries.as_ref().is_some_and(|boundaries| !boundaries.0.is_empty()) {
        changes.push("total order cuts its ranges by the whole input".into());
    }
    changes
}

/// The stage's input files that are new, changed or removed, as counts.
fn changed_files(request: &Request, basis: &Basis) -> Vec<String> {
    let (mut new, mut changed, mut removed) = (0, 0, 0);
    for input in &request.stage_plan().inputs {
        let (before, now) = (basis.files.get(input), versions(&request.submission.inputs[input]));
        for (path, version) in &now {
            match before.and_then(|before| before.get(path)) {
                None => new += 1,
                Some(old) => changed += usize::from(old != version),
            }
        }
        removed += before.into_iter().flatten().filter(|(path, _)| !now.contains_key(*path)).count();
    }
    let counts = [(new, "new"), (changed, "changed"), (removed, "removed")].into_iter().filter(|it| it.0 > 0);
    counts.map(|(count, how)| format!("{count} {how} file{}", if count == 1 { "" } else { "s" })).collect()
}
