//! The operator's configuration file.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::{Size, Span};

use crate::engine;

/// The coordinator's settings, as `docs/configuration.md` lists them. Every key has a default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) scheduling: engine::SchedulerConfig,
    pub(crate) uploads: UploadLimits,
    pub(crate) unauthenticated: UnauthenticatedLimits,
    /// Whether this is the coordinator of `shufflebox run`, which has no ceilings and keeps no disk reserve.
    #[serde(skip)]
    is_local: bool,
    ceilings: Ceilings,
}

/// How large the parts of a request may be.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UploadLimits {
    pub spec_bytes: Size,
    pub component_bytes: Size,
    pub file_bytes: Size,
}

impl Default for UploadLimits {
    fn default() -> Self {
        Self { spec_bytes: Size::mib(4), component_bytes: Size::mib(256), file_bytes: Size::gib(1024) }
    }
}

/// The limits on requests that have no valid token.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UnauthenticatedLimits {
    /// Requests a second, as is `total`. A burst may be ten seconds' worth.
    pub per_address: NonZeroU32,
    pub total: NonZeroU32,
    /// How many requests over those rates may be delayed at once. Each keeps two connections of a proxy busy, and nginx
    /// has 512.
    pub max_waiting: u16,
}

impl Default for UnauthenticatedLimits {
    fn default() -> Self {
        const {
            Self {
                per_address: NonZeroU32::new(100).unwrap(),
                total: NonZeroU32::new(1000).unwrap(),
                max_waiting: 200,
            }
        }
    }
}

/// The most that a job's spec may ask for.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ceilings {
    memory: Size,
    cpu_time: Span,
    stall_time: Span,
    scratch_bytes: Size,
    output_bytes: Size,
    record_bytes: Size,
    log_bytes: Size,
    counters: u32,
    named_outputs: u32,
    output_folders: u32,
    output_files: u32,
}

impl Default for Ceilings {
    fn default() -> Self {
        Self {
            memory: Size::gib(1024),
            cpu_time: Span::seconds(7 * 86_400),
            stall_time: Span::seconds(86_400),
            scratch_bytes: Size::gib(4 << 10),
            output_bytes: Size::gib(1 << 20),
            record_bytes: Size::gib(1),
            log_bytes: Size::mib(1),
            counters: 10_000,
            named_outputs: 1000,
            output_folders: 100_000,
            output_files: 1_000_000,
        }
    }
}

impl Config {
    /// Reads and checks a TOML file.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || Self::parse(&std::fs::read_to_string(path)?);
        read().with_context(|| format!("cannot use the configuration in {}", path.display()))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let config: Self = toml::from_str(text)?;
        config.scheduling.check().map_err(|problem| anyhow!("in [scheduling], {problem}"))?;
        Ok(config)
    }

    /// The settings for `shufflebox run`. Its one user needs no protection from others, no further worker will join,
    /// and nothing is kept for replay.
    pub(crate) fn local() -> Self {
        let scheduling = engine::SchedulerConfig {
            keep_failed_data_for: Span::seconds(0),
            no_capacity_timeout: Span::seconds(5),
            publish_timeout: Some(Span::seconds(30)),
            resumes_jobs: false,
            ..Default::default()
        };
        let any = Size::gib(1024);
        let uploads = UploadLimits { spec_bytes: any, component_bytes: any, file_bytes: any };
        Self { scheduling, uploads, is_local: true, ..Self::default() }
    }

    /// Whether uploads must leave the disk's reserve alone. A local coordinator stores next to nothing, and should
    /// work on a disk that is nearly full.
    pub(crate) fn keeps_disk_reserve(&self) -> bool {
        !self.is_local
    }

    /// Lowers the spec's default values to the ceilings, and refuses any other value that is above its ceiling.
    pub(crate) fn apply_ceilings(&self, spec: &mut JobSpec) -> Result<(), String> {
        if self.is_local {
            return Ok(());
        }
        let default = JobSpec::default();
        macro_rules! cap_limits {
            ($($name:ident),*) => {
                $(cap(stringify!($name), &mut spec.limits.$name, default.limits.$name, self.ceilings.$name)?;)*
            };
        }
        cap_limits!(cpu_time, stall_time, scratch_bytes, output_bytes, record_bytes, log_bytes);
        cap_limits!(counters, named_outputs, output_folders, output_files);
        cap("memory", &mut spec.memory, default.memory, self.ceilings.memory)
    }
}

/// Holds one value to its ceiling. A value that equals the default was not chosen, so it is lowered and not refused.
fn cap<T: Copy + Ord + Display>(name: &str, value: &mut T, default: T, ceiling: T) -> Result<(), String> {
    if *value > ceiling && *value != default {
        return Err(format!(
            "{name} is {value}, but this cluster allows at most {ceiling}; the operator raises that with ceilings.{name}"
        ));
    }
    *value = ceiling.min(*value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ceiling_lowers_a_default_and_refuses_a_choice() {
        let config = Config::parse("[ceilings]\ncpu_time = \"1h\"").unwrap();
        let mut spec = JobSpec::default();
        config.apply_ceilings(&mut spec).unwrap();
        assert_eq!(spec.limits.cpu_time, Span::seconds(3600));
        assert_eq!(spec.limits.counters, JobSpec::default().limits.counters);

        spec.limits.cpu_time = Span::seconds(7200);
        assert!(config.apply_ceilings(&mut spec).unwrap_err().contains("ceilings.cpu_time"));
        assert_eq!(Config::local().apply_ceilings(&mut spec), Ok(()));
    }

    #[test]
    fn the_manual_shows_the_defaults() {
        let manual = include_str!("../../docs/configuration.md");
        let shown = manual.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
        assert_eq!(format!("{:?}", Config::parse(shown).unwrap()), format!("{:?}", Config::default()));
    }

    #[test]
    fn a_misspelt_key_is_named() {
        let error = Config::parse("[uploads]\ncomponent_size = 1").unwrap_err();
        assert!(error.to_string().contains("component_size"));
    }

    #[test]
    fn a_file_from_a_windows_editor_reads_the_same() {
        let config = Config::parse("\u{feff}[uploads]\r\nspec_bytes = \"1KiB\"\r\n").unwrap();
        assert_eq!(config.uploads.spec_bytes, Size::kib(1));
    }
}
