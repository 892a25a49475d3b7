//! Small jobs that each use one part of the model, picked by `--param mode=NAME`.

mod crawl;
mod daily;
mod faults;
mod inputs;
mod shuffles;
mod tables;

use shufflebox::IntoPlan;

shufflebox::job!(|params| match params.require::<String>("mode")?.as_str() {
    "places" => inputs::places().into_plan(),
    "named-inputs" => inputs::named_inputs().into_plan(),
    "raw" => inputs::raw().into_plan(),
    "pairs" => inputs::pairs().into_plan(),
    "side-files" => inputs::side_files().into_plan(),
    "tasks" => shuffles::tasks().into_plan(),
    "outputs" => shuffles::outputs().into_plan(),
    "days" => shuffles::days(&params.get::<String>("column")?.unwrap_or("message".into())).into_plan(),
    "ranges" => shuffles::ranges().into_plan(),
    "one-key" => shuffles::one_key().into_plan(),
    "sets" => shuffles::sets().into_plan(),
    "longest" => shuffles::longest().into_plan(),
    "floats" => shuffles::floats().into_plan(),
    "daily-sums" => daily::sums(params.get("factor")?.unwrap_or(1)).into_plan(),
    "daily-folders" => daily::folders().into_plan(),
    "daily-by-day" => daily::by_day().into_plan(),
    "daily-shares" => daily::shares().into_plan(),
    "faults" => faults::faults().into_plan(),
    "pages" => crawl::pages().into_plan(),
    "filters" => tables::filters().into_plan(),
    "table" => tables::copy().into_plan(),
    other => Err(format!("there is no mode {other}").into()),
});
