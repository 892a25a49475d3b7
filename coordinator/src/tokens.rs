//! The admin and join tokens. Tenants' tokens are in the registry.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::secret::Secret;
use shufflebox_storage::data_folder::DRAFT_PREFIX;

/// The two tokens that belong to whoever runs the cluster.
#[derive(Clone)]
pub struct OperatorTokens {
    /// Opens the whole API, and acts as the tenant `default`.
    pub admin: Secret,
    /// Lets a worker join and poll.
    pub join: Secret,
}

impl OperatorTokens {
    /// Takes each token that is given, and otherwise the one in the data folder, which the first start makes.
    pub fn open(data_dir: &Path, admin: Option<Secret>, join: Option<Secret>) -> anyhow::Result<Self> {
        let tokens = Self {
            admin: given_or_stored(data_dir, "admin", admin)?,
            join: given_or_stored(data_dir, "join", join)?,
        };
        ensure!(tokens.admin != tokens.join, "the admin token and the join token must differ");
        Ok(tokens)
    }

    /// What coordinators compare to see that they have the same tokens.
    pub fn digest(&self) -> Digest {
        Digest::of(format!("{} {}", self.admin.expose(), self.join.expose()))
    }
}

fn given_or_stored(data_dir: &Path, role: &str, given: Option<Secret>) -> anyhow::Result<Secret> {
    let name = format!("{role}.token");
    let token = match given {
        Some(token) => token,
        None => read_or_make(data_dir, &name)
            .with_context(|| format!("cannot use {name} in {}", data_dir.display()))?,
    };
    // Files, and secrets made from them, usually end in a line break.
    let token = token.expose().trim();
    let fits_a_header = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(fits_a_header, "the {role} token must be one word of printable ASCII");
    Ok(token.into())
}

/// The secret in a file of the data folder. If there is no such file, it is made with 256 random bits.
pub fn read_or_make(data_dir: &Path, name: &str) -> io::Result<Secret> {
    let path = data_dir.join(name);
    if !path.try_exists()? {
        // A temporary file has mode 0600.
        let mut file = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(data_dir)?;
        writeln!(file, "{}", Secret::random().expose())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Ok(_) => tracing::info!("wrote a new secret to {}", path.display()),
            // Another coordinator on this folder has just made it.
            Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(refusal) => return Err(refusal.error),
        }
        std::fs::File::open(data_dir)?.sync_all()?;
    }
    std::fs::read_to_string(path).map(Secret::from)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_first_start_makes_private_tokens_that_last() {
        let dir = tempfile::tempdir().unwrap();
        let first = OperatorTokens::open(dir.path(), None, None).unwrap();
        let second = OperatorTokens::open(dir.path(), None, Some("given\n".into())).unwrap();
        assert_eq!(first.admin, second.admin);
        assert_eq!(second.join.expose(), "given");
        assert_eq!(dir.path().join("admin.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn an_empty_or_shared_token_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        assert!(OperatorTokens::open(dir.path(), Some("".into()), None).is_err());
        assert!(OperatorTokens::open(dir.path(), Some("same".into()), Some("same".into())).is_err());
    }
}
