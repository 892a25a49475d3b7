//! The heartbeat, by which coordinators on one database make sure that they share one data folder too.
//!
//! The leader rewrites a small file among the components, and one among the homes, every second. A data folder without
//! these files is not the cluster's, and one in which they do not change while the leader lives is a copy. They also
//! reveal a database that has lost writes, as the checkpoint does for a journal on disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use shufflebox_protocol::ids::Digest;
use shufflebox_storage::data_folder;

use crate::error::unless_missing;
use crate::store_key::KeyId;
use crate::{COMPONENTS, HOMES};

/// The file's name. Its drafts' names start with it too.
pub const FILE: &str = ".heartbeat";
/// The heartbeat file that is written last. It marks a data folder whose journal is in a database.
pub const MARK: &str = "components/.heartbeat";

/// The content of the files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The id of the cluster in the database.
    pub cluster: String,
    /// Its writer's epoch. It is 0 until a coordinator has led.
    pub epoch: u64,
    /// Counts the beats of that epoch.
    pub beat: u64,
    /// How many writes the journal had stored by then.
    pub writes: i64,
    /// A digest of the leader's admin and join tokens.
    pub tokens: Option<Digest>,
    /// The id of the leader's store key, once it has opened that.
    pub store_key: Option<KeyId>,
}

impl Heartbeat {
    pub fn write(&self, data_dir: &Path) -> io::Result<()> {
        for folder in [HOMES, COMPONENTS].map(|name| data_dir.join(name)) {
            data_folder::create(&folder)?;
            let draft = folder.join(format!("{FILE}.{}", self.epoch));
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()?;
            fs::rename(draft, folder.join(FILE))?;
        }
        Ok(())
    }

    fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(FILE);
        let read = || -> io::Result<_> {
            Ok(unless_missing(fs::read(&path))?.map(|json| serde_json::from_slice(&json)).transpose()?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

/// The heartbeats in a data folder, at one moment.
pub struct Heartbeats {
    pub components: Option<Heartbeat>,
    homes: Option<Heartbeat>,
}

impl Heartbeats {
    pub fn read(data_dir: &Path) -> anyhow::Result<Self> {
        let components = Heartbeat::read(&data_dir.join(COMPONENTS))?;
        Ok(Self { components, homes: Heartbeat::read(&data_dir.join(HOMES))? })
    }

    /// Whether both have been written since `earlier` was read.
    pub fn have_changed_since(&self, earlier: &Self) -> bool {
        self.components != earlier.components && self.homes != earlier.homes
    }

    /// Refuses a folder that is not the cluster's. `is_new` says that its journal has never been written to.
    pub fn check_cluster(&self, cluster: &str, is_new: bool) -> anyhow::Result<()> {
        match &self.components {
            None if is_new => Ok(()),
            None => bail!("it does not hold the cluster's components and homes. {SHARE_IT}"),
            Some(ours) if ours.cluster != cluster => bail!(
                "it belongs to a journal that this database does not have. Give the right --journal, or restore a \
                 backup into a new database and a new folder"
            ),
            // Restored homes may be copied in until the first start.
            Some(ours) if ours.epoch == 0 => Ok(()),
            Some(_) => {
                let has_homes = self.homes.as_ref().is_some_and(|homes| homes.cluster == cluster);
                ensure!(has_homes, "its {HOMES}/ does not hold the cluster's homes. {SHARE_IT}");
                Ok(())
            }
        }
    }
}

/// The advice for a data folder that is not shared.
pub const SHARE_IT: &str =
    "All coordinators with one --journal need the same --data-dir, on a file system that they share";
