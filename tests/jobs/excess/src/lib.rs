//! Jobs that cannot succeed, picked by `--param mode=NAME`.

use shufflebox::{IntoPlan, Line, Result, Stage};

/// Emits to a named output for ever.
fn named_flood() -> impl IntoPlan {
    Stage::map(|line: &Line, out| {
        out.emit((), line.len());
        (0..u64::MAX).for_each(|number| out.to("flood").emit(number, line.len()));
    })
    .map_only()
}

/// Fails in the second stage's mapper, whose input is then kept for replay.
fn second_stage_fails() -> impl IntoPlan {
    Stage::map(|line: &Line, out| out.emit(line.len(), ()))
        .map_only()
        .then_map(|length, _, out| -> Result<()> {
            out.emit(length, ());
            Err("an error of the job's own".into())
        })
        .map_only()
}

shufflebox::job!(|params| match params.require::<String>("mode")?.as_str() {
    "named-flood" => named_flood().into_plan(),
    "second-stage-fails" => second_stage_fails().into_plan(),
    other => Err(format!("there is no mode {other}").into()),
});
