//! The life of a coordinator whose journal is in PostgreSQL: it stands by, leads for a term, and stands by again.
//!
//! ```text
//!  join ─▶ stand by ── the lease is free ─▶ recover from the journal ─▶ lead
//!             ▲                                                          │
//!             └──────────── the lease lapses, or is taken ───────────────┘
//! ```
//!
//! Each term starts from the journal alone, as a restart does. So a failover has no path of its own, and an outage of
//! the database is a failover that takes longer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use shufflebox_storage::Fence;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::app::{App, Setup};
use crate::heartbeat::{Heartbeat, Heartbeats, SHARE_IT};
use crate::journal::postgres::{Candidate, ClusterState, Lease};
use crate::journal::{Journal, JournalError};
use crate::role::Role;
use crate::store_key::StoreKeys;

/// How often a standby looks at the lease.
const WATCH_EVERY: Duration = Duration::from_millis(250);
const BEAT_EVERY: Duration = Duration::from_secs(1);
/// A leader that has renewed its lease this often has surely written a heartbeat too.
const RENEWALS_WITHOUT_BEAT: i64 = 6;

/// One coordinator's part in choosing the leader.
pub struct Election {
    setup: Arc<Setup>,
    candidate: Candidate,
    role: Role,
    /// How many writes the journal had at the end of this coordinator's last term.
    acknowledged: i64,
}

/// A time in which this coordinator leads.
struct Term {
    leading: BoxFuture<'static, Result<(), JournalError>>,
    lease: Arc<Lease>,
    _heartbeat: AbortOnDropHandle<()>,
}

impl Election {
    /// Returns once the coordinator has its first role. The future then takes turns with the other coordinators, until
    /// this one is stopped or cannot go on.
    pub async fn join(
        setup: Arc<Setup>,
        candidate: Candidate,
        role: Role,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
        let mut election = Self { setup, candidate, role, acknowledged: 0 };
        let term = election.find_first_role().await?;
        Ok(election.run(term))
    }

    /// Leads if nobody else does. Otherwise waits for the leader's heartbeat, checks that this coordinator has the same
    /// data folder and secrets, and stands by.
    async fn find_first_role(&mut self) -> anyhow::Result<Option<Term>> {
        let (first_beats, first_state) = self.observe()?;
        loop {
            let (beats, state) = self.observe()?;
            if let Some(term) = self.lead_if_free(&state).await? {
                return Ok(Some(term));
            }
            match beats.components.as_ref().filter(|_| beats.have_changed_since(&first_beats)) {
                Some(leaders) if leaders.store_key.is_some() => {
                    self.check_secrets(leaders)?;
                    self.role.stand_by(state.leader);
                    return Ok(None);
                }
                // The leader is still recovering.
                Some(_) => {}
                None => {
                    let since = if state.epoch == first_state.epoch { first_state.renewals } else { 0 };
                    ensure!(
                        state.renewals - since < RENEWALS_WITHOUT_BEAT,
                        "{}: it does not show what the leader writes. {SHARE_IT}",
                        self.setup.unusable()
                    );
                }
            }
            sleep(WATCH_EVERY).await;
        }
    }

    async fn run(mut self, mut term: Option<Term>) -> anyhow::Result<()> {
        loop {
            if let Some(term) = term.take() {
                let outcome = term.leading.await;
                self.resign(&term.lease);
                match outcome {
                    Err(JournalError::Deposed) => tracing::warn!("the lease has ended"),
                    outcome => return Ok(outcome?),
                }
            }
            match self.stand_by().await? {
                None => return Ok(()),
                next => term = next,
            }
        }
    }

    /// Points clients to the leader until this coordinator's turn comes. None if it is stopped first.
    async fn stand_by(&mut self) -> anyhow::Result<Option<Term>> {
        let mut was_away = false;
        while self.role.unless_stopping(sleep(WATCH_EVERY)).await.is_some() {
            match self.watch().await {
                Ok(None) => was_away = false,
                Err(error) if is_transient(&error) => {
                    if !std::mem::replace(&mut was_away, true) {
                        tracing::warn!("{error:#}; trying again");
                    }
                }
                outcome => return outcome,
            }
        }
        Ok(None)
    }

    async fn watch(&mut self) -> anyhow::Result<Option<Term>> {
        let state = self.candidate.observe()?;
        if !self.candidate.is_free(&state) {
            self.role.stand_by(state.leader);
            return Ok(None);
        }
        self.role.stand_by(None);
        let (_, state) = self.observe()?;
        self.lead_if_free(&state).await
    }

    /// Reads the data folder and then the database, and refuses them unless they belong together.
    fn observe(&mut self) -> anyhow::Result<(Heartbeats, ClusterState)> {
        let read = || block_in_place(|| Heartbeats::read(&self.setup.data_dir));
        let (mut beats, state) = (read()?, self.candidate.observe()?);
        let acknowledged = self.acknowledged.max(beats.components.as_ref().map_or(0, |beat| beat.writes));
        // A new cluster's first leader may have started between the two reads.
        if beats.components.is_none() {
            beats = read()?;
        }
        beats.check_cluster(&state.id, state.writes == 0).with_context(|| self.setup.unusable())?;
        ensure!(
            state.writes >= acknowledged,
            "the database has gone back in time: {acknowledged} writes were acknowledged, and it has {}. To go on from \
             what it has, back the cluster up, and restore that into a new database and a new folder",
            state.writes
        );
        Ok((beats, state))
    }

    /// A standby with other tokens or another key would turn every worker away on the day that it took over.
    fn check_secrets(&self, leaders: &Heartbeat) -> anyhow::Result<()> {
        ensure!(
            leaders.tokens == Some(self.setup.tokens.digest()),
            "the leader has another admin token or join token: give all coordinators the same, and stop them all to \
             change one"
        );
        let Setup { data_dir, store_key, .. } = &*self.setup;
        let needed = leaders.store_key.iter().cloned().collect();
        StoreKeys::find(data_dir, store_key.as_ref())?.require(&needed, data_dir, "The leader has it")
    }

    async fn lead_if_free(&mut self, state: &ClusterState) -> anyhow::Result<Option<Term>> {
        if !self.candidate.is_free(state) {
            return Ok(None);
        }
        let Some(lease) = self.candidate.take(state)? else { return Ok(None) };
        tracing::info!(epoch = lease.epoch(), "taking the lead");
        match self.recover(&state.id, lease.clone()).await {
            Ok(term) => Ok(Some(term)),
            Err(error) => {
                let has_lapsed = !lease.is_held();
                self.resign(&lease);
                if has_lapsed { Ok(None) } else { Err(error) }
            }
        }
    }

    async fn recover(&self, cluster: &str, lease: Arc<Lease>) -> anyhow::Result<Term> {
        let first = Heartbeat {
            cluster: cluster.into(),
            epoch: lease.epoch(),
            writes: lease.writes(),
            tokens: Some(self.setup.tokens.digest()),
            ..Heartbeat::default()
        };
        // Write the heartbeat first, so that the data folder is marked before the journal has any write.
        let marked = block_in_place(|| first.write(&self.setup.data_dir));
        // If the folder is marked already, a failure is ignored: its disk may be full, and users need a leader to free
        // space.
        if lease.writes() == 0 {
            marked.with_context(|| self.setup.unusable())?;
        }
        let latest = Arc::new(Mutex::new(first));
        let beating = tokio::spawn(keep_beating(self.setup.clone(), lease.clone(), latest.clone()));
        let _heartbeat = AbortOnDropHandle::new(beating);
        let app = App::open(&self.setup, Journal::under_lease(&lease)?).await?;
        latest.lock().store_key = Some(app.registry.store_key().clone());
        Ok(Term { leading: Box::pin(self.role.lead(app)), lease, _heartbeat })
    }

    fn resign(&mut self, lease: &Lease) {
        self.acknowledged = lease.writes();
        self.candidate.release(lease);
    }
}

/// Whether the error is the database's or the shared file system's, either of which may come back.
fn is_transient(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.is::<io::Error>() || matches!(cause.downcast_ref(), Some(JournalError::Database(_)))
    })
}

async fn keep_beating(setup: Arc<Setup>, lease: Arc<Lease>, latest: Arc<Mutex<Heartbeat>>) {
    let mut was_failing = false;
    for beat in 1.. {
        sleep(BEAT_EVERY).await;
        if !lease.is_held() {
            return;
        }
        let heartbeat = Heartbeat { beat, writes: lease.writes(), ..latest.lock().clone() };
        let outcome = block_in_place(|| heartbeat.write(&setup.data_dir));
        if let (Err(error), false) = (&outcome, was_failing) {
            tracing::warn!("cannot write to the data folder, so no standby can start: {error}");
        }
        was_failing = outcome.is_err();
    }
}
