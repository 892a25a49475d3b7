//! From the files, folders and globs that a user names to the files that a job reads.
//!
//! A path is first matched against the store. What it matches is then checked: a job's output against its manifest,
//! and columnar files for belonging to a table that has a log.

mod glob;
mod logged_tables;
mod outputs;

use std::collections::{HashMap, HashSet};

use shufflebox_protocol::column::{Column, ColumnType};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::plan::NamedOutputPlan;
use shufflebox_protocol::store::{InputFile, Location};

use self::outputs::Outputs;
use crate::output::{Manifest, ManifestFile, SUCCESS_FILE};
use crate::{Entry, EntryKind, Store, Stores, path};

/// A path that a user gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserPath {
    /// Where it leads.
    pub location: Location,
    /// The path as it was typed, for messages.
    pub shown: String,
}

/// The output folders of unfinished jobs. The caller supplies them, since the store may not show them yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writers<'a> {
    /// The output folder of the job whose input is listed.
    pub own: Option<&'a Location>,
    /// The output folders of other jobs that have not finished.
    pub unfinished: &'a [Location],
}

/// The files of one input, and what was learned while finding them.
#[derive(Debug, Default)]
pub struct Listing {
    /// The files of each given path in turn, in name order, without duplicates.
    pub files: Vec<InputFile>,
    /// Warnings about skipped files that the user may have meant to read.
    pub warnings: Vec<String>,
    /// How many folders below one of the input's paths the job's own output lies, if it lies inside one.
    pub own_output_depth: Option<u32>,
    /// The manifests that list the files, by their folders.
    manifests: HashMap<Location, Manifest>,
}

impl Listing {
    /// What the manifest that lists a file says about it, if one does.
    pub fn written(&self, file: &InputFile) -> Option<WrittenFile<'_>> {
        let Location { store, path } = &file.location;
        path::ancestors(path).filter(|_| !self.manifests.is_empty()).find_map(|folder| {
            let manifest = self.manifests.get(&Location { store: store.clone(), path: folder.into() })?;
            let name = path::relative(path, folder)?;
            Some(WrittenFile { listed: manifest.file(name)?, layout: manifest.layout_of(name) })
        })
    }

    /// The files' common format and their merged columns, according to their manifests. None unless jobs wrote all the
    /// files, in one format.
    ///
    /// In CSV with no header, a position that does not hold the same column in every file has an empty name.
    pub fn written_as(&self) -> Option<NamedOutputPlan> {
        let mut layouts = self.files.iter().map(|file| self.written(file)?.layout);
        let (format, mut previous) = layouts.next()??;
        let mut merged = previous.to_vec();
        for layout in layouts {
            let (_, columns) = layout.filter(|(other, _)| *other == format)?;
            if columns != previous {
                merge_columns(format, &mut merged, columns);
                previous = columns;
            }
        }
        Some(NamedOutputPlan { format: format.clone(), columns: merged })
    }
}

/// Adds one output's columns to those of others in the same format. See [`Listing::written_as`].
fn merge_columns(format: &OutputFormat, merged: &mut Vec<Column>, columns: &[Column]) {
    let is_positional = matches!(format, OutputFormat::Csv { header: false, .. });
    let widest_type =
        if matches!(format, OutputFormat::Csv { .. }) { ColumnType::Text } else { ColumnType::Any };
    // An output that declared no columns may have any.
    if merged.is_empty() || columns.is_empty() {
        *merged = Vec::from_iter(is_positional.then(|| Column { name: String::new(), kind: widest_type }));
        return;
    }
    for (position, column) in columns.iter().enumerate() {
        let known = match is_positional {
            true => merged.get_mut(position),
            false => merged.iter_mut().find(|known| known.name == column.name),
        };
        match known {
            None => merged.push(column.clone()),
            Some(known) if known.name != column.name => known.name.clear(),
            Some(known) if known.kind != column.kind => known.kind = widest_type.clone(),
            Some(_) => {}
        }
    }
}

/// What a manifest says about one file.
pub struct WrittenFile<'a> {
    /// Its line in the manifest.
    pub listed: &'a ManifestFile,
    /// Its format and columns, unless the manifest is of version 1.
    pub layout: Option<(&'a OutputFormat, &'a [Column])>,
}

/// Lists one input. Refuses one that holds part of an unfinished or damaged output, or of a table that has a log.
pub async fn list_input(stores: &Stores, paths: &[UserPath], writers: Writers<'_>) -> Result<Listing> {
    let (mut listing, mut listed, mut seen) = (Listing::default(), HashSet::new(), HashSet::new());
    // A shell may have expanded a glob into thousands of paths, which have their folders in common.
    let mut searches = HashMap::<&str, (Outputs, logged_tables::Cleared)>::new();
    for given in paths.iter().filter(|given| listed.insert(&given.location)).collect::<Vec<_>>() {
        let name = &*given.location.store;
        let store = stores.get(name)?;
        let (outputs, cleared) =
            searches.entry(name).or_insert_with(|| (Outputs::new(store), Default::default()));
        let own = writers.own.filter(|own| own.store == name).map(|own| &*own.path);

        let found = find(store, given).await;
        outputs.refuse_unwritten(given, found.as_ref().ok(), writers.unfinished).await?;
        let mut found = found?;
        logged_tables::refuse(store, &found, cleared).await?;
        outputs.check(&mut found, own).await?;
        listing.warnings.extend(outputs.keep_readable(&mut found));
        if found.is_glob && found.matches.is_empty() {
            return Err(refuse(&given.shown, "matches nothing"));
        }

        let own = own.filter(|own| glob::reaches(&given.location.path, own));
        let depth = own.and_then(|own| path::relative(own, &found.base)).map(|rest| path::depth(rest) as u32);
        listing.own_output_depth =
            listing.own_output_depth.into_iter().chain(depth.filter(|it| *it > 0)).min();
        for entry in &found.files {
            if seen.insert((name, entry.path.clone())) {
                listing.files.push(found.input_file(entry)?);
            }
        }
    }
    for (store, (outputs, _)) in searches {
        let manifests = outputs.into_manifests();
        listing.manifests.extend(manifests.map(|(path, it)| (Location { store: store.into(), path }, it)));
    }
    Ok(listing)
}

/// Refuses a folder that holds part of an unfinished or damaged output. For callers that copy its files unparsed.
pub async fn check_whole(store: &Store, folder: &UserPath) -> Result<()> {
    Outputs::new(store).check(&mut find(store, folder).await?, None).await
}

/// Looks up a path that must name one file. Refuses a file of an unfinished or damaged output.
pub async fn one_file(stores: &Stores, given: &UserPath) -> Result<InputFile> {
    let store = stores.get(&given.location.store)?;
    let entry = crate::fs::stat(store, &given.location.path).await?;
    let entry = entry.ok_or_else(|| refuse(&given.shown, "does not exist"))?;
    let file = input_file(&entry, &given.location.store, &given.shown)?;
    check_whole(store, given).await.map(|()| file)
}

/// What one path of an input matches, before any check.
struct Found<'a> {
    given: &'a UserPath,
    /// The file or folder that the path names, or the folder in which its glob starts.
    base: String,
    is_glob: bool,
    /// The files and folders that the path itself matches.
    matches: Vec<Entry>,
    /// The matched files, and the files under the matched folders that are not hidden.
    files: Vec<Entry>,
    /// The matched folders that have no visible file under them.
    empty_folders: Vec<String>,
    /// The hidden entries that were met on the way and say what kind of folder they are in. See [`is_marker`].
    markers: Vec<Entry>,
}

async fn find<'a>(store: &Store, given: &'a UserPath) -> Result<Found<'a>> {
    let path = &given.location.path;
    let (files, mut markers) = (Vec::new(), Vec::new());
    let (is_glob, (base, matches)) = match crate::fs::stat(store, path).await? {
        Some(entry) => (false, (path.clone(), vec![entry])),
        None if glob::is_glob(path) => (true, glob::expand(store, path, &mut markers).await?),
        None => return Err(refuse(&given.shown, "does not exist")),
    };
    let mut found = Found { given, base, is_glob, matches, files, empty_folders: Vec::new(), markers };
    for matched in &found.matches {
        if matched.kind == EntryKind::Folder {
            let (files, markers) = walk(store, &matched.path).await?;
            found.empty_folders.extend(files.is_empty().then(|| matched.path.clone()));
            found.files.extend(files);
            found.markers.extend(markers);
        } else {
            found.files.push(matched.clone());
        }
    }
    Ok(found)
}

/// The files under a folder that are not hidden, and the markers among the hidden ones.
async fn walk(store: &Store, folder: &str) -> Result<(Vec<Entry>, Vec<Entry>)> {
    let (mut files, mut markers) = (Vec::new(), Vec::<Entry>::new());
    for mut entry in store.walk(folder, |name| !path::is_hidden(name) || is_marker(name)).await? {
        let below = path::relative(&entry.path, folder).unwrap_or_default();
        let Some(depth) = path::segments(below).position(is_marker) else {
            files.push(entry);
            continue;
        };
        // A marker that is a folder shows only through the files in it.
        entry.path =
            path::segments(below).take(depth + 1).fold(folder.into(), |it, name| path::join(&it, name));
        if markers.last().is_none_or(|last| last.path != entry.path) {
            markers.push(entry);
        }
    }
    Ok((files, markers))
}

/// Whether a hidden name says that its folder is a job's output, or a table that has a log.
fn is_marker(name: &str) -> bool {
    name == SUCCESS_FILE || path::is_job_folder(name) || logged_tables::kind_of_log(name).is_some()
}

impl Found<'_> {
    /// A path as the user would write it. Folders above the base are reached by `..`.
    fn show(&self, path: &str) -> String {
        let typed = self.given.shown.as_str();
        let pattern = path::relative(&self.given.location.path, &self.base).unwrap_or_default();
        let base =
            typed.trim_end_matches('/').strip_suffix(pattern).filter(|_| self.is_glob).unwrap_or(typed);
        match path::relative(path, &self.base) {
            Some("") if base.is_empty() => return ".".into(),
            Some("") => return base.strip_suffix('/').filter(|it| !it.is_empty()).unwrap_or(base).into(),
            Some(below) => return path::join(base, below),
            None => {}
        }
        let above = path::relative(&self.base, path).unwrap_or_default();
        match base.trim_end_matches('/').strip_suffix(above).and_then(|rest| rest.strip_suffix('/')) {
            Some(folder) if !folder.is_empty() => folder.into(),
            _ => path::segments(above).fold(base.into(), |shown, _| path::join(&shown, "..")),
        }
    }

    fn input_file(&self, entry: &Entry) -> Result<InputFile> {
        let file = input_file(entry, &self.given.location.store, &self.show(&entry.path))?;
        Ok(match path::relative(&entry.path, &self.base) {
            Some(name) if !name.is_empty() => InputFile { name: name.into(), ..file },
            _ => file,
        })
    }
}

fn input_file(entry: &Entry, store: &str, shown: &str) -> Result<InputFile> {
    match entry.kind {
        EntryKind::File => path::check(&entry.path).map(|()| entry.to_input(store, shown)),
        EntryKind::Folder => Err(refuse(shown, "is a folder, where a file is needed")),
        EntryKind::Other => Err(refuse(
            shown,
            "cannot be read: it is a pipe, a device, a link that is not followed, or has a name that is not UTF-8",
        )),
    }
}

/// Turns a store's refusal into an empty result, since the user may have no access to a folder above the input.
pub(crate) fn unless_denied<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(
        |failure| if failure.kind == FailureKind::StoreRefused { Ok(T::default()) } else { Err(failure) },
    )
}

fn refuse(shown: &str, fault: impl std::fmt::Display) -> Box<Failure> {
    FailureKind::Input.because(format_args!("{shown} {fault}"))
}
