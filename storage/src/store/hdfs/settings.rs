//! Hadoop's configuration, read as Hadoop reads it.
//!
//! `hdfs-native` reads the same files, but does not trim values, expand `${…}`, follow includes, or let us see what it
//! read. So they are read here, and it is given the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bumpalo::Bump;
use roxmltree::{Document, ParsingOptions};

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
/// Hadoop's limit on the `${…}` in one value, which ends a cycle. It serves for nested includes too.
const MAX_DEPTH: usize = 20;

/// Hadoop settings by name, trimmed and expanded.
pub(super) struct Settings(BTreeMap<String, String>);

impl Settings {
    /// The settings in `HADOOP_CONF_DIR`, or else in `HADOOP_HOME/etc/hadoop`, and then `overrides`.
    pub fn load(overrides: &BTreeMap<String, String>) -> Result<Self, String> {
        let variable = |name: &str| std::env::var(name).ok();
        let in_home = || Some(Path::new(&variable("HADOOP_HOME")?).join("etc/hadoop"));
        let folder = variable("HADOOP_CONF_DIR").map(PathBuf::from).or_else(in_home);
        let mut raw = BTreeMap::new();
        for file in folder.iter().flat_map(|folder| FILES.map(|name| folder.join(name))) {
            if file.exists() {
                read_file(&file, 0, &mut raw).map_err(|cause| format!("{}: {cause}", file.display()))?;
            }
        }
        raw.extend(overrides.clone());
        Ok(Self(raw.iter().map(|(name, value)| (name.clone(), expand(value, &raw, &variable))).collect()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.to_ascii_lowercase().parse().ok()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a value unless there is one.
    pub fn set_default(&mut self, name: &str, value: &str) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.0.clone()
    }
}

/// Adds a file's properties, and those of the files that it includes. `depth` counts the includes that led to it.
fn read_file(
    file: &Path,
    depth: usize,
    settings: &mut BTreeMap<String, String>,
) -> Result<(), Box<dyn std::error::Error>> {
    if depth > MAX_DEPTH {
        return Err("its includes form a cycle".into());
    }
    let (text, entities) = (std::fs::read_to_string(file)?, Bump::new());
    let read_entity = |_: Option<&str>, name: &str| {
        Ok(std::fs::read_to_string(file.with_file_name(name)).ok().map(|text| &*entities.alloc_str(&text)))
    };
    let options =
        ParsingOptions { allow_dtd: true, entity_resolver: Some(&read_entity), ..Default::default() };
    let document = Document::parse_with_options(&text, options)?;
    for node in document.root_element().children() {
        let child = |tag| node.children().find(|child| child.has_tag_name(tag));
        let text_of = |tag| child(tag)?.text().map(str::trim).filter(|text| !text.is_empty());
        if node.has_tag_name("property") {
            settings.extend(
                text_of("name").zip(text_of("value")).map(|(name, value)| (name.into(), value.into())),
            );
        } else if node.has_tag_name((XINCLUDE, "include")) {
            let href = node.attribute("href").unwrap_or_default();
            let included = file.with_file_name(href.trim_start_matches("file://"));
            if included.exists() || child("fallback").is_none() {
                read_file(&included, depth + 1, settings).map_err(|cause| format!("{href}: {cause}"))?;
            }
        }
    }
    Ok(())
}

/// Replaces each `${NAME}` with that setting, and each `${env.NAME}` with that variable, innermost first. As in
/// Hadoop, it stops at one that has no value, and leaves that as it is.
fn expand(
    value: &str,
    settings: &BTreeMap<String, String>,
    variable: &dyn Fn(&str) -> Option<String>,
) -> String {
    let mut value = value.trim().to_owned();
    for _ in 0..MAX_DEPTH {
        let Some(end) = value.find("${").and_then(|first| Some(first + value[first..].find('}')?)) else {
            break;
        };
        let start = value[..end].rfind("${").expect("one was found before `end`");
        let name = &value[start + 2..end];
        let replacement = match name.strip_prefix("env.") {
            Some(reference) => variable_or_default(reference, variable),
            None => settings.get(name).cloned(),
        };
        let Some(replacement) = replacement else { break };
        value.replace_range(start..=end, replacement.trim());
    }
    value
}

/// The value of `NAME`, `NAME-DEFAULT` or `NAME:-DEFAULT`, as a shell reads them.
fn variable_or_default(reference: &str, variable: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let Some((name, default)) = reference.split_once('-') else { return variable(reference) };
    let value = match name.strip_suffix(':') {
        Some(name) => variable(name).filter(|value| !value.is_empty()),
        None => variable(name),
    };
    Some(value.unwrap_or_else(|| default.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_hadoop() {
        let settings = [("site", " east "), ("host.east", "nn.${site}"), ("loop", "${loop}")];
        let settings = settings.map(|(name, value)| (name.into(), value.into())).into();
        let variable = |name: &str| {
            [("PORT", "9000"), ("EMPTY", "")].iter().find(|it| it.0 == name).map(|it| it.1.into())
        };
        for (value, expanded) in [
            ("\n ${host.${site}}:${env.PORT} ", "nn.east:9000"),
            ("${env.EMPTY:-a}|${env.EMPTY-b}|${env.UNSET-c-d}", "a||c-d"),
            ("}${site}/${unset}/${", "}east/${unset}/${"),
            ("${loop}", "${loop}"),
        ] {
            assert_eq!(expand(value, &settings, &variable), expanded);
        }
    }

    #[test]
    fn includes_and_entities_are_followed() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        write("entity.xml", "<property><name>a</name><value>1</value></property>");
        write(
            "more.xml",
            "<configuration><property><name> b </name><value>2</value></property></configuration>",
        );
        write(
            "site.xml",
            r#"<!DOCTYPE configuration [<!ENTITY first SYSTEM "entity.xml">]>
            <configuration xmlns:xi="http://www.w3.org/2001/XInclude">
                &first; <xi:include href="more.xml"/> <xi:include href="absent.xml"><xi:fallback/></xi:include>
            </configuration>"#,
        );
        let mut settings = BTreeMap::new();
        read_file(&folder.path().join("site.xml"), 0, &mut settings).unwrap();
        assert_eq!(settings, [("a".into(), "1".into()), ("b".into(), "2".into())].into());
    }
}
