//! The lease, by which one of the coordinators on a database leads.
//!
//! ```text
//!  the leader sends a renewal ├── it may act for HOLD_TIME ──────────┤
//!  a standby first sees that renewal   ├── it waits for LAPSE_TIME ──────────┤ and takes the next epoch
//! ```
//!
//! Each side measures time by its own clock, so no two clocks need agree. The journal is safe even if a clock runs
//! wrongly, because each write checks the epoch.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use shufflebox_protocol::secret::Secret;
use shufflebox_storage::Fence;
use tokio_postgres::types::Type;
use url::Url;

use super::connection::{Connection, Reconnecting};
use super::{DURABLY, PostgresAddress, create_tables};
use crate::journal::JournalError;

const RENEW_EVERY: Duration = Duration::from_secs(1);
const HOLD_TIME: Duration = Duration::from_secs(7);
const LAPSE_TIME: Duration = Duration::from_secs(8);
/// Short enough that a renewal which hangs on a dead connection leaves time for another.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// What the database says of its cluster, at one moment.
#[derive(Clone, Debug)]
pub struct ClusterState {
    /// Made at random, along with the tables.
    pub id: String,
    /// How many batches the journal has stored.
    pub writes: i64,
    /// How many times the lease has been taken.
    pub epoch: i64,
    /// How many times it has been renewed in this epoch.
    pub renewals: i64,
    /// The URL of its holder, who may be dead. None if it has been given up.
    pub leader: Option<Url>,
    /// The [`Candidate::id`] of the last to take it.
    holder: Option<String>,
}

/// A coordinator that watches the lease, and takes it when it is free.
pub struct Candidate {
    address: PostgresAddress,
    database: Reconnecting,
    url: Url,
    /// The latest epoch and renewal, and when they were first seen.
    sighting: Option<((i64, i64), Instant)>,
    /// A random id. This candidate may retake a lease under this id at once: either it has stepped down since, or it
    /// never got the reply that it had won.
    id: String,
}

impl Candidate {
    /// Connects, and makes the tables if they are missing. `url` is where clients reach this coordinator.
    pub fn new(address: &PostgresAddress, url: Url) -> Result<Self, JournalError> {
        let connection = Connection::open(address)?;
        create_tables(&connection)?;
        connection.execute("COMMIT")?;
        let database = Reconnecting::to(address);
        Ok(Self {
            address: address.clone(),
            database,
            url,
            sighting: None,
            id: Secret::random().expose().into(),
        })
    }

    /// Reads the cluster's state.
    pub fn observe(&mut self) -> Result<ClusterState, JournalError> {
        let query = "SELECT id, writes, lease.epoch, renewals, leader, holder FROM shufflebox_cluster, shufflebox_lease lease";
        let rows = self.database.call(async |it| it.query(query, &[], CALL_TIMEOUT).await)?;
        let [row] = &rows[..] else { return Err(JournalError::Damaged("its lease is missing".into())) };
        let leader = row.get::<_, Option<&str>>(4).and_then(|url| url.parse().ok());
        let state = ClusterState {
            id: row.get(0),
            writes: row.get(1),
            epoch: row.get(2),
            renewals: row.get(3),
            leader,
            holder: row.get(5),
        };
        let renewal = (state.epoch, state.renewals);
        if self.sighting.is_none_or(|(seen, _)| seen != renewal) {
            self.sighting = Some((renewal, Instant::now()));
        }
        Ok(state)
    }

    /// Whether nobody can be acting under the lease, as `state` has just shown it.
    pub fn is_free(&self, state: &ClusterState) -> bool {
        state.leader.is_none()
            || state.holder.as_ref() == Some(&self.id)
            || self.sighting.is_some_and(|(_, since)| since.elapsed() > LAPSE_TIME)
    }

    /// Takes a free lease, unless it has been renewed or taken since `state` was read.
    pub fn take(&mut self, state: &ClusterState) -> Result<Option<Arc<Lease>>, JournalError> {
        // The second update waits for any write that has passed its check of the epoch, and fails all later ones.
        let statement = format!(
            "WITH taken AS (
                UPDATE shufflebox_lease SET epoch = epoch + 1, renewals = 0, leader = $3, holder = $4
                WHERE epoch = $1 AND renewals = $2 RETURNING epoch
            )
            UPDATE shufflebox_cluster SET epoch = taken.epoch FROM taken RETURNING writes, {DURABLY}"
        );
        let (url, sent_at) = (self.url.as_str(), uptime());
        let parameters = [
            (&state.epoch as _, Type::INT8),
            (&state.renewals as _, Type::INT8),
            (&url as _, Type::TEXT),
            (&self.id as _, Type::TEXT),
        ];
        let rows = self.database.call(async |it| it.query(&statement, &parameters, CALL_TIMEOUT).await)?;
        let Some(row) = rows.first() else { return Ok(None) };
        let lease = Arc::new(Lease {
            address: self.address.clone(),
            epoch: state.epoch + 1,
            writes: AtomicI64::new(row.get(0)),
            held_until: Mutex::new(sent_at + HOLD_TIME),
        });
        let (renewed, database) = (Arc::downgrade(&lease), Reconnecting::to(&self.address));
        std::thread::spawn(move || renew_while_held(&renewed, database));
        Ok(Some(lease))
    }

    /// Gives a lease up, so that the next leader need not wait for it to lapse.
    pub fn release(&mut self, lease: &Lease) {
        lease.end();
        let statement = "UPDATE shufflebox_lease SET leader = NULL WHERE epoch = $1";
        let parameters = [(&lease.epoch as _, Type::INT8)];
        if let Err(error) =
            self.database.call(async |it| it.query(statement, &parameters, CALL_TIMEOUT).await)
        {
            tracing::debug!("cannot give up the lease: {error}");
        }
    }
}

/// The right to lead for one epoch. A thread renews it for as long as it can.
pub struct Lease {
    pub(super) address: PostgresAddress,
    pub(super) epoch: i64,
    /// How many batches the journal is known to have stored.
    pub(super) writes: AtomicI64,
    /// The lease's deadline, as an [`uptime`]. Once it has passed, it is never extended.
    held_until: Mutex<Duration>,
}

impl Lease {
    /// How many batches the journal is known to have stored.
    pub fn writes(&self) -> i64 {
        self.writes.load(Relaxed)
    }

    pub(super) fn end(&self) {
        *self.held_until.lock() = Duration::ZERO;
    }

    fn renew(&self, database: &mut Reconnecting) -> Result<(), JournalError> {
        let statement = "UPDATE shufflebox_lease SET renewals = renewals + 1 WHERE epoch = $1 RETURNING 1";
        let (parameters, sent_at) = ([(&self.epoch as _, Type::INT8)], uptime());
        let is_ours =
            !database.call(async |it| it.query(statement, &parameters, CALL_TIMEOUT).await)?.is_empty();
        let mut held_until = self.held_until.lock();
        *held_until = if is_ours && uptime() < *held_until { sent_at + HOLD_TIME } else { Duration::ZERO };
        Ok(())
    }
}

impl Fence for Lease {
    fn epoch(&self) -> u64 {
        self.epoch.unsigned_abs()
    }

    fn is_held(&self) -> bool {
        let held_until = self.held_until.lock();
        uptime() < *held_until
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the lease of epoch {}", self.epoch)
    }
}

fn renew_while_held(lease: &Weak<Lease>, mut database: Reconnecting) {
    let mut was_failing = false;
    while let Some(lease) = lease.upgrade().filter(|lease| lease.is_held()) {
        let outcome = lease.renew(&mut database);
        if let (Err(error), false) = (&outcome, was_failing) {
            tracing::warn!("cannot renew the lease: {error}");
        }
        was_failing = outcome.is_err();
        std::thread::sleep(if was_failing { PAUSE_AFTER_FAILURE } else { RENEW_EVERY });
    }
}

/// The time since the machine started. Unlike an [`Instant`], it goes on while the machine is suspended.
fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("it is not negative")
}
