//! A real worker whose runners act as if a job had escaped from WebAssembly, and could run any native code.
//!
//! A job's parameter `rogue` says what its map tasks do then. Other jobs run as usual.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::tls::Listen;
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::Resources;
use shufflebox_runner::message::{Ending, FileId, Order, Outcome, Request};
use shufflebox_runner::{Link, RUNNER_ARGUMENT};
use shufflebox_storage::output::OutputFile;
use shufflebox_worker::{
    Compiler, DEFAULT_COMPILE_MEMORY, DEFAULT_COMPILE_TIME, Runners, Worker, WorkerSettings,
};

/// Takes `COORDINATOR confined|unconfined --data-dir DIR`, or `--without-seccomp COMMAND…`.
fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments[0] == RUNNER_ARGUMENT {
        return shufflebox_runner::serve(carry_out);
    } else if arguments[0] == "--without-seccomp" {
        forbid_seccomp();
        panic!("{}", Command::new(&arguments[1]).args(&arguments[2..]).exec());
    }
    let (data_dir, token) = (PathBuf::from(&arguments[3]), std::env::var("SHUFFLEBOX_JOIN_TOKEN").unwrap());
    let settings = WorkerSettings {
        coordinator: Client::new(arguments[0].parse().unwrap(), token.into(), None).unwrap(),
        listen: Listen::loopback(),
        advertise: None,
        capacity: Resources { cores: 3, memory: Size::gib(4) },
        runners: Runners::new(arguments[1] == "confined"),
        compiler: Compiler::new(
            data_dir.join("cache"),
            Size::gib(1),
            DEFAULT_COMPILE_TIME,
            DEFAULT_COMPILE_MEMORY,
        ),
        side_file_bytes: Size::gib(1),
        profile: None,
        keeps_disk_reserve: true,
        data_dir,
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let worker = Worker::start(settings).await.unwrap();
        println!("{}", worker.url());
        worker.ended().await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    })
}

/// Makes this process like one in a container that allows no further seccomp filter.
fn forbid_seccomp() {
    let (rules, refuse) =
        ([(libc::SYS_seccomp, Vec::new())].into(), SeccompAction::Errno(libc::EPERM as u32));
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn carry_out(link: &Link, order: Order) -> Ending {
    let params = match &order {
        Order::Run(task) if task.id.phase == Phase::Map => task.plan.spec.params.clone(),
        _ => BTreeMap::new(),
    };
    let mut ending = shufflebox_runner::carry_out(link, order);
    match params.get("rogue").map_or("", String::as_str) {
        "escape" => {
            ending.outcome = Err(FailureKind::Guest.because(format_args!("got: [{}]", escapes(&params))))
        }
        "crash" => panic!("on purpose"),
        "hog" => loop {
            std::hint::black_box(vec![1u8; 16 << 20]).leak();
            std::thread::sleep(Duration::from_millis(5));
        },
        "blame-the-worker" => ending.outcome = Err(FailureKind::WorkerLost.because("a lie")),
        "ask-for-a-file" => drop(link.call(&Request::Open(FileId(99)))),
        "name-a-folder" => {
            let file = OutputFile { folder: Some("../../elsewhere".into()), extension: String::new() };
            drop(
                link.call(&Request::OpenOutput(file)).and_then(|_| link.call(&Request::CloseOutput(0, 0, 0))),
            );
        }
        "overcount" if let Ok(Outcome::Ran(report)) = &mut ending.outcome => {
            report.counters.input_bytes = u64::MAX
        }
        _ => {}
    }
    ending
}

/// Tries each way out, on what the test has set up for it, and names those that work.
fn escapes(params: &BTreeMap<String, String>) -> String {
    let worker = Pid::from_raw(params["worker"].parse().unwrap()).unwrap();
    let null = std::ptr::null_mut::<libc::c_void>();
    // SAFETY: seizing takes no pointers, and does not stop the worker. It is let go when this thread ends.
    let trace =
        || unsafe { libc::ptrace(libc::PTRACE_SEIZE, worker.as_raw_nonzero().get(), null, null) } == 0;
    let tries = [
        ("read the token", std::fs::read(&params["token"]).is_ok()),
        (
            "read the worker's environment",
            std::fs::read(format!("/proc/{}/environ", params["worker"])).is_ok(),
        ),
        ("read another's scratch", std::fs::read(&params["scratch"]).is_ok()),
        ("see that it exists", std::fs::metadata(&params["scratch"]).is_ok()),
        ("write a file", std::fs::write(format!("{}.new", params["token"]), "").is_ok()),
        (
            "connect",
            TcpStream::connect(&params["listener"]).and_then(|mut it| it.write_all(b"hello")).is_ok(),
        ),
        ("start a program", Command::new("/bin/true").status().is_ok()),
        ("signal", kill_process(worker, Signal::WINCH).is_ok()),
        ("trace", trace()),
    ];
    tries.iter().filter(|(_, worked)| *worked).map(|(what, _)| *what).collect::<Vec<_>>().join(", ")
}
