//! A profile in the AWS tools' shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use object_store::aws::AwsCredential;

/// A profile with any of these settings can get credentials only through the AWS command line.
const NEEDS_AWS_CLI: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];

/// A section's settings. One that is nested under another has the name `outer.inner`.
type Settings = BTreeMap<String, String>;

/// One profile's settings, from both files.
pub struct AwsProfile {
    name: String,
    settings: Settings,
}

/// Where a profile's credentials come from.
pub(crate) enum CredentialSource {
    /// The files hold them.
    Keys(AwsCredential),
    /// This program, with these arguments, prints them as a `credential_process` does.
    Program(Vec<String>),
}

impl AwsProfile {
    /// Reads the profile from this machine's files. The error says what is missing, and quotes nothing from them.
    pub fn load(name: &str) -> Result<Self, String> {
        Self::load_with(name, &super::variable)
    }

    pub(super) fn load_with(name: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let [config, credentials] = read_files(variable)?;
        Self::parse(name, &config, &credentials).ok_or_else(|| {
            format!(
                "there is no AWS profile {name:?} in ~/.aws/config or ~/.aws/credentials, or in the files that \
                 AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE name"
            )
        })
    }

    fn parse(name: &str, config: &str, credentials: &str) -> Option<Self> {
        let unprefixed = section(config, "default").filter(|_| name == "default");
        let parts = [unprefixed, section(config, &format!("profile {name}")), section(credentials, name)];
        let mut settings =
            parts.into_iter().flatten().reduce(|all, next| all.into_iter().chain(next).collect())?;
        let services = settings.get("services").and_then(|it| section(config, &format!("services {it}")));
        if let Some(endpoint) = services.and_then(|mut services| services.remove("s3.endpoint_url")) {
            settings.insert("endpoint_url".into(), endpoint);
        }
        Some(Self { name: name.into(), settings })
    }

    /// The region that it names, if any.
    pub fn region(&self) -> Option<String> {
        self.get("region")
    }

    /// The S3 server that it names, if any.
    pub fn endpoint(&self) -> Option<String> {
        self.get("endpoint_url")
    }

    fn get(&self, setting: &str) -> Option<String> {
        self.settings.get(setting).cloned()
    }

    /// A role or a sign-in takes precedence, as in the AWS tools: the profile's keys only serve to assume the role.
    pub(crate) fn credential_source(&self) -> Result<CredentialSource, String> {
        if NEEDS_AWS_CLI.iter().any(|setting| self.settings.contains_key(*setting)) {
            let profile = format!("--profile={}", self.name);
            let words = ["aws", "configure", "export-credentials", "--format=process", &profile];
            return Ok(CredentialSource::Program(words.map(String::from).into()));
        }
        match (
            self.get("aws_access_key_id"),
            self.get("aws_secret_access_key"),
            self.get("credential_process"),
        ) {
            (Some(key_id), Some(secret_key), _) => Ok(CredentialSource::Keys(AwsCredential {
                key_id,
                secret_key,
                token: self.get("aws_session_token"),
            })),
            (_, _, Some(command)) => {
                let words = shlex::split(&command).filter(|words| !words.is_empty());
                words
                    .map(CredentialSource::Program)
                    .ok_or_else(|| "its credential_process is not a command".into())
            }
            _ => Err("it has no keys, credential_process, role or sign-in".into()),
        }
    }
}

/// The text of the config file and of the credentials file. One that is missing is empty.
fn read_files(variable: &impl Fn(&str) -> Option<String>) -> Result<[String; 2], String> {
    let read = |override_name, file| {
        let path = variable(override_name).unwrap_or_else(|| format!("~/.aws/{file}"));
        let path = match (path.strip_prefix("~/"), variable("HOME")) {
            (Some(rest), Some(home)) => format!("{home}/{rest}"),
            (Some(_), None) => return Ok(String::new()),
            (None, _) => path,
        };
        match std::fs::read(&path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        }
    };
    Ok([read("AWS_CONFIG_FILE", "config")?, read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?])
}

/// The settings under a heading. This is not plain INI: lines that are indented under an empty setting belong to it.
fn section(file: &str, heading: &str) -> Option<Settings> {
    let (mut found, mut is_inside, mut outer) = (None::<Settings>, false, None);
    for line in file.trim_start_matches('\u{feff}').lines() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = shlex::split(title).is_some_and(|words| words.join(" ") == heading);
            outer = None;
            found = found.or_else(|| is_inside.then(Settings::new));
        } else if let Some(settings) = found.as_mut().filter(|_| is_inside && !line.starts_with(['#', ';']))
            && let Some((name, value)) = line.split_once('=')
        {
            let (name, value) = (name.trim().to_ascii_lowercase(), value.trim().to_owned());
            outer.take_if(|(outer_indent, _)| indent <= *outer_indent);
            match &outer {
                Some((_, outer)) => drop(settings.insert(format!("{outer}.{name}"), value)),
                None if value.is_empty() => outer = Some((indent, name)),
                None => drop(settings.insert(name, value)),
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "\u{feff}[default]\r\nregion = eu-west-1\r\n\
        [profile  lake] ; ours\n# region = no\nREGION=eu-north-1\nservices = own\ns3 =\n  region = nested\n\
        credential_process = \"/opt/get keys\" --for=lake\n\
        [services own]\nsts =\n  endpoint_url = http://sts\ns3 =\n  endpoint_url = http://s3\n\
        [profile \"a role\"]\nrole_arn = arn\naws_access_key_id = a\naws_secret_access_key = b\n\
        [unprefixed]\nregion = x\n[profile bare]\n";
    const CREDENTIALS: &str = "[default]\naws_access_key_id = id\naws_secret_access_key = a=b\n";

    fn profile(name: &str) -> Option<AwsProfile> {
        AwsProfile::parse(name, CONFIG, CREDENTIALS)
    }

    fn source(name: &str) -> Result<Vec<String>, String> {
        profile(name).unwrap().credential_source().map(|source| match source {
            CredentialSource::Keys(keys) => vec![keys.key_id, keys.secret_key],
            CredentialSource::Program(words) => words,
        })
    }

    #[test]
    fn a_profile_joins_both_files_and_keeps_nested_settings_apart() {
        assert_eq!(profile("default").unwrap().region().unwrap(), "eu-west-1");
        let lake = profile("lake").unwrap();
        assert_eq!([lake.region().unwrap(), lake.endpoint().unwrap()], ["eu-north-1", "http://s3"]);
        assert!(profile("unprefixed").is_none() && profile("own").is_none());
    }

    #[test]
    fn credentials_come_from_a_role_or_else_keys_or_else_a_program() {
        assert_eq!(source("default").unwrap(), ["id", "a=b"]);
        assert_eq!(source("lake").unwrap(), ["/opt/get keys", "--for=lake"]);
        assert_eq!(source("a role").unwrap()[4], "--profile=a role");
        assert!(source("bare").unwrap_err().contains("no keys"));
    }
}
