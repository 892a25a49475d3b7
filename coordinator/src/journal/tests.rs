use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tempfile::{TempDir, tempdir};

use super::compaction::BulkLoad;
use super::database::Database;
use super::*;

const NOTES: Table<String> = Table::new("notes");
const NOTES_TOO: Table<String> = Table::new("notes-too");

type Notes = Vec<(String, String)>;

fn notes(pairs: &[(&str, &str)]) -> Notes {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn text(random: &mut fastrand::Rng, length: usize) -> String {
    String::from_utf8((0..length).map(|_| random.u8(b'a'..=b'z')).collect()).unwrap()
}

/// The files of a journal's folder, by name, as a crash at this moment would leave them.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn files_of(data_dir: &Path) -> Files {
    let paths = fs::read_dir(data_dir.join(FOLDER)).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.is_file() && !path.ends_with(reserve::FILE));
    paths.map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap())).collect()
}

/// Is in memory, since the tests that use it open hundreds of journals, and each opening syncs.
fn data_dir_with(files: &Files) -> TempDir {
    let data_dir = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::create_dir(data_dir.path().join(FOLDER)).unwrap();
    for (name, content) in files {
        fs::write(data_dir.path().join(FOLDER).join(name), content).unwrap();
    }
    data_dir
}

async fn read_notes(data_dir: &Path) -> Result<Notes, JournalError> {
    let journal = Journal::on_disk(Disk::open(data_dir)?);
    let notes = journal.load(NOTES).unwrap();
    journal.close().await;
    Ok(notes)
}

/// Writes, replaces and removes notes over two starts, so that sled has a snapshot and a log after it.
async fn journal_in_second_life(data_dir: &Path, random: &mut fastrand::Rng) -> Journal {
    let mut journal = Journal::open(data_dir).unwrap();
    for write in 0..60 {
        if write == 20 {
            journal.close().await;
            journal = Journal::open(data_dir).unwrap();
        }
        let (key, length) = (random.u8(..40).to_string(), if write % 16 == 0 { 6000 } else { 100 });
        if write % 7 == 6 {
            journal.remove(NOTES, &key)
        } else {
            journal.put(NOTES, &key, &text(random, length))
        }
        journal.synced().await.unwrap();
    }
    journal
}

#[tokio::test]
async fn values_of_any_size_are_replaced_and_removed_whole() {
    let folder = tempdir().unwrap();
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
        assert_eq!(journal.load(NOTES).unwrap(), notes(&[("a", "short"), ("ab", &long)]));
        assert_eq!(journal.get(NOTES, "aa").unwrap(), None);
        journal.close().await;
    }
    // sled never syncs these.
    assert_eq!(fs::read_dir(folder.path().join("journal/blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn it_opens_again_after_a_kill_during_opening() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    journal.put(NOTES, "kept", &"yes".into());
    assert!(matches!(Journal::open(folder.path()), Err(JournalError::InUse(_))));
    journal.close().await;
    fs::write(folder.path().join("journal/snap.00000000000000FF.generating"), "half").unwrap();
    assert_eq!(read_notes(folder.path()).await.unwrap(), notes(&[("kept", "yes")]));
}

#[tokio::test]
async fn a_write_after_closing_is_never_called_synced() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    journal.close().await;
    journal.put(NOTES, "late", &"lost".into());
    assert!(journal.synced().await.is_err());
}

#[tokio::test]
async fn erasing_history_leaves_no_old_value_in_any_file_and_keeps_all_others() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let journal = journal_in_second_life(folder.path(), &mut random).await;
    let mut expected = journal.load(NOTES).unwrap();
    let on_disk = |text: &str| {
        files_of(folder.path()).values().any(|content| String::from_utf8_lossy(content).contains(text))
    };
    journal.put(NOTES, "x", &"secret-removed".into());
    journal.put(NOTES, "y", &"secret-replaced".into());
    journal.synced().await.unwrap();
    journal.remove(NOTES, "x");
    journal.synced().await.unwrap();
    assert!(on_disk("secret-removed") && on_disk("secret-replaced"));

    journal.write_and_erase_history(std::mem::take(Batch::default().put(NOTES, "y", &"harmless".into())));
    journal.synced().await.unwrap();
    assert!(on_disk("harmless") && !on_disk("secret-"));
    journal.put(NOTES, "z", &"later".into());
    journal.close().await;
    expected.extend(notes(&[("y", "harmless"), ("z", "later")]));
    assert_eq!(read_notes(folder.path()).await.unwrap(), expected);
}

#[tokio::test]
async fn a_later_version_is_refused() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    journal.put(FORMAT, VERSION_KEY, &(VERSION + 1));
    journal.close().await;
    assert!(matches!(Journal::open(folder.path()), Err(JournalError::Version(4))));
}

#[tokio::test]
async fn a_journal_of_version_1_is_migrated_whole_and_guarded_from_then_on() {
    let all_entries = |journal: &Journal| {
        let mut entries = BTreeMap::new();
        let mut add = |key: &str, value: &[u8]| {
            entries.insert(key.to_owned(), value.to_vec());
            Ok::<_, JournalError>(ControlFlow::Continue(()))
        };
        journal.scan_encoded("", &mut add).unwrap();
        entries
    };
    let old_files = files_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/0.1.0"));
    let (data_dir, scratch) = (data_dir_with(&old_files), tempdir().unwrap());
    let mut expected = all_entries(&Journal::snapshot(data_dir.path(), scratch.path()).unwrap());
    assert_eq!(files_of(data_dir.path()), old_files);
    assert_eq!(expected.insert("format/version".into(), vec![3]), Some(vec![1]));
    assert!(expected.len() > 20);

    for _ in 0..2 {
        let journal = Journal::open(data_dir.path()).unwrap();
        journal.synced().await.unwrap();
        assert_eq!(all_entries(&journal), expected);
        journal.close().await;
    }
    let mut rolled_back = old_files;
    rolled_back.insert("checkpoint".into(), files_of(data_dir.path())[Path::new("checkpoint")].clone());
    assert!(matches!(read_notes(data_dir_with(&rolled_back).path()).await, Err(JournalError::Damaged(_))));
}

async fn sweep_damage(seed: u64, flips_per_file: usize) {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(seed));
    let journal = journal_in_second_life(folder.path(), &mut random).await;
    let (whole, files) = (journal.load(NOTES).unwrap(), files_of(folder.path()));
    let mut refusals = 0;
    for (name, content) in files.iter().filter(|(_, content)| !content.is_empty()) {
        let flips = (0..flips_per_file.min(content.len())).map(|_| {
            let (mut flipped, at) = (content.clone(), random.usize(..content.len()));
            flipped[at] ^= 1 << random.u8(..8);
            (format!("a flip at {at}"), Some(flipped))
        });
        let cuts = [0, content.len() / 2].map(|at| (format!("a cut at {at}"), Some(content[..at].to_vec())));
        for (damage, content) in flips.chain(cuts).chain([("removal".into(), None)]) {
            let mut damaged = files.clone();
            damaged.remove(name);
            damaged.extend(content.map(|content| (name.clone(), content)));
            let data_dir = data_dir_with(&damaged);
            // A service manager starts it again after a refusal, which must not get past the damage.
            for _ in 0..2 {
                match read_notes(data_dir.path()).await {
                    Ok(notes) => assert!(notes == whole, "seed {seed}: {damage} of {name:?} lost writes"),
                    Err(JournalError::Damaged(_)) => refusals += 1,
                    Err(other) => panic!("seed {seed}: {damage} of {name:?}: {other}"),
                }
            }
        }
    }
    assert!(refusals > flips_per_file);
}

#[tokio::test]
async fn a_damaged_journal_opens_whole_or_is_refused() {
    sweep_damage(0, 40).await;
}

#[tokio::test]
#[ignore = "stress: opens thousands of journals"]
async fn a_damaged_journal_opens_whole_or_is_refused_at_length() {
    for seed in 1..=4 {
        sweep_damage(seed, 400).await;
    }
}

#[tokio::test]
async fn a_write_that_a_crash_tore_is_dropped_and_the_rest_opens() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let journal = journal_in_second_life(folder.path(), &mut random).await;
    let (notes_before, before) = (journal.load(NOTES).unwrap(), files_of(folder.path()));
    let mut batch = Batch::default();
    batch.put(NOTES, "torn", &text(&mut random, 9000)).put(NOTES, "0", &"torn too".into());
    journal.write(batch);
    journal.synced().await.unwrap();
    let (notes_after, log) =
        (journal.load(NOTES).unwrap(), fs::read(folder.path().join("journal/db")).unwrap());

    let old_log = &before[Path::new("db")];
    let byte_before = |at: usize| old_log.get(at).copied().unwrap_or(log[at] ^ 0xff);
    let changed: Vec<_> = (0..log.len()).filter(|at| log[*at] != byte_before(*at)).collect();
    let (start, end) = (changed[0], changed[changed.len() - 1] + 1);
    for cut in (start..end).step_by((end - start) / 20).chain([end]) {
        let mut torn = before.clone();
        torn.insert("db".into(), [&log[..cut], old_log.get(cut..).unwrap_or_default()].concat());
        let notes = read_notes(data_dir_with(&torn).path()).await.unwrap();
        assert!(
            notes == *if cut == end { &notes_after } else { &notes_before },
            "cut at {cut} of {start}..{end}"
        );
    }
}

#[tokio::test]
async fn a_panic_in_a_task_or_under_the_lock_halts_the_journal() {
    let folder = tempdir().unwrap();
    for under_lock in [false, true] {
        for journal in [Journal::open(folder.path()).unwrap(), Journal::in_memory()] {
            let state = HaltingMutex::new(&journal, 0);
            *state.lock() += 1;
            journal.halt_on_panic(async {}).await;
            journal.synced().await.unwrap();
            let task = if under_lock {
                tokio::spawn(async move {
                    let _held = state.lock();
                    panic!("on purpose")
                })
            } else {
                tokio::spawn(journal.halt_on_panic(async { panic!("on purpose") }))
            };
            let outcome: Result<(), _> = task.await;
            assert!(outcome.unwrap_err().is_panic());
            journal.put(NOTES, "after", &"the panic".into());
            assert!(matches!(journal.failed().await, JournalError::Panicked));
            assert!(journal.synced().await.is_err());
            journal.close().await;
        }
    }
    assert_eq!(read_notes(folder.path()).await.unwrap(), []);
}

#[tokio::test]
async fn the_file_shrinks_after_removals_while_writes_go_on() {
    const VALUE_BYTES: usize = 100_000;
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let journal = journal_in_second_life(folder.path(), &mut random).await;
    let mut expected: BTreeMap<_, _> = journal.load(NOTES).unwrap().into_iter().collect();
    let file_bytes = || fs::metadata(folder.path().join("journal/db")).unwrap().len() as usize;
    let value = text(&mut random, VALUE_BYTES);
    for job in 0..300 {
        journal.put(NOTES, &format!("job-{job}"), &value);
        journal.synced().await.unwrap();
    }
    let full = file_bytes();
    assert!(full < 3 * 300 * VALUE_BYTES + (10 << 20), "{full}");
    for job in 0..300 {
        let key = format!("job-{job}");
        if job % 30 == 0 { drop(expected.insert(key, value.clone())) } else { journal.remove(NOTES, &key) }
    }

    let start = Instant::now();
    // A copy that overlaps the removals may leave up to 8 MiB more than twice a compact file, which is under 4 MiB.
    while file_bytes() > 16 << 20 {
        assert!(start.elapsed() < Duration::from_secs(300), "it still has {} bytes", file_bytes());
        let [put, removed] = [(); 2].map(|()| random.u8(..40).to_string());
        expected.insert(put.clone(), text(&mut random, 5000));
        journal.put(NOTES, &put, &expected[&put]);
        expected.remove(&removed);
        journal.remove(NOTES, &removed);
        journal.synced().await.unwrap();
    }
    expected.insert("last".into(), "write".into());
    journal.put(NOTES, "last", &"write".into());
    journal.close().await;
    assert!(read_notes(folder.path()).await.unwrap() == Vec::from_iter(expected));
}

#[tokio::test]
async fn a_crash_at_any_step_of_compaction_loses_nothing() {
    let folder = tempdir().unwrap();
    let journal = journal_in_second_life(folder.path(), &mut fastrand::Rng::with_seed(0)).await;
    let whole = journal.load(NOTES).unwrap();
    journal.close().await;
    let (journal_folder, copy_folder) =
        (folder.path().join(FOLDER), Path::new(FOLDER).join(compaction::FOLDER));
    let source = Database::open(&journal_folder).unwrap();
    let mut copy = BulkLoad::new(Database::open(&folder.path().join(&copy_folder)).unwrap());
    for (key, value) in source.entries_from("").map(Result::unwrap) {
        copy.set(key, Some(value)).unwrap();
    }

    let copying = data_dir_with(&files_of(folder.path()));
    Database::open(&copying.path().join(&copy_folder)).unwrap().close().unwrap();
    let (copy, _) = copy.finish(source.seal().unwrap().unwrap().sequence).unwrap();
    copy.close_to_replace(&journal_folder).unwrap();
    let mut files = files_of(folder.path());
    let committed = data_dir_with(&files);
    assert_eq!(files.extract_if(.., |name, _| name.to_str().unwrap().starts_with("snap.")).count(), 1);
    let without_index = data_dir_with(&files);
    let next_log = files.remove(Path::new("db.next")).unwrap();
    files.insert("db".into(), next_log);

    for crashed in [copying, committed, without_index, data_dir_with(&files)] {
        assert!(read_notes(crashed.path()).await.unwrap() == whole);
        assert!(
            !crashed.path().join(&copy_folder).exists() && !crashed.path().join("journal/db.next").exists()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_of_a_busy_journal_has_every_acknowledged_batch_whole() {
    const COUNTS: Table<u64> = Table::new("counts");
    let folder = tempdir().unwrap();
    let (journal, is_done) = (Journal::open(folder.path()).unwrap(), Arc::new(AtomicBool::new(false)));
    let writing = tokio::spawn({
        let (journal, is_done) = (journal.clone(), is_done.clone());
        async move {
            for count in (1..).take_while(|_| !is_done.load(Relaxed)) {
                let mut batch = Batch::default();
                batch.put(COUNTS, "first", &count).put(NOTES, "between", &"x".repeat(9000));
                batch.put(COUNTS, "last", &count);
                journal.write(batch);
                journal.synced().await.unwrap();
            }
        }
    });
    for round in 0..5u64 {
        let scratch = tempdir().unwrap();
        journal.put(COUNTS, "round", &round);
        journal.synced().await.unwrap();
        let copy = Journal::snapshot(folder.path(), scratch.path()).unwrap();
        assert_eq!(copy.get(COUNTS, "round").unwrap(), Some(round));
        assert_eq!(copy.get(COUNTS, "first").unwrap(), copy.get(COUNTS, "last").unwrap());
        copy.close().await;
    }
    is_done.store(true, Relaxed);
    writing.await.unwrap();
}

#[tokio::test]
async fn a_restore_that_did_not_finish_is_refused() {
    let folder = tempdir().unwrap();
    let mut import = DiskImport::start(folder.path()).unwrap();
    import.add("notes/large".into(), vec![0; 2 << 20]).unwrap();
    let crashed = data_dir_with(&files_of(folder.path()));
    assert!(matches!(read_notes(crashed.path()).await, Err(JournalError::Damaged(_))));
}
