//! The journal's entries in PostgreSQL, where several coordinators can reach them.
//!
//! Only the holder of the [lease](lease) writes. Each batch is one statement, so a leader that freezes leaves no
//! transaction open. That statement checks the epoch, and its own place in the order of writes. It also keeps the sum of
//! all entries' checksums, by which a row that was lost, changed or put back is noticed.

mod address;
mod connection;
mod lease;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::secret::Secret;
use shufflebox_storage::Fence;
use tokio::task::block_in_place;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

pub use self::address::PostgresAddress;
use self::connection::{Connection, PATIENCE, Parameters, Reconnecting, block_on};
pub use self::lease::{Candidate, ClusterState, Lease};
use super::snapshot::Import;
use super::writer::{History, Storage};
use super::{Batch, EncodedVisitor, JournalError};

/// The lease has its own row, apart from the row that each write locks, so that a long write delays no renewal. Keys
/// are bytes, which sort alike whatever the database's collation.
const TABLES: &str = "
    CREATE TABLE shufflebox_journal (key bytea PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE shufflebox_cluster (
        id text PRIMARY KEY, epoch bigint NOT NULL, writes bigint NOT NULL, checksum numeric NOT NULL
    );
    CREATE TABLE shufflebox_lease (epoch bigint PRIMARY KEY, renewals bigint NOT NULL, leader text, holder text);
    INSERT INTO shufflebox_lease VALUES (0, 0, NULL, NULL)";

/// An expression that makes its transaction wait for the disk, even where the server's default is not to.
const DURABLY: &str = "CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// An aggregate over rows that have a `key` and a `value`. It is a sum, so a write updates it without a scan.
const CHECKSUM: &str =
    "coalesce(sum(('x' || encode(substr(sha256(key || value), 1, 8), 'hex'))::bit(64)::bigint), 0)";

const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAGE_ENTRIES: i64 = 4096;
/// How much an import sends at a time.
const IMPORT_BYTES: usize = 4 << 20;

/// Begins a transaction, and in it makes the tables of a new cluster unless they are there.
fn create_tables(connection: &Connection) -> Result<(), JournalError> {
    // The lock keeps apart coordinators that start at once. Its number is arbitrary.
    connection.execute(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(7070), {DURABLY}"
    ))?;
    if !has_tables(connection)? {
        let id = Secret::random();
        let id = &id.expose()[..16];
        connection.execute(&format!("{TABLES}; INSERT INTO shufflebox_cluster VALUES ('{id}', 0, 0, 0)"))?;
    }
    Ok(())
}

fn has_tables(connection: &Connection) -> Result<bool, JournalError> {
    let query = "SELECT FROM pg_class WHERE relname = 'shufflebox_cluster' AND pg_table_is_visible(oid)";
    Ok(!block_on(connection.query(query, &[], PATIENCE))?.is_empty())
}

/// Stores a batch as write number `number` of the journal. False if the epoch has changed, or if that is not the next write.
///
/// A repeat of the latest write is accepted, because its first reply may be lost. A copy that arrives after a later
/// write is refused.
fn store(
    batch: &Batch,
    epoch: i64,
    number: i64,
    query: impl FnOnce(&str, Parameters) -> Result<Vec<Row>, JournalError>,
) -> Result<bool, JournalError> {
    let statement = format!(
        "WITH allowed AS (
            UPDATE shufflebox_cluster SET writes = $2, checksum = CASE writes WHEN $2 THEN checksum ELSE checksum
                - (SELECT {CHECKSUM} FROM shufflebox_journal WHERE key = ANY ($3 || $5))
                + (SELECT {CHECKSUM} FROM unnest($3, $4) AS added (key, value)) END
            WHERE epoch = $1 AND writes IN ($2 - 1, $2) RETURNING {DURABLY}
        ), put AS (
            INSERT INTO shufflebox_journal SELECT * FROM unnest($3, $4) WHERE EXISTS (SELECT FROM allowed)
            ON CONFLICT (key) DO UPDATE SET value = excluded.value
        ), removed AS (
            DELETE FROM shufflebox_journal WHERE key = ANY ($5) AND EXISTS (SELECT FROM allowed)
        )
        SELECT FROM allowed"
    );
    let (mut keys, mut values, mut removed) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in &batch.0 {
        match value {
            Some(value) => {
                keys.push(key.as_bytes());
                values.push(value.as_slice());
            }
            None => removed.push(key.as_bytes()),
        }
    }
    let parameters: Parameters = &[
        (&epoch, Type::INT8),
        (&number, Type::INT8),
        (&keys, Type::BYTEA_ARRAY),
        (&values, Type::BYTEA_ARRAY),
        (&removed, Type::BYTEA_ARRAY),
    ];
    Ok(!query(&statement, parameters)?.is_empty())
}

/// Checks the entries against the stored checksum. The server reads all of them for this.
fn verify(query: impl FnOnce(&str) -> Result<Vec<Row>, JournalError>) -> Result<(), JournalError> {
    let statement = format!(
        "SELECT FROM shufflebox_cluster WHERE checksum = (SELECT {CHECKSUM} FROM shufflebox_journal)"
    );
    if query(&statement)?.is_empty() {
        return Err(JournalError::Damaged("the rows in its database do not have their checksum".into()));
    }
    Ok(())
}

fn entry_of(row: &Row) -> (String, &[u8]) {
    (String::from_utf8_lossy(row.get(0)).into(), row.get(1))
}

/// A leader's connection, on which a statement is tried until it succeeds or the lease ends.
pub struct Session {
    lease: Arc<Lease>,
    database: Mutex<Reconnecting>,
}

impl Session {
    pub fn new(lease: &Arc<Lease>) -> Self {
        Self { lease: lease.clone(), database: Reconnecting::to(&lease.address).into() }
    }

    pub fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    pub fn verify(&self) -> Result<(), JournalError> {
        block_in_place(|| verify(|statement| self.query(statement, &[])))
    }

    fn query(&self, statement: &str, parameters: Parameters) -> Result<Vec<Row>, JournalError> {
        let (started, mut has_warned) = (Instant::now(), false);
        while self.lease.is_held() {
            // The limit grows, so that a statement which is merely slow gets through in the end.
            let limit = FIRST_TIMEOUT + started.elapsed();
            let outcome = self.database.lock().call(async |connection| {
                tokio::select! {
                    outcome = connection.query(statement, parameters, limit) => outcome,
                    () = self.lease_ended() => Err(JournalError::Deposed),
                }
            });
            match outcome {
                Err(error @ JournalError::Database(_)) if !has_warned => {
                    tracing::warn!("{error}; trying again")
                }
                Err(JournalError::Database(_)) => std::thread::sleep(RETRY_PAUSE),
                outcome => return outcome,
            }
            has_warned = true;
        }
        Err(JournalError::Deposed)
    }

    async fn lease_ended(&self) {
        while self.lease.is_held() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Visits the entries from the full key `first` on. Pages start small and grow, as most scans stop early.
    pub fn scan<E: From<JournalError>>(&self, first: &str, visit: &mut EncodedVisitor<E>) -> Result<(), E> {
        let query = "SELECT key, value FROM shufflebox_journal WHERE key >= $1 ORDER BY key LIMIT $2";
        let (mut from, mut limit) = (first.as_bytes().to_vec(), 1i64);
        loop {
            let page = block_in_place(|| self.query(query, &[(&from, Type::BYTEA), (&limit, Type::INT8)]))?;
            for (key, value) in page.iter().map(entry_of) {
                if visit(&key, value)?.is_break() {
                    return Ok(());
                }
            }
            let Some(last) = page.get(limit as usize - 1) else { return Ok(()) };
            (from, limit) = ([last.get::<_, &[u8]>(0), &[0]].concat(), MAX_PAGE_ENTRIES.min(4 * limit));
        }
    }
}

impl Storage for Session {
    /// Old values stay in the database's own files and backups for as long as it keeps them.
    fn store(&mut self, batch: Batch, _: History) -> Result<(), JournalError> {
        let number = self.lease.writes() + 1;
        if !store(&batch, self.lease.epoch, number, |statement, values| self.query(statement, values))? {
            self.lease.end();
            return Err(JournalError::Deposed);
        }
        self.lease.writes.store(number, Relaxed);
        Ok(())
    }

    fn upkeep(&mut self) -> Result<(), JournalError> {
        if self.lease.is_held() { Ok(()) } else { Err(JournalError::Deposed) }
    }
}

/// Visits all entries as they are at one moment, whether or not a coordinator is writing. Gives the cluster's id.
pub fn export(
    address: &PostgresAddress,
    mut visit: impl FnMut(String, &[u8]) -> Result<(), JournalError>,
) -> Result<String, JournalError> {
    let connection = Connection::open(address)?;
    if !has_tables(&connection)? {
        return Err(JournalError::Database("it holds no journal".into()));
    }
    verify(|statement| block_on(connection.query(statement, &[], PATIENCE)))?;
    connection.for_each_row("SELECT key, value FROM shufflebox_journal ORDER BY key", |row| {
        let (key, value) = entry_of(&row);
        visit(key, value)
    })?;
    Ok(identify(&connection)?.0)
}

/// The cluster's id, and whether no coordinator has led it and no backup has filled it.
fn identify(connection: &Connection) -> Result<(String, bool), JournalError> {
    let query = "SELECT id, epoch = 0 AND writes = 0 FROM shufflebox_cluster";
    let rows = block_on(connection.query(query, &[], PATIENCE))?;
    let row = rows.first().ok_or_else(|| JournalError::Damaged("its lease is missing".into()))?;
    Ok((row.get(0), row.get(1)))
}

/// A new journal that is being filled from a backup, in one transaction.
pub struct PostgresImport {
    connection: Connection,
    /// The id of the new cluster.
    pub cluster: String,
    batch: Batch,
    batch_bytes: usize,
    writes: i64,
}

impl PostgresImport {
    /// Refuses a database that has a journal.
    pub fn start(address: &PostgresAddress) -> Result<Self, JournalError> {
        let connection = Connection::open(address)?;
        create_tables(&connection)?;
        let (cluster, is_unused) = identify(&connection)?;
        let import = Self { connection, cluster, batch: Batch::default(), batch_bytes: 0, writes: 0 };
        if is_unused { Ok(import) } else { Err(Self::occupied()) }
    }

    fn occupied() -> JournalError {
        JournalError::Database("it has a journal already, and a restore needs one without".into())
    }

    fn send_batch(&mut self) -> Result<(), JournalError> {
        let batch = std::mem::take(&mut self.batch);
        (self.batch_bytes, self.writes) = (0, self.writes + 1);
        let query = |statement: &str, values: Parameters| {
            block_on(self.connection.query(statement, values, PATIENCE))
        };
        if store(&batch, 0, self.writes, query)? { Ok(()) } else { Err(Self::occupied()) }
    }
}

impl Import for PostgresImport {
    fn set(&mut self, full_key: String, value: Option<Vec<u8>>) -> Result<(), JournalError> {
        self.batch_bytes += full_key.len() + value.as_ref().map_or(0, Vec::len);
        self.batch.0.insert(full_key, value);
        if self.batch_bytes >= IMPORT_BYTES { self.send_batch() } else { Ok(()) }
    }

    fn commit(mut self: Box<Self>) -> Result<(), JournalError> {
        self.send_batch()?;
        self.connection.execute("COMMIT")
    }
}
