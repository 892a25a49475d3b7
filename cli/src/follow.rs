//! Following a job to its end: the progress display, and riding out a coordinator's restart.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use shufflebox_protocol::api::{JobStatus, PhaseStatus};
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::units::Span;

use crate::report;
use crate::terminal::{Event, one_line, say};

/// The timeout for a request, which a frozen or disconnected coordinator would otherwise leave hanging.
const SILENCE: Duration = Duration::from_secs(30);

/// Waits for one job on behalf of a command, and shows its progress.
pub struct Follower<'a> {
    client: &'a Client,
    /// How long the coordinator may be away.
    patience: Duration,
    display: ProgressBar,
    quiet: bool,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, patience: Duration, quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}").expect("the template is valid");
        // The spinner hides itself if stderr is not a terminal.
        let display =
            if quiet { ProgressBar::hidden() } else { ProgressBar::new_spinner().with_style(style) };
        Self { client, patience, display, quiet }
    }

    pub async fn until_finished(&self, mut status: JobStatus) -> Result<JobStatus, ClientError> {
        let interval = Span(Duration::from_millis(if self.display.is_hidden() { 2000 } else { 200 }));
        let (mut told, mut emitted) = (None, None);
        while !status.state.is_finished() {
            if emitted.as_ref() != Some(&status) {
                Event::Progress { job: emitted.insert(status.clone()) }.emit();
            }
            let wait = || answered(self.client, self.client.wait(status.id, interval));
            status = self.persist(ClientError::is_transient, wait).await?;
            self.display.set_message(picture(&status));
            if self.display.is_hidden()
                && !self.quiet
                && status.waiting_for.is_some()
                && status.waiting_for != told
            {
                told = status.waiting_for.clone();
                say(report::headline(&status));
            }
        }
        Ok(status)
    }

    /// Retries a request while its error is transient, for up to `patience`.
    pub async fn persist<T, F: Future<Output = Result<T, ClientError>>>(
        &self,
        is_transient: fn(&ClientError) -> bool,
        request: impl Fn() -> F,
    ) -> Result<T, ClientError> {
        let mut failing_since = None;
        loop {
            let error = match request().await {
                Err(error) if is_transient(&error) => error,
                result => return result,
            };
            if failing_since.is_none() && !self.quiet && error.is_unanswered() {
                self.display
                    .suspend(|| say(format_args!("{error}; trying again for {}", Span(self.patience))));
            }
            let away = failing_since.get_or_insert_with(Instant::now).elapsed();
            if away >= self.patience {
                return Err(error);
            }
            tokio::time::sleep((away / 4).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        }
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        self.display.finish_and_clear();
    }
}

/// Puts a timeout on a request that a live coordinator answers at once.
pub async fn answered<T>(
    client: &Client,
    request: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, ClientError> {
    let silent =
        |_| ClientError::Unreachable { url: client.url().clone(), cause: "it does not answer".into() };
    tokio::time::timeout(SILENCE, request).await.map_err(silent)?
}

/// The job's state, and a bar for each phase of the stages that are running.
fn picture(status: &JobStatus) -> String {
    const MOST_STAGES: usize = 4;
    let started = || status.stages.iter().enumerate().filter(|(_, stage)| !stage.phases.is_empty());
    let running = started().filter(|(_, stage)| stage.phases.iter().any(|phase| phase.done < phase.tasks));
    let mut shown: Vec<_> = running.take(MOST_STAGES).collect();
    if shown.is_empty() {
        shown.extend(started().next_back());
    }
    let mut text = one_line(report::headline(status));
    for (index, stage) in shown {
        if status.stages.len() > 1 {
            text += &format!("\n {} of {}", one_line(report::stage_title(index, stage)), status.stages.len());
        }
        text.extend(stage.phases.iter().map(bar));
    }
    text
}

fn bar(phase: &PhaseStatus) -> String {
    const WIDTH: usize = 30;
    let progress = phase.progress.clamp(0.0, 1.0);
    let filled = (progress * WIDTH as f32) as usize;
    let (name, bar) = (phase.phase.name(), "█".repeat(filled) + &"░".repeat(WIDTH - filled));
    let PhaseStatus { done, tasks, running, .. } = phase;
    format!("\n  {name:<6} {bar} {:>3.0}%  {done}/{tasks} tasks, {running} running", progress * 100.0)
}
