//! The values of `--file`: `NAME=PATH`, or a path alone.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, bail};

/// One `--file`.
#[derive(Clone)]
pub struct SideFile {
    name: String,
    path: String,
    /// Whether the name is the file's own, and not one that the user gave.
    has_own_name: bool,
}

impl FromStr for SideFile {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = text.split_once('=').filter(|(before, after)| !is_in_partition_folder(before, after));
        let (name, path) = named.unwrap_or((text.rsplit_once('/').map_or(text, |(_, name)| name), text));
        if name.is_empty() || path.is_empty() {
            return Err("expected NAME=PATH, or the path of a file");
        }
        Ok(Self { name: name.into(), path: path.into(), has_own_name: named.is_none() })
    }
}

/// Whether the `=` between these is that of a `name=value` folder within a path, as in `t/dt=1/x.tsv`. Only the text
/// can tell, since the path may be on a cluster. A column's name has no dot, so `lib/a.py=src/a.py` has a NAME.
fn is_in_partition_folder(before: &str, after: &str) -> bool {
    after.contains('/') && before.rsplit_once('/').is_some_and(|(_, column)| !column.contains('.'))
}

/// Maps each side file's name to its path. An explicit `NAME=` overrides an earlier file of that name, but a bare path
/// whose file name is already taken by another path is an error.
pub fn by_name(files: Vec<SideFile>) -> Result<BTreeMap<String, String>> {
    let mut paths = BTreeMap::new();
    for SideFile { name, path, has_own_name } in files {
        match paths.insert(name.clone(), path.clone()) {
            Some(earlier) if has_own_name && earlier != path => bail!(
                "the side files {earlier} and {path} are both named {name}: rename one with --file NAME=PATH"
            ),
            _ => {}
        }
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_alone_is_told_from_a_name_and_a_path() {
        for (text, name, path) in [
            ("countries.tsv", "countries.tsv", "countries.tsv"),
            ("../data/countries.tsv", "countries.tsv", "../data/countries.tsv"),
            ("t/dt=1/x.tsv", "x.tsv", "t/dt=1/x.tsv"),
            ("./dt=1/x.tsv", "x.tsv", "./dt=1/x.tsv"),
            ("s3://a.b/dt=1/h=2/x.tsv", "x.tsv", "s3://a.b/dt=1/h=2/x.tsv"),
            ("products=t/dt=1/x.tsv", "products", "t/dt=1/x.tsv"),
            ("a.tsv=data/b.tsv", "a.tsv", "data/b.tsv"),
            ("lib/a.py=src/a.py", "lib/a.py", "src/a.py"),
            ("words/en=en.txt", "words/en", "en.txt"),
        ] {
            let file: SideFile = text.parse().unwrap();
            assert_eq!((&*file.name, &*file.path), (name, path));
        }
        for text in ["", "data/", "=x", "x="] {
            assert!(text.parse::<SideFile>().is_err(), "{text}");
        }
    }
}
