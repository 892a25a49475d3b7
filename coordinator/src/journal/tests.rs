use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

const NOTES: Table<String> = Table::new("notes");
const NOTES_TOO: Table<String> = Table::new("notes-too");

fn entries(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[tokio::test]
async fn values_of_any_size_are_replaced_and_removed_whole() {
    let folder = tempfile::tempdir().unwrap();
    let long = "long ".repeat(100_000);
    for journal in [Journal::open(folder.path()).unwrap(), Journal::in_memory()] {
        for key in ["a", "ab", "b"] {
            journal.put(NOTES, key, &long);
        }
        journal.put(NOTES_TOO, "a", &"other".into());
        journal.synced().await.unwrap();
        journal.put(NOTES, "a", &"short".into());
        journal.remove(NOTES, "b");
        journal.synced().await.unwrap();
        assert_eq!(journal.load(NOTES).unwrap(), entries(&[("a", "short"), ("ab", &long)]));
        assert_eq!(journal.get(NOTES, "aa").unwrap(), None);
        journal.close().await;
    }
    // sled never syncs these.
    assert_eq!(fs::read_dir(folder.path().join("journal/blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn it_opens_again_after_a_kill_during_opening() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    journal.put(NOTES, "kept", &"yes".into());
    assert!(matches!(Journal::open(folder.path()), Err(JournalError::InUse(_))));
    journal.close().await;
    fs::write(folder.path().join("journal/snap.00000000000000FF.generating"), "half").unwrap();
    assert_eq!(Journal::open(folder.path()).unwrap().load(NOTES).unwrap(), entries(&[("kept", "yes")]));
}

#[tokio::test]
async fn a_write_after_closing_is_never_called_synced() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    journal.close().await;
    journal.put(NOTES, "late", &"lost".into());
    assert!(journal.synced().await.is_err());
}

#[tokio::test]
async fn a_later_version_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    journal.put(FORMAT, "version", &(VERSION + 1));
    journal.close().await;
    assert!(matches!(Journal::open(folder.path()), Err(JournalError::Version(2))));
}

#[tokio::test]
async fn a_backup_restores_entries_and_files_or_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [data, copy, file] = ["data", "copy", "backup"].map(|name| folder.path().join(name));
    let journal = Journal::open(&data).unwrap();
    journal.put(NOTES, "a", &"kept".into());
    for (path, content) in [("components/alice/1", "wasm"), ("homes/alice/big", "data")] {
        fs::create_dir_all(data.join(path).parent().unwrap()).unwrap();
        fs::write(data.join(path), content).unwrap();
        fs::set_permissions(data.join(path), fs::Permissions::from_mode(0o600)).unwrap();
    }
    assert!(format!("{:#}", backup(&data, &file).unwrap_err()).contains("another coordinator is using"));
    journal.close().await;
    backup(&data, &file).unwrap();

    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    for damaged in [&whole[..whole.len() - 1], &flipped, b"not a backup"] {
        fs::write(&file, damaged).unwrap();
        assert!(restore(&file, &copy).unwrap_err().to_string().contains("is not a whole backup"));
        assert!(!copy.exists());
    }

    fs::write(&file, whole).unwrap();
    restore(&file, &copy).unwrap();
    assert!(restore(&file, &copy).unwrap_err().to_string().contains("is not empty"));
    assert_eq!(Journal::open(&copy).unwrap().load(NOTES).unwrap(), entries(&[("a", "kept")]));
    assert_eq!(fs::metadata(copy.join("components/alice/1")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!copy.join("homes").exists());
}
