//! Runs an inspect task, which looks into the files of a job's tables before any of its code gets a record.
//!
//! It has two uses. For `--plan` it finds the faults that the job's maps would meet at the start of those files, and
//! fails only if the job would. For an output that takes its input's columns, it finds out what they are.

mod passed_columns;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::sync::Arc;

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::plan::{InputPlan, Piece, Split, StagePlan, TaskContext};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::{InspectedInput, Inspection};
use shufflebox_storage::input::{FileStart, FolderFilter, SplitReader, own_columns, with_filter};

use self::passed_columns::PassedColumns;
use crate::link::Link;
use crate::sandbox::THREAD_STACK_BYTES;
use crate::task::{read_limits, too_many_bad_records};

/// The most files of one input whose first rows are read.
const MAX_FILES_WITH_ROWS: usize = 100;
/// Roughly the most that is read of one input to find values for columns that have had only nulls so far.
const ROW_BYTES: Size = Size::mib(256);
/// Files are read in parallel, since most of the time goes to waiting for a store. Each open file may take a quarter of
/// the container's memory.
const FILES_AT_ONCE: usize = 4;

/// Inspects the inputs.
pub fn run(plan: &TaskContext, link: &Link, inputs: &[InspectedInput]) -> Result<Inspection> {
    let mut inspector =
        Inspector { plan, link, inspection: Inspection::default(), bad_records: 0, first_bad: None };
    inputs.iter().try_for_each(|input| inspector.inspect(input))?;
    let Inspector { mut inspection, bad_records, first_bad, .. } = inspector;
    inspection.warnings.extend(first_bad.map(|first| {
        format!("the job would skip {bad_records} of the records that were checked, such as {first}")
    }));
    Ok(inspection)
}

/// Which of the columns that a plan and its filter name are in any of the files.
pub fn find_columns(link: &Link, plan: &InputPlan, files: &[InputFile]) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for files in files.chunks(FILES_AT_ONCE) {
        for columns in side_by_side(files, |file| own_columns(Arc::new(link.clone()), plan, file.clone())) {
            match columns {
                // A file that cannot be read as a table has no rows that could pass the filter.
                Err(failure) if matches!(failure.kind, FailureKind::Input | FailureKind::Limit { .. }) => {}
                columns => found.extend(columns?),
            }
        }
    }
    Ok(found)
}

/// Reads each of a few files on a thread of its own.
fn side_by_side<F: Sync, T: Send>(files: &[F], read: impl Fn(&F) -> T + Sync) -> Vec<T> {
    let read = &read;
    std::thread::scope(|scope| {
        let start = |file| {
            let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
            thread.spawn_scoped(scope, move || read(file)).expect("a runner can start a thread")
        };
        let started: Vec<_> = files.iter().map(start).collect();
        started.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// An inspection that is under way.
struct Inspector<'a> {
    plan: &'a TaskContext,
    link: &'a Link,
    inspection: Inspection,
    /// How many bad records there have been, in all inputs.
    bad_records: u64,
    first_bad: Option<Box<Failure>>,
}

impl Inspector<'_> {
    fn inspect(&mut self, input: &InspectedInput) -> Result<()> {
        let is_passed_on = self.plan.output.passing_on.as_ref().is_some_and(|it| it.input == input.name);
        let mut passed = is_passed_on.then(PassedColumns::default);
        // Each stage that reads the input has its own filter, or none.
        let readers = self.plan.stages.iter().filter(|stage| stage.inputs.contains(&input.name));
        let mut readers: Vec<_> = readers.collect();
        readers.dedup_by_key(|stage| stage.filters.get(&input.name).cloned());
        readers.into_iter().try_for_each(|stage| self.inspect_for(stage, input, &mut passed))?;
        if let Some(passed) = passed {
            self.inspection.passed_columns = passed.finish(self.plan, &input.name)?;
        }
        Ok(())
    }

    /// Looks into the files as one stage would read them, leaving out the files that the stage's filter skips.
    fn inspect_for(
        &mut self,
        stage: &StagePlan,
        input: &InspectedInput,
        passed: &mut Option<PassedColumns>,
    ) -> Result<()> {
        let filter = stage.filters.get(&input.name).cloned().unwrap_or_default();
        let plan = with_filter(&self.plan.inputs[&input.name], &filter.comparisons);
        let kept = FolderFilter::new(&plan, &filter.on_folders).keep(&input.files);
        let files = match passed {
            // An output that gets no rows still needs columns.
            Some(_) if kept.is_empty() => input.files.iter().map(|file| (file, 0)).collect(),
            _ => self.with_row_bytes(&kept),
        };
        let plans = [(input.name.clone(), plan)].into();
        let (mut report, mut is_report_partial) =
            (stage.skipped.clone(), input.files.len() < input.file_count);
        for files in files.chunks(FILES_AT_ONCE) {
            for ((file, _), start) in files.iter().zip(self.read_starts(&plans, &input.name, files)) {
                let start = start?;
                report.add(&start.report);
                is_report_partial |= start.is_report_partial;
                passed.as_mut().map_or(Ok(()), |passed| passed.add(file, start.columns))?;
                start.bad_records.into_iter().try_for_each(|bad| self.skip(bad.failure(&file.shown)))?;
            }
            self.link.watchdog.note_progress()?;
        }
        if !is_report_partial {
            report.check_complete()?;
        }
        // A job that runs gives its own warnings, with exact counts.
        if self.plan.spec.plan_only {
            self.inspection.warnings.extend(report.inspection_warnings());
        }
        Ok(())
    }

    /// Each file, with how much of it may be read for its rows.
    fn with_row_bytes<'f>(&self, files: &'f [InputFile]) -> Vec<(&'f InputFile, u64)> {
        let most = if self.plan.spec.plan_only { MAX_FILES_WITH_ROWS } else { 0 };
        let chosen: BTreeSet<_> = InspectedInput::spread(files.len(), most).collect();
        let row_bytes = |index| if chosen.contains(&index) { ROW_BYTES.0 / chosen.len() as u64 } else { 0 };
        files.iter().enumerate().map(|(index, file)| (file, row_bytes(index))).collect()
    }

    /// Reads the starts of some files in parallel.
    fn read_starts(
        &self,
        plans: &BTreeMap<String, InputPlan>,
        input: &str,
        files: &[(&InputFile, u64)],
    ) -> Vec<Result<FileStart>> {
        side_by_side(files, |&(file, row_bytes)| {
            let split = Arc::new(Split::new(vec![Piece::new(input, file, 0..file.size)]));
            SplitReader::new(Arc::new(self.link.clone()), plans, split, read_limits(&self.plan.spec))
                .inspect(row_bytes)
        })
    }

    /// Counts a bad record, or fails as a map would.
    fn skip(&mut self, failure: Box<Failure>) -> Result<()> {
        self.bad_records += 1;
        match self.plan.spec.skip_bad_records {
            0 => return Err(failure),
            limit if self.bad_records > limit => return Err(too_many_bad_records(failure, limit)),
            _ => self.first_bad.get_or_insert(failure),
        };
        Ok(())
    }
}
