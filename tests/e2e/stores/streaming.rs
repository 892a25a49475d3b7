//! Output that goes to S3 and HDFS while it is being written.

use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, TaskId};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::StagedFile;
use shufflebox_protocol::units::Size;
use shufflebox_storage::output::{AttemptStaging, JobOutput, OutputFile, OutputFiles};
use tokio_util::sync::CancellationToken;

use super::*;

/// With the least memory, it takes three parts on S3.
pub const LARGE_MIB: usize = 11;

/// One attempt of a job that has the least memory, driven as a runner would.
pub struct Attempt {
    pub staging: AttemptStaging,
    pub stop: CancellationToken,
}

impl Attempt {
    /// Opens `part-m-00000`, or else a file for later stages. The thread must have entered the runtime.
    pub fn open(stores: &Stores, plan: &Arc<TaskContext>, for_output: bool) -> Self {
        let (task, stop) = (TaskId { stage: 0, phase: Phase::Map, index: 0 }, CancellationToken::new());
        let attempt = AttemptId { boot: 1, serial: fastrand::u64(..) };
        let mut staging =
            AttemptStaging::new(stores, plan.clone(), (task, None), attempt, stop.clone()).unwrap();
        if for_output {
            staging.open(OutputFile { folder: Some(String::new()), extension: String::new() }).unwrap();
        } else {
            staging.open_map_output().unwrap();
        }
        Self { staging, stop }
    }

    pub fn write(&mut self, mib: usize) -> Result<()> {
        content(mib).chunks(100_000).try_for_each(|piece| self.staging.write(piece))
    }

    pub fn finish(mut self) -> Result<StagedFile> {
        self.staging.close(1)?;
        let mut written = self.staging.finish()?;
        Ok(written.files.pop().or(written.map_output).unwrap())
    }
}

/// Lines of 1 KiB, all different.
pub fn content(mib: usize) -> Vec<u8> {
    (0..mib << 10).flat_map(|line| format!("{line:01023}\n").into_bytes()).collect()
}

pub fn in_runtime(work: impl FnOnce()) {
    let runtime = block_on(async { tokio::runtime::Handle::current() });
    let _entered = runtime.enter();
    work();
}

impl Place {
    /// A job with the least memory, which has claimed its folder.
    pub fn small_job(&self, folder: &str) -> (Arc<TaskContext>, JobOutput) {
        let mut plan = Arc::into_inner(self.plan(folder)).unwrap();
        plan.spec.memory = JobSpec::MIN_MEMORY;
        plan.spec.limits.output_bytes = Size::mib(2 * LARGE_MIB as u64);
        let output = JobOutput::new(&self.stores, self.given(folder), plan.job).unwrap();
        block_on(output.prepare(false)).unwrap();
        (Arc::new(plan), output)
    }

    pub fn bytes_of(&self, path: &str) -> Vec<u8> {
        let file = block_on(self.store().stat(path)).unwrap().unwrap().to_input("", path);
        block_on(self.store().read(&file, 0..file.size).try_collect::<Vec<_>>()).unwrap().concat()
    }

    /// `open_uploads` counts those to a path.
    pub fn check_streamed_output(&self, reach: impl Fn(Cmd) -> Cmd, open_uploads: impl Fn(&str) -> usize) {
        let input = self.scratch.write("streamed", content(LARGE_MIB));
        let copy = reach(run(job("grep"), input, format!("{}/streamed/out", self.url)));
        let copy = copy.args(["--param", "pattern=^", "--split-size=16MiB", "--memory=32MiB"]);
        copy.args(["--limit", "scratch_bytes=64KiB"]).ok();
        assert!(self.bytes_of("streamed/out/part-m-00000") == content(LARGE_MIB));

        in_runtime(|| {
            self.check_hidden_and_restarted_files(&open_uploads);
            self.check_unfinished_attempts(&open_uploads);
        });
    }

    fn check_hidden_and_restarted_files(&self, open_uploads: impl Fn(&str) -> usize) {
        let (plan, output) = self.small_job("streamed/restarted");
        let mut hidden = Attempt::open(&self.stores, &plan, false);
        hidden.write(LARGE_MIB).unwrap();
        let hidden = block_on(output.stage_output(&hidden.finish().unwrap())).unwrap();
        assert!(self.bytes_of(&hidden.location.path) == content(LARGE_MIB));

        // A task that skips a bad record starts its file again.
        let mut attempt = Attempt::open(&self.stores, &plan, true);
        attempt.write(LARGE_MIB).unwrap();
        attempt.staging.open(OutputFile { folder: Some(String::new()), extension: String::new() }).unwrap();
        assert_eq!(open_uploads("streamed/restarted/part-m-00000"), 0);
        attempt.write(1).unwrap();
        block_on(output.publish(vec![attempt.finish().unwrap()], Default::default())).unwrap();
        assert!(self.output("streamed/restarted").bytes() == content(1));
    }

    /// Attempts fail, are stopped, pass a limit and outlive their job, each in the middle of a file.
    fn check_unfinished_attempts(&self, open_uploads: impl Fn(&str) -> usize) {
        let (folder, part) = ("streamed/unfinished", "streamed/unfinished/part-m-00000");
        let (plan, output) = self.small_job(folder);
        let claim_bytes = block_on(fs::usage(self.store(), folder)).unwrap();
        let start = || {
            let mut attempt = Attempt::open(&self.stores, &plan, true);
            attempt.write(LARGE_MIB).unwrap();
            // No more than a part is in memory, so the store has the rest.
            assert!(open_uploads(part) == 1 || block_on(fs::usage(self.store(), folder)).unwrap() > 5 << 20);
            attempt
        };
        let assert_nothing_left = || {
            assert_eq!(
                (open_uploads(part), block_on(fs::usage(self.store(), folder)).unwrap()),
                (0, claim_bytes)
            );
        };
        drop(start());
        assert_nothing_left();

        let stopped = start();
        stopped.stop.cancel();
        assert_eq!(stopped.finish().unwrap_err().kind, FailureKind::Stopped);
        assert_nothing_left();

        assert!(start().write(LARGE_MIB + 1).unwrap_err().message.contains("output_bytes"));
        assert_nothing_left();

        block_on(output.discard()).unwrap();
        let mut late = Attempt::open(&self.stores, &plan, true);
        late.write(LARGE_MIB).unwrap();
        drop(late);
        let staging = shufflebox_storage::path::staging_folder(folder, plan.job);
        assert_eq!((open_uploads(part), block_on(self.store().stat(&staging)).unwrap()), (0, None));
    }
}
