//! Fuzzes the worker's side of a session with a real task's messages, damaged at random.

use std::os::unix::fs::MetadataExt;

use fastrand::Rng;
use shufflebox_protocol::ids::{AttemptId, Digest, JobId, Phase, TaskId};
use shufflebox_protocol::plan::{OutputPlan, StagePlan, TaskContext};
use shufflebox_protocol::store::StoreConfig;
use shufflebox_protocol::work::Done;
use shufflebox_runner::message::{Request, ScratchUse, TaskReport};
use shufflebox_runner::shared::SharedMemory;
use shufflebox_runner::{Role, channel};
use shufflebox_storage::output::OutputFile;
use shufflebox_storage::path;

use super::*;
use crate::results;

const TASK: TaskId = TaskId { stage: 0, phase: Phase::Map, index: 0 };
const JOB: JobId = JobId(1);

fn plan() -> TaskContext {
    let folder = Location { store: "home".into(), path: "out".into() };
    TaskContext {
        job: JOB,
        tenant: Default::default(),
        spec: Default::default(),
        start_time: Default::default(),
        shuffle_token: "".into(),
        stores: Default::default(),
        side_files: Default::default(),
        inputs: Default::default(),
        output: OutputPlan {
            folder,
            format: "text".parse().unwrap(),
            named: Default::default(),
            passing_on: None,
        },
        stages: vec![StagePlan { reducers: 2, ..StagePlan::default() }],
        broadcasts: Default::default(),
        sizes: Default::default(),
    }
}

/// What a map says that reads `input`, spills once, and writes to one folder.
fn honest_requests(input: &InputFile) -> Vec<Vec<u8>> {
    let file = OutputFile { folder: Some("rejects/day=1".into()), extension: ".csv.gz".into() };
    let index = rmp_serde::from_slice(&rmp_serde::to_vec(&(2, 7, [40, 100], 50)).unwrap()).unwrap();
    let outcome = Ok(Outcome::Ran(TaskReport { map_output: Some(index), ..TaskReport::default() }.into()));
    let ending =
        Ending { outcome, cpu_time: Default::default(), log: "a log".into(), profile: Default::default() };
    let requests = [
        Request::Open(FileId(0)),
        Request::OpenInput(input.clone()),
        Request::StartFetch(3, input.clone(), 1..4),
        Request::Fetch(3),
        Request::CreateScratch(0, ScratchUse::Temporary),
        Request::WriteScratch(0, 300),
        Request::FinishScratch(0, 10),
        Request::Open(FileId(1)),
        Request::CreateScratch(0, ScratchUse::MapOutput),
        Request::FinishScratch(0, 100),
        Request::DeleteScratch(FileId(1)),
        Request::OpenOutput(file),
        Request::WriteOutput(1, 20),
        Request::CloseOutput(1, 5, 3),
        Request::End(ending.into()),
    ];
    requests.iter().map(channel::encode).collect()
}

/// Changes some bytes, or the order of the requests, or adds one that would be another session's to make.
fn damage(requests: &mut Vec<Vec<u8>>, foreign: &InputFile, rng: &mut Rng) {
    let [one, other] = [(); 2].map(|()| rng.usize(..requests.len()));
    let at = rng.usize(..requests[one].len());
    let folders =
        ["..", "../x=1", "a=1/../..", "/a=1", "_staging-x=1", ".a=1", "_SUCCESS", "a/b", "a=\n", "b=2"];
    let (folder, extension) =
        (rng.choice(folders).map(Into::into), rng.choice(["", "/../x", ".exe"]).unwrap().into());
    let stray = match rng.u8(..4) {
        0 => Request::OpenInput(foreign.clone()),
        1 => Request::StartFetch(rng.usize(..20), foreign.clone(), 0..1),
        2 => Request::Code(Digest::of("another job"), Role::Job),
        _ => Request::OpenOutput(OutputFile { folder, extension }),
    };
    match rng.u8(..7) {
        0 => requests.swap(one, other),
        1 => requests.insert(one, requests[other].clone()),
        2 => requests.insert(one, channel::encode(&stray)),
        3 => requests[one] = channel::encode(&stray),
        4 => requests[one][at] = rng.u8(..),
        5 => requests[one][at] ^= 1 << rng.u8(..8),
        _ => *requests[one].last_mut().unwrap() = rng.u8(..20),
    }
}

/// Answers as a session would, and fails the test if the runner gets a descriptor for the file with the inode `secret`.
fn converse(session: &Session, plan: &TaskContext, mut bytes: &[u8], secret: u64) -> Result<Done> {
    let (mut broker, (memory, _)) = (Broker::new(session)?, SharedMemory::create().unwrap());
    loop {
        match channel::decode(&mut bytes, 1 << 20).map_err(fault)? {
            Request::End(ending) => {
                return Ok(results::task((plan, TASK), ending.outcome?, &mut broker, session.watchdog)?.0);
            }
            request => {
                let (_, file) = broker.answer(request, &memory)?;
                assert!(file.is_none_or(|file| file.metadata().unwrap().ino() != secret));
            }
        }
    }
}

#[test]
fn no_message_reaches_beyond_its_session() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let (root, _entered) = (folder.path(), runtime.enter());
    let staging_folder = path::staging_folder("out", JOB);
    ["scratch", &staging_folder].iter().for_each(|name| std::fs::create_dir_all(root.join(name)).unwrap());
    ["in0", "in1", "side"].iter().for_each(|name| std::fs::write(root.join(name), "12345").unwrap());
    let stores = Stores::open(&[("home".into(), StoreConfig::Folder { root: root.into() })].into()).unwrap();
    let [input, foreign] = ["in0", "in1"].map(|name| {
        runtime.block_on(stores.get("home").unwrap().stat(name)).unwrap().unwrap().to_input("home", name)
    });
    let secret = root.join("in1").metadata().unwrap().ino();

    let (plan, scratch) = (Arc::new(plan()), ScratchFolder::unlimited(root.join("scratch")));
    let attempt = AttemptId { boot: 0, serial: 0 };
    let staging = || AttemptStaging::new(&stores, plan.clone(), (TASK, None), attempt, Default::default());
    let (runners, watchdog) = (Runners::new(true), Watchdog::new(Arc::default(), Default::default()));
    let mut session = Session::new(&runners, &plan.tenant, &watchdog, Size::mib(64));
    (session.scratch, session.map_output) = (Some(scratch.clone()), Some(scratch.clone()));
    session.output = Some(&staging);
    session.allow_inputs(&stores, [&input]);
    session.hand(Arc::new(root.join("side")), 5);

    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..3000 {
        let (mut requests, rng) = (honest_requests(&input), &mut Rng::with_seed(seed));
        (0..seed.min(rng.u64(1..4))).for_each(|_| damage(&mut requests, &foreign, rng));
        match converse(&session, &plan, &requests.concat(), secret) {
            Ok(done) => {
                for file in &done.task_result().unwrap().files {
                    assert_eq!(path::clean(&file.name).as_ref(), Ok(&file.name), "seed {seed}");
                    assert!(!file.name.split('/').any(path::is_hidden), "seed {seed}: {}", file.name);
                }
                accepted += 1;
                let _ = std::fs::remove_dir_all(root.join(path::attempt_folder("out", JOB, attempt)));
            }
            Err(failure) => {
                assert!(seed > 0, "{failure}");
                refused += 1;
            }
        }
        // The root, its three files, and the three folders.
        assert_eq!(walkdir::WalkDir::new(root).into_iter().count(), 7, "seed {seed} left or removed a file");
    }
    assert!(accepted > 50 && refused > 1000, "{accepted} accepted, {refused} refused");
}
