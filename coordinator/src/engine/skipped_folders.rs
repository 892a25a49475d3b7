//! Deciding, as a job is planned, which `name=value` folders its filters rule out.
//!
//! A column in a file takes precedence over a folder of the same name, and need not agree with it. Opening every file
//! would cost much of what skipping saves, so only a sample of the files to be skipped is checked. If one has such a
//! column, comparisons on that column skip no folders.

use std::collections::BTreeSet;
use std::sync::Arc;

use shufflebox_protocol::column::InputReport;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::{InputFilter, InputPlan};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::work::InspectedInput;
use shufflebox_storage::Stores;
use shufflebox_storage::input::{FolderFilter, with_filter};

use super::blocking;
use crate::parser::{FileParser, TenantFiles};
use crate::scheduler::{Plan, Submission};

/// How many of the files that would be skipped are looked at.
const FILES_LOOKED_AT: usize = 32;

/// Fills in what the filters skip, in the stages that this round has settled.
pub async fn skip_folders(
    plan: &mut Plan,
    submission: &Arc<Submission>,
    stores: &Stores,
    parser: &dyn FileParser,
) -> Result<()> {
    let round = plan.sizes.stages.len()..plan.settled() as usize;
    for (name, input) in &plan.inputs {
        for stage in &mut plan.stages[round.clone()] {
            let Some(filter) = stage.filters.get_mut(name) else { continue };
            let input = Arc::new(with_filter(input, &filter.comparisons));
            let tenant = submission.tenant.clone();
            let (submission, input_name, plan) = (submission.clone(), name.clone(), input.clone());
            let ruled_out = blocking(move || {
                let folders = FolderFilter::new(&plan, &plan.filter);
                submission.inputs[&input_name]
                    .iter()
                    .filter(|file| folders.rules_out(file))
                    .collect::<Vec<_>>()
            });
            let ruled_out = ruled_out.await;
            let files = TenantFiles {
                tenant,
                stores: stores.clone(),
                plan: (*input).clone(),
                files: sample(&ruled_out),
            };
            let own =
                if files.files.is_empty() { BTreeSet::new() } else { parser.find_columns(files).await? };
            let (settled, report) = blocking(move || settle(&input, ruled_out, own)).await;
            *filter = settled;
            stage.skipped.inputs.insert(name.clone(), report);
        }
    }
    Ok(())
}

/// The files that are looked at, spread evenly from the first to the last.
fn sample(files: &[InputFile]) -> Vec<InputFile> {
    let files: Vec<_> = files.iter().filter(|file| file.size > 0).collect();
    InspectedInput::spread(files.len(), FILES_LOOKED_AT).map(|index| files[index].clone()).collect()
}

/// Chooses the comparisons that may skip folders, and counts the files that they skip. Comparisons on `own`, the
/// columns found in the files themselves, skip none.
fn settle(input: &InputPlan, mut files: Vec<InputFile>, own: BTreeSet<String>) -> (InputFilter, InputReport) {
    let mut on_folders = input.filter.clone();
    on_folders.retain(|comparison| !own.contains(&comparison.column));
    let folders = FolderFilter::new(input, &on_folders);
    files.retain(|file| folders.rules_out(file));

    let mut report = InputReport::default();
    let parents: BTreeSet<_> = files
        .iter()
        .map(|it| (&it.location.store, it.location.path.rsplit_once('/').map(|(parent, _)| parent)))
        .collect();
    (report.skipped.folders, report.skipped.files) = (parents.len() as u64, files.len() as u64);
    report.columns_elsewhere = own;
    let failed = files.iter().flat_map(|file| folders.failed_by(file));
    report.columns_elsewhere.extend(failed.map(|comparison| comparison.column.clone()));
    (InputFilter { comparisons: input.filter.clone(), on_folders }, report)
}
