//! Checking the files that an input matches against the manifests of the jobs that wrote them.
//!
//! Each file belongs to the nearest folder above it that has a manifest or a job's staging folder, if there is one.
//! With staging and no manifest, that folder is unfinished. With a manifest, the part of the folder that the input
//! covers must hold exactly the listed files. Any other file is another tool's, and is read unchecked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use shufflebox_protocol::failure::{Failure, Result};
use shufflebox_protocol::store::Location;

use super::{Found, UserPath, glob, refuse, unless_denied, walk};
use crate::output::{Manifest, SUCCESS_FILE, names};
use crate::store::concurrently;
use crate::{Entry, EntryKind, Store, path};

/// What a folder's markers say about it.
enum Folder {
    /// It has no marker.
    Unmarked,
    /// It has another tool's `_SUCCESS`.
    Foreign,
    /// A job has staged files there, and has not finished its commit.
    Unfinished,
    Output(Box<Manifest>),
}

/// What is known so far of the folders of one store.
pub(super) struct Outputs<'a> {
    store: &'a Store,
    folders: HashMap<String, Folder>,
}

impl<'a> Outputs<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, folders: HashMap::new() }
    }

    pub fn into_manifests(self) -> impl Iterator<Item = (String, Manifest)> {
        self.folders.into_iter().filter_map(|(path, folder)| match folder {
            Folder::Output(manifest) => Some((path, *manifest)),
            _ => None,
        })
    }

    /// Refuses a path that leads to the folder of a job which is queued or compiling, and has staged nothing yet.
    pub async fn refuse_unwritten(
        &self,
        given: &UserPath,
        found: Option<&Found<'_>>,
        unfinished: &[Location],
    ) -> Result<()> {
        for Location { store, path } in unfinished {
            if *store == given.location.store
                && glob::reaches(&given.location.path, path)
                && self.store.stat(&path::join(path, SUCCESS_FILE)).await?.is_none()
            {
                return Err(unfinished_output(&found.map_or(given.shown.clone(), |found| found.show(path))));
            }
        }
        Ok(())
    }

    /// Refuses files of an unfinished or damaged output. The job's `own` output may be unfinished from an earlier try,
    /// and is then left out.
    pub async fn check(&mut self, found: &mut Found<'_>, own: Option<&str>) -> Result<()> {
        self.read_markers(found).await?;
        self.look_for_owners(found).await?;
        let own = own.filter(|own| !path::is_within(&found.base, own));
        let own = own.filter(|own| matches!(self.folders.get(*own), Some(Folder::Unfinished)));
        found.files.retain(|file| own.is_none_or(|own| !path::is_within(&file.path, own)));

        // Each output that the path touches, with the parts of it that the path covers.
        let mut scopes = BTreeSet::new();
        for marker in &found.markers {
            let folder = path::parent(&marker.path);
            scopes.insert((folder, folder));
        }
        for path in found.matches.iter().chain(&found.files).map(|entry| &entry.path).chain([&found.base]) {
            scopes.extend(self.owner(path).map(|folder| (folder, scope(found, folder, path))));
        }
        let matched: HashSet<&str> = found.matches.iter().map(|entry| &*entry.path).collect();
        let files: BTreeMap<&str, &Entry> = found.files.iter().map(|file| (&*file.path, file)).collect();
        for (folder, scope) in scopes {
            match &self.folders[folder] {
                Folder::Unfinished if Some(folder) != own => {
                    return Err(unfinished_output(&found.show(folder)));
                }
                Folder::Output(manifest) => {
                    let fault = if path::ancestors(scope).chain([scope]).any(|above| matched.contains(above))
                    {
                        let under = files.range(scope..).take_while(|(path, _)| path.starts_with(scope));
                        self.compare(manifest, folder, scope, under.map(|(_, file)| *file))
                    } else {
                        self.compare(manifest, folder, scope, walk(self.store, scope).await?.0.iter())
                    };
                    fault.map_or(Ok(()), |fault| Err(damaged_output(&found.show(folder), &fault)))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Drops the files of named outputs that the path does not ask for, and earlier job outputs that were computed from
    /// this same input. Returns a warning for each such earlier output.
    pub fn keep_readable(&self, found: &mut Found<'_>) -> Vec<String> {
        let matched: HashSet<&str> = found.matches.iter().map(|entry| &*entry.path).collect();
        let is_named_output = |file: &str| {
            let Some((folder, manifest)) = self.output_of(file) else { return false };
            let name = path::relative(file, folder).unwrap_or_default();
            let is_asked_for = || {
                path::ancestors(file)
                    .take_while(|above| *above != folder)
                    .chain([file])
                    .any(|it| matched.contains(it))
            };
            names::output_of(name).is_some() && manifest.file(name).is_some() && !is_asked_for()
        };
        found.files.retain(|file| !is_named_output(&file.path));

        let base = &found.base;
        let earlier_result = |file: &Entry| {
            let (folder, manifest) = self.output_of(&file.path)?;
            let place = manifest.path_in_input.as_deref()?;
            let is_in_place =
                folder.strip_suffix(place).is_some_and(|above| above.is_empty() || above.ends_with('/'));
            let covers_its_input =
                path::depth(path::relative(folder, base)?) >= manifest.facts.depth_in_input? as usize;
            (is_in_place && covers_its_input).then(|| folder.to_owned())
        };
        // If a glob matches only earlier outputs, the user must mean to read them.
        if found.is_glob && found.files.iter().all(|file| earlier_result(file).is_some()) {
            return Vec::new();
        }
        let mut passed_over = BTreeSet::new();
        found.files.retain(|file| earlier_result(file).map(|folder| passed_over.insert(folder)).is_none());
        let warning = |folder: &String| {
            format!(
                "{} is passed over: a job computed it from this input. Name it to read it",
                found.show(folder)
            )
        };
        passed_over.iter().map(warning).collect()
    }

    async fn read_markers(&mut self, found: &Found<'_>) -> Result<()> {
        let mut by_folder = BTreeMap::<&str, Vec<&Entry>>::new();
        for marker in found.markers.iter().filter(|it| !self.folders.contains_key(path::parent(&it.path))) {
            by_folder.entry(path::parent(&marker.path)).or_default().push(marker);
        }
        let reads = by_folder.into_iter().map(|(folder, markers)| self.classify(found, folder, markers));
        let folders = concurrently(reads.collect()).await?;
        self.folders.extend(folders);
        Ok(())
    }

    /// Looks at the folders that may own part files for which no marker has been seen: the input may name only a piece
    /// of an output, or a commit may have ended during the listing.
    async fn look_for_owners(&mut self, found: &Found<'_>) -> Result<()> {
        let parts = found.files.iter().filter(|file| names::is_part(path::name(&file.path)));
        let mut starts: BTreeSet<&str> = parts.map(|file| path::parent(&file.path)).collect();
        starts.extend(found.empty_folders.iter().map(String::as_str));
        if found.matches.is_empty() {
            starts.insert(&found.base);
        }
        let is_unowned = |folder: &&str| self.marked_at_or_above(folder).is_none();
        let mut folders: BTreeSet<&str> =
            starts.into_iter().filter(is_unowned).flat_map(possible_owners).collect();
        folders.retain(|folder| !self.folders.contains_key(*folder));
        let folders =
            concurrently(folders.into_iter().map(|folder| self.look_at(found, folder)).collect()).await?;
        self.folders.extend(folders);
        Ok(())
    }

    async fn look_at(&self, found: &Found<'_>, folder: &str) -> Result<(String, Folder)> {
        let success = unless_denied(self.store.stat(&path::join(folder, SUCCESS_FILE)).await)?;
        // If a commit ends between the `stat` and this listing, the listing shows its manifest.
        let markers = match success {
            Some(success) => vec![success],
            None => unless_denied(self.store.children(folder).await)?,
        };
        self.classify(found, folder, markers.iter().collect()).await
    }

    /// Classifies a folder by its markers. The manifest is read at the version that was listed, so a commit that has
    /// begun since then is noticed.
    async fn classify(
        &self,
        found: &Found<'_>,
        folder: &str,
        markers: Vec<&Entry>,
    ) -> Result<(String, Folder)> {
        let success =
            markers.iter().find(|it| path::name(&it.path) == SUCCESS_FILE && it.kind == EntryKind::File);
        let manifest = match success {
            Some(success) => Manifest::read_listed(self.store, success, &found.show(folder)).await?,
            None => None,
        };
        let state = match manifest {
            Some(manifest) => Folder::Output(manifest.into()),
            None if success.is_some() => Folder::Foreign,
            None if markers.iter().any(|it| path::is_job_folder(path::name(&it.path))) => Folder::Unfinished,
            None => Folder::Unmarked,
        };
        Ok((folder.into(), state))
    }

    fn marked_at_or_above<'p>(&self, path: &'p str) -> Option<&'p str> {
        let is_marked =
            |folder: &&str| self.folders.get(*folder).is_some_and(|it| !matches!(it, Folder::Unmarked));
        [path].into_iter().chain(path::ancestors(path)).find(is_marked)
    }

    /// The output or unfinished folder that a file or a folder belongs to.
    fn owner<'p>(&self, path: &'p str) -> Option<&'p str> {
        self.marked_at_or_above(path).filter(|folder| !matches!(self.folders[*folder], Folder::Foreign))
    }

    fn output_of<'p>(&self, file: &'p str) -> Option<(&'p str, &Manifest)> {
        let folder = self.owner(file)?;
        if let Folder::Output(manifest) = &self.folders[folder] { Some((folder, manifest)) } else { None }
    }

    /// The first difference between the files at or under `scope` and the manifest of `folder`.
    fn compare<'e>(
        &self,
        manifest: &Manifest,
        folder: &str,
        scope: &str,
        present: impl Iterator<Item = &'e Entry>,
    ) -> Option<String> {
        let below = path::relative(scope, folder).unwrap_or_default();
        // A scope of the whole folder covers only the main output, and not the named outputs.
        let is_covered = |name: &str| {
            let is_named = |output| manifest.files_under(output).next().is_some();
            path::relative(name, below).is_some_and(|rest| !path::segments(rest).any(path::is_hidden))
                && !(below.is_empty() && names::output_of(name).is_some_and(is_named))
        };
        let mut seen = HashSet::new();
        for file in present.filter(|file| self.owner(&file.path) == Some(folder)) {
            let Some(name) = path::relative(&file.path, folder).filter(|name| is_covered(name)) else {
                continue;
            };
            match manifest.file(name) {
                None if name == SUCCESS_FILE => {}
                None => return Some(format!("it holds {name}, which {SUCCESS_FILE} does not list")),
                Some(listed) if listed.size != file.size => {
                    return Some(format!(
                        "{name} has {} bytes, and {SUCCESS_FILE} says {}",
                        file.size, listed.size
                    ));
                }
                Some(_) => drop(seen.insert(name)),
            }
        }
        let missing =
            manifest.files_under(below).find(|file| is_covered(&file.name) && !seen.contains(&*file.name));
        missing.map(|file| format!("{} is missing", file.name))
    }
}

/// The part of the output in `folder` that must be whole for `entry` to be read: the main or named output that the
/// entry is in, or as much of that as lies under the input's base. A folder that is read whole stands for its main output.
fn scope<'p>(found: &'p Found<'_>, folder: &'p str, entry: &'p str) -> &'p str {
    let name = path::relative(entry, folder).unwrap_or_default();
    let first = path::segments(name).next().unwrap_or_default();
    let is_named = found.is_glob && !path::is_partition(first) && !names::is_part(first);
    let output = if is_named { &entry[..entry.len() - name.len() + first.len()] } else { folder };
    if path::is_within(&found.base, output) { &found.base } else { output }
}

/// The folders that could be the output folder of a part file in `folder`. Between the two there can be any number of
/// `name=value` folders, and at most one named output's folder.
fn possible_owners(folder: &str) -> impl Iterator<Item = &str> {
    let mut plain_folders = 0;
    [folder].into_iter().chain(path::ancestors(folder)).take_while(move |folder| {
        let is_possible = plain_folders < 2;
        plain_folders += usize::from(plain_folders > 0 || !path::is_partition(path::name(folder)));
        is_possible
    })
}

fn unfinished_output(shown: &str) -> Box<Failure> {
    refuse(
        shown,
        format_args!(
            "is unfinished: the job that writes it is running, failed or was killed, so it has no {SUCCESS_FILE}"
        ),
    )
}

fn damaged_output(shown: &str, fault: &str) -> Box<Failure> {
    refuse(
        shown,
        format_args!(
            "is not as its job wrote it: {fault}. To read the files as they lie, remove its {SUCCESS_FILE}"
        ),
    )
}
