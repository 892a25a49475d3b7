//! The store key, which encrypts stores' credentials in the journal, and so in backups.
//!
//! A key is 256 bits, written as 64 hex digits, for AES-256-GCM. What it encrypts is marked with the key's id, so a
//! coordinator or a restore can say which key it lacks. Several keys may be given: the first encrypts, and the others
//! only decrypt, which is how a key is replaced.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, ByteBuf};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::secret::Secret;

use crate::error::unless_missing;
use crate::tokens::read_or_make;

/// The key's file in the data folder. A backup leaves out every name there that starts like this.
pub const FILE: &str = "store.key";

/// The first 16 hex digits of the SHA-256 of a key's text. It is no secret.
pub type KeyId = String;

/// Keys that the operator keeps outside the data folder.
pub enum GivenStoreKey {
    /// In the file of `--store-key-file`.
    File(PathBuf),
    /// In `SHUFFLEBOX_STORE_KEY`.
    Text(Secret),
}

/// Encrypted bytes, as the journal keeps them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Encrypted {
    pub key: KeyId,
    nonce: ByteArray<NONCE_LEN>,
    /// It ends with the authentication tag.
    ciphertext: ByteBuf,
}

/// One key.
struct StoreKey {
    id: KeyId,
    cipher: LessSafeKey,
}

impl StoreKey {
    fn parse(text: &str) -> Option<Self> {
        let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &hex::decode(text).ok()?).ok()?);
        Some(Self { id: Digest::of(text.to_ascii_lowercase()).to_string()[..16].into(), cipher })
    }
}

/// The keys at hand. A coordinator has at least one.
pub struct StoreKeys(Vec<StoreKey>);

impl StoreKeys {
    /// A key that ends with the process, for a journal that does too.
    pub fn temporary() -> Self {
        Self(Vec::from_iter(StoreKey::parse(Secret::random().expose())))
    }

    /// The keys that are given, and after them any in the data folder.
    pub fn find(data_dir: &Path, given: Option<&GivenStoreKey>) -> anyhow::Result<Self> {
        let mut keys = match given {
            None => Vec::new(),
            Some(GivenStoreKey::Text(text)) => {
                parse(text.expose()).context("cannot use SHUFFLEBOX_STORE_KEY")?
            }
            Some(GivenStoreKey::File(path)) => {
                check_kept_out_of_backups(path, data_dir)?;
                read(path)?.with_context(|| format!("there is no store key file {}", path.display()))?
            }
        };
        keys.extend(read(&data_dir.join(FILE))?.into_iter().flatten());
        Ok(Self(keys))
    }

    /// Loads a coordinator's keys, which must include the `needed` ones that its journal uses. If none is needed or
    /// found, one is made.
    pub fn open(
        data_dir: &Path,
        given: Option<&GivenStoreKey>,
        needed: &BTreeSet<KeyId>,
    ) -> anyhow::Result<Self> {
        let mut keys = Self::find(data_dir, given)?;
        let if_lost = "If it is lost, back this folder up, and restore that with --without-store-credentials";
        keys.require(needed, data_dir, if_lost)?;
        if keys.0.is_empty() {
            let text = read_or_make(data_dir, FILE).with_context(|| format!("cannot make {FILE}"))?;
            keys.0 = parse(text.expose())?;
        }
        tracing::info!("the store key is {}", keys.current_id());
        Ok(keys)
    }

    /// Fails if a `needed` key is missing. The error names that key, and ends with the advice in `if_lost`.
    pub fn require(&self, needed: &BTreeSet<KeyId>, data_dir: &Path, if_lost: &str) -> anyhow::Result<()> {
        let ids = Vec::from_iter(self.0.iter().map(|key| key.id.as_str()));
        let Some(missing) = needed.iter().find(|id| !ids.contains(&id.as_str())) else { return Ok(()) };
        let found =
            if ids.is_empty() { "no key was given".into() } else { format!("not with {}", ids.join(" or ")) };
        bail!(
            "the stores' credentials are encrypted with the store key {missing}, and {found}. Copy that key to {}, \
             or give it with --store-key-file or SHUFFLEBOX_STORE_KEY. {if_lost}",
            data_dir.join(FILE).display()
        )
    }

    /// The id of the key that encrypts.
    pub fn current_id(&self) -> &KeyId {
        &self.0[0].id
    }

    /// Encrypts with the current key. `context` is authenticated but not stored, so decrypting needs the same context.
    pub fn encrypt(&self, context: &str, mut bytes: Vec<u8>) -> Encrypted {
        let StoreKey { id, cipher } = &self.0[0];
        let nonce: [u8; NONCE_LEN] =
            generate(&SystemRandom::new()).expect("the operating system has random bytes").expose();
        cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut bytes)
            .expect("a store's definition is far below the cipher's limit");
        Encrypted { key: id.clone(), nonce: nonce.into(), ciphertext: bytes.into() }
    }

    /// None if its key is not here, or if it was altered.
    pub fn decrypt(&self, context: &str, mut encrypted: Encrypted) -> Option<Vec<u8>> {
        let cipher = &self.0.iter().find(|key| key.id == encrypted.key)?.cipher;
        let nonce = Nonce::assume_unique_for_key(*encrypted.nonce);
        Some(cipher.open_in_place(nonce, Aad::from(context), &mut encrypted.ciphertext).ok()?.into())
    }
}

fn parse(text: &str) -> anyhow::Result<Vec<StoreKey>> {
    let words = text.trim_start_matches('\u{feff}').split_whitespace();
    let keys: Option<Vec<_>> = words.map(StoreKey::parse).collect();
    keys.filter(|keys| !keys.is_empty())
        .ok_or_else(|| anyhow!("a store key is 64 hex digits, as `openssl rand -hex 32` prints"))
}

/// None if there is no such file.
fn read(path: &Path) -> anyhow::Result<Option<Vec<StoreKey>>> {
    let read = || unless_missing(std::fs::read_to_string(path))?.as_deref().map(parse).transpose();
    read().with_context(|| format!("cannot use the store key in {}", path.display()))
}

fn check_kept_out_of_backups(key_file: &Path, data_dir: &Path) -> anyhow::Result<()> {
    let (Ok(file), Ok(folder)) = (key_file.canonicalize(), data_dir.canonicalize()) else { return Ok(()) };
    ensure!(
        !file.strip_prefix(folder).is_ok_and(|inside| !inside.to_string_lossy().starts_with(FILE)),
        "backups would hold the store key {}: move it out of the data folder, or to {FILE} in it",
        key_file.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_context_decrypt_and_only_what_is_unaltered() {
        let keys = StoreKeys::temporary();
        let [encrypted, mut altered] = [(); 2].map(|()| keys.encrypt("lake", b"secret".into()));
        assert_ne!(encrypted.ciphertext, altered.ciphertext);
        assert_eq!(keys.decrypt("lake", encrypted.clone()).unwrap(), b"secret");
        assert_eq!(keys.decrypt("pond", encrypted.clone()), None);
        assert_eq!(StoreKeys::temporary().decrypt("lake", encrypted), None);
        altered.ciphertext[0] ^= 1;
        assert_eq!(keys.decrypt("lake", altered), None);
    }

    #[test]
    fn a_key_that_is_malformed_missing_or_bound_for_backups_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = |given| format!("{:#}", StoreKeys::find(folder.path(), Some(&given)).err().unwrap());
        for text in ["", "hunter2", &"a".repeat(32), &format!("{} b", "a".repeat(64))] {
            let refusal = refusal(GivenStoreKey::Text(text.into()));
            assert!(refusal.contains("64 hex digits") && !refusal.contains("hunter2"), "{refusal}");
        }
        let inside = folder.path().join("my.key");
        assert!(refusal(GivenStoreKey::File(inside.clone())).contains("there is no store key file"));
        std::fs::write(&inside, "a".repeat(64)).unwrap();
        assert!(refusal(GivenStoreKey::File(inside)).contains("backups would hold"));
    }
}
