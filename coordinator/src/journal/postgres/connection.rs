//! Blocking connections to PostgreSQL, on which no call waits for ever.
//!
//! They keep no state in the server from one transaction to the next, not even a prepared statement. So they work
//! through a pooler.

use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::PostgresAddress;
use crate::journal::JournalError;

/// The timeout for calls that are not urgent.
pub const PATIENCE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The values of a statement's `$1`, `$2` and so on.
pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// One connection. Dropping it closes the socket, which rolls back an open transaction.
pub struct Connection {
    client: Client,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Connection {
    pub fn open(address: &PostgresAddress) -> Result<Self, JournalError> {
        let mut config = address.config.clone();
        // This limit is for each host, so that a dead one leaves time for the next.
        let for_each = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let in_all = for_each * (config.connect_timeout(for_each).get_hosts().len() as u32 + 1);
        let connect = async {
            let (client, socket) = config.connect(address.tls.clone()).await?;
            Ok(Self { client, _socket: AbortOnDropHandle::new(tokio::spawn(socket)) })
        };
        block_on(within(in_all, connect))
    }

    /// Runs statements that have no parameters and no result.
    pub fn execute(&self, statements: &str) -> Result<(), JournalError> {
        block_on(within(PATIENCE, self.client.batch_execute(statements)))
    }

    /// Runs one statement, in one round trip.
    pub async fn query(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
        limit: Duration,
    ) -> Result<Vec<Row>, JournalError> {
        within(limit, self.client.query_typed(statement, parameters)).await
    }

    /// Runs a query whose result may not fit in memory.
    pub fn for_each_row(
        &self,
        query: &str,
        mut visit: impl FnMut(Row) -> Result<(), JournalError>,
    ) -> Result<(), JournalError> {
        block_on(async {
            let no_parameters: [(i64, Type); 0] = [];
            let mut rows = pin!(within(PATIENCE, self.client.query_typed_raw(query, no_parameters)).await?);
            while let Some(row) = within(PATIENCE, rows.try_next()).await? {
                visit(row)?;
            }
            Ok(())
        })
    }
}

/// A connection that is opened when it is needed, and again after any error.
pub struct Reconnecting {
    address: PostgresAddress,
    connection: Option<Connection>,
}

impl Reconnecting {
    pub fn to(address: &PostgresAddress) -> Self {
        Self { address: address.clone(), connection: None }
    }

    /// Makes a call on the connection. A call that fails may have taken effect, or may still do so.
    pub fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&Connection) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        let open = self.connection.take().filter(|open| !open.client.is_closed());
        let connection = open.map_or_else(|| Connection::open(&self.address), Ok)?;
        let result = block_on(call(&connection))?;
        self.connection = Some(connection);
        Ok(result)
    }
}

/// Waits for a call, from any thread. Sockets and timers belong to a runtime of their own, so that a coordinator whose
/// other threads are all busy still renews its lease.
pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build();
        runtime.expect("a thread can be started")
    });
    tokio::task::block_in_place(|| RUNTIME.block_on(call))
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, JournalError> {
    match timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(|error| JournalError::Database(explain(error))),
        Err(_) => Err(JournalError::Database(format!("it has not answered for {} s", limit.as_secs()))),
    }
}

fn explain(error: tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return refusal.message().into();
    }
    let cause = format!("{:#}", anyhow::Error::from(error));
    if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
        format!("{cause}; add sslrootcert=FILE to the URL, with the authority that signed its certificate")
    } else if cause.contains("does not support TLS") {
        format!("{cause}; turn that on, or add sslmode=disable to the URL")
    } else if cause.contains("password missing") {
        format!("{cause}; set PGPASSWORD")
    } else {
        cause
    }
}
