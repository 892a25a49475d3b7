//! What each coordinator on a journal leaves to the next, so that running attempts can carry on: the history that they
//! belong to, and the workers that may be running them.

use std::collections::BTreeMap;

use shufflebox_protocol::ids::{Digest, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::Epoch;
use url::Url;

use crate::journal::{Batch, Journal, JournalError, Table};

/// Holds a random seed, which is made at the first start and again after a restore from a backup.
const HISTORY: Table<Secret> = Table::new("history");
const SEED_KEY: &str = "seed";
/// The URL of each registered worker, by its id.
pub const WORKERS: Table<Url> = Table::new("workers");

/// What a coordinator takes over as it starts.
pub struct Succession {
    /// Its own epoch.
    pub epoch: Epoch,
    /// The key for attempts' tokens. It is derived from the seed and the join token, so that a copy of the journal is
    /// not enough to forge a token.
    pub token_key: Secret,
    /// The workers that were registered with the last coordinator.
    pub workers: BTreeMap<WorkerId, Url>,
}

impl Succession {
    /// Reads it from the journal, and starts a history if that has none.
    pub fn open(journal: &Journal, boot: u32, join_token: &Secret) -> Result<Self, JournalError> {
        let seed = journal.get(HISTORY, SEED_KEY)?.unwrap_or_else(|| {
            let seed = Secret::random();
            journal.put(HISTORY, SEED_KEY, &seed);
            seed
        });
        let history =
            u64::from_le_bytes(*Digest::of(seed.expose()).0.first_chunk().expect("it has 32 bytes"));
        let workers =
            journal.load(WORKERS)?.into_iter().filter_map(|(id, url)| Some((id.parse().ok()?, url)));
        Ok(Self {
            epoch: Epoch { history, boot },
            token_key: Digest::of(format!("{}.{}", seed.expose(), join_token.expose())).to_string().into(),
            workers: workers.collect(),
        })
    }
}

/// Adds to `batch` what makes the next start begin a new history, in which no earlier attempt or token counts.
pub fn end_history(journal: &Journal, batch: &mut Batch) -> Result<(), JournalError> {
    batch.remove(HISTORY, SEED_KEY);
    for (id, _) in journal.load(WORKERS)? {
        batch.remove(WORKERS, &id);
    }
    Ok(())
}
