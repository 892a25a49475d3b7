//! A commit that stops half-way, which a kill is too blunt to bring about every time.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, TaskId};
use shufflebox_protocol::plan::{JobPlan, OutputPlan, StagePlan};
use shufflebox_storage::batch::Column;
use shufflebox_storage::output::{JobOutput, TaskOutput};
use shufflebox_tests::block_on;

use super::Place;

impl Place {
    pub fn check_resumed_commit(&self) {
        let plan = self.plan("resumed");
        let output = JobOutput::new(&self.stores, self.given("resumed"), plan.job).unwrap();
        let runtime = block_on(async { tokio::runtime::Handle::current() });
        let _entered = runtime.enter();
        let attempt = |index, serial, digit: u8| {
            let (task, attempt) =
                (TaskId { stage: 0, phase: Phase::Map, index }, AttemptId { boot: 1, serial });
            let mut output = TaskOutput::new(
                self.stores.clone(),
                plan.clone(),
                task,
                attempt,
                self.scratch.join("spool"),
            )?;
            output.write(Column::from_iter([[]]).as_ref(), Column::from_iter([[digit]]).as_ref())?;
            output.finish().map(|written| written.files)
        };
        block_on(output.prepare(false, &[])).unwrap();
        let winners = [attempt(0, 1, 1).unwrap(), attempt(1, 2, 2).unwrap()].concat();
        let _loser = attempt(1, 3, 9).unwrap();

        // The first part is in place, and is no longer staged.
        block_on(output.remove(&winners[..1])).unwrap();
        block_on(self.store().write("resumed/part-m-00000", stream::iter([Ok("1\n".into())]).boxed()))
            .unwrap();
        for _ in 0..2 {
            block_on(output.publish(&winners, &Counters::default())).unwrap();
        }
        assert!(attempt(1, 4, 9).is_err(), "an attempt that outlives its job fails");
        assert_eq!(self.output("resumed").text(), "1\n2\n");
    }

    fn plan(&self, folder: &str) -> Arc<JobPlan> {
        let stage = StagePlan {
            name: None,
            inputs: Vec::new(),
            reducers: 0,
            combine: false,
            partitioner: Default::default(),
            secondary_sort: false,
            columns: Vec::new(),
        };
        Arc::new(JobPlan {
            job: JobId::random(),
            tenant: Default::default(),
            spec: Default::default(),
            start_time: Default::default(),
            shuffle_token: "".into(),
            stores: BTreeMap::new(),
            side_files: BTreeMap::new(),
            inputs: BTreeMap::new(),
            output: OutputPlan {
                folder: self.given(folder).location,
                format: OutputFormat::default(),
                named: BTreeMap::new(),
            },
            stages: vec![stage],
        })
    }
}
