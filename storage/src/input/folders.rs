//! The `name=value` folders that a file lies in, which Hive, Spark and DuckDB call partitions.

use percent_encoding::percent_decode_str;
use shufflebox_protocol::store::InputFile;

use crate::encoding::Token;
use crate::path;

/// One `name=value` folder, with its `%XX` escapes undone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// The column's name.
    pub name: String,
    /// The column's value in every row under the folder, or None for null.
    pub value: Option<String>,
}

impl Folder {
    pub(super) fn token(&self) -> Token<'_> {
        self.value.as_ref().map_or(Token::Null, |value| Token::Text(value.as_bytes()))
    }
}

/// A file's `name=value` folders, outermost first. Where a name repeats, the innermost value counts.
///
/// These are all such folders between the input and the file, plus the consecutive ones that end at the input. So the
/// inputs `t`, `t/dt=1` and `t/dt=1/a.csv` all give `dt`, but `/home/user=me/t` does not give `user`.
pub fn folders_of(file: &InputFile) -> Vec<Folder> {
    let mut found = Vec::new();
    // The location has its symbolic links resolved, so a folder may appear in only one of the two paths.
    for whole in [&file.location.path, &file.shown] {
        let above_input = whole.strip_suffix(&file.name).unwrap_or_default().trim_end_matches('/');
        let run: Vec<_> = above_input.rsplit('/').map_while(parse).collect();
        found.extend(run.into_iter().rev());
    }
    found.extend(path::segments(path::parent(&file.name)).filter_map(parse));

    let mut folders: Vec<Folder> = Vec::new();
    for folder in found {
        match folders.iter_mut().find(|earlier| earlier.name == folder.name) {
            Some(earlier) => *earlier = folder,
            None => folders.push(folder),
        }
    }
    folders
}

fn parse(folder: &str) -> Option<Folder> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = folder.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some(Folder { name: decode(name), value: (value != path::NO_VALUE).then(|| decode(value)) })
}
