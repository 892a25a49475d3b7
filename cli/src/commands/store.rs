//! `store`

use anyhow::{Result, anyhow, ensure};
use shufflebox_protocol::api::StoreInfo;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::store::{S3Credentials, StoreConfig};
use shufflebox_storage::address::{ENDPOINT_VARIABLES, REGION_VARIABLES, variable};
use url::Url;

use crate::WrongUsage;
use crate::connection::{Request, secret_from_env};
use crate::job_args::name_and_value;
use crate::terminal::{self, Out};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a store, or replace the one of that name
    #[command(
        after_help = "S3 keys, and by default the endpoint and region, come from the usual AWS_* variables. \
                      With no keys there, AWS_PROFILE stands for --profile."
    )]
    Add(Box<Definition>),
    /// List the stores, without their credentials
    List,
    /// Forget a store in which no tenant has a grant or a home. Its data stays
    Remove { name: String },
}

// The arguments of `store add`, which say how to reach a store.
#[derive(clap::Args)]
struct Definition {
    name: String,
    /// s3://BUCKET, hdfs://HOST:PORT, or file:///FOLDER for a mount that every machine has
    #[arg(value_name = "ROOT")]
    root: Url,
    /// For an S3 server other than Amazon's
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The bucket's region
    #[arg(long)]
    region: Option<String>,
    /// Use S3 with this AWS profile, which the coordinator and each worker must have. They refresh its credentials
    #[arg(long, value_name = "NAME", conflicts_with_all = ["anonymous", "instance_role"])]
    profile: Option<String>,
    /// Use S3 with no credentials
    #[arg(long, conflicts_with = "instance_role")]
    anonymous: bool,
    /// Use S3 with the cloud's role for each machine
    #[arg(long)]
    instance_role: bool,
    /// A Hadoop setting, as in hdfs-site.xml. Repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value::<String>)]
    setting: Vec<(String, String)>,
}

impl Request for Args {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let row = |store: &StoreInfo| {
            let StoreInfo { name, url, endpoint, credentials } = store.clone();
            [name, url, endpoint.unwrap_or_default(), credentials]
        };
        match self.action {
            Action::Add(store) => {
                let config = store.config()?;
                let added = client.set_store(&store.name, &config).await?;
                store.caution(&config).into_iter().for_each(terminal::say);
                out.show_json(&added)
            }
            Action::List => {
                out.list(&client.stores().await?, ["NAME", "URL", "ENDPOINT", "CREDENTIALS"], row)
            }
            Action::Remove { name } => Ok(client.remove_store(&name).await?),
        }
    }
}

fn first_set(variables: [&str; 2]) -> Option<String> {
    variables.into_iter().find_map(variable)
}

impl Definition {
    fn config(&self) -> Result<StoreConfig> {
        let wrong_root = WrongUsage("a store is s3://BUCKET, hdfs://HOST:PORT or file:///FOLDER");
        let has_s3_flag = self.endpoint.is_some()
            || self.region.is_some()
            || self.profile.is_some()
            || self.anonymous
            || self.instance_role;
        ensure!(
            self.root.scheme() == "s3" || !has_s3_flag,
            WrongUsage(
                "--endpoint, --region, --profile, --anonymous and --instance-role are for an s3:// store"
            )
        );
        ensure!(
            self.root.scheme() == "hdfs" || self.setting.is_empty(),
            WrongUsage("--setting is for an hdfs:// store")
        );
        if self.root.scheme() == "file" {
            return Ok(StoreConfig::Folder { root: self.root.to_file_path().map_err(|()| wrong_root)? });
        }
        let whole = self.root.path().trim_matches('/').is_empty();
        ensure!(
            whole,
            WrongUsage("a store is a whole bucket or file system: `tenant grant` takes the folder")
        );
        match (self.root.scheme(), self.root.host_str()) {
            ("s3", Some(bucket)) => Ok(StoreConfig::S3 {
                bucket: bucket.into(),
                endpoint: self.endpoint.clone().or_else(|| first_set(ENDPOINT_VARIABLES)),
                region: self.region.clone().or_else(|| first_set(REGION_VARIABLES)),
                credentials: self.credentials()?,
            }),
            ("hdfs", Some(_)) => Ok(StoreConfig::Hdfs {
                url: self.root.as_str().trim_end_matches('/').into(),
                settings: self.setting.iter().cloned().collect(),
            }),
            _ => Err(anyhow!(wrong_root)),
        }
    }

    fn credentials(&self) -> Result<S3Credentials, WrongUsage> {
        let keys = (secret_from_env("AWS_ACCESS_KEY_ID"), secret_from_env("AWS_SECRET_ACCESS_KEY"));
        Ok(match (self.profile.clone(), keys, variable("AWS_PROFILE")) {
            _ if self.anonymous => S3Credentials::Anonymous,
            _ if self.instance_role => S3Credentials::InstanceRole,
            (Some(profile), _, _) | (None, (None, None), Some(profile)) => S3Credentials::Profile(profile),
            (None, (Some(access_key_id), Some(secret_access_key)), _) => {
                let session_token = secret_from_env("AWS_SESSION_TOKEN");
                S3Credentials::Keys { access_key_id, secret_access_key, session_token }
            }
            _ => {
                return Err(WrongUsage(
                    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give --profile, --anonymous or --instance-role",
                ));
            }
        })
    }

    /// A note for the admin if the credentials from the environment are temporary keys or an implicit AWS profile.
    fn caution(&self, config: &StoreConfig) -> Option<String> {
        let StoreConfig::S3 { credentials, .. } = config else { return None };
        match credentials {
            S3Credentials::Keys { session_token: Some(_), .. } => Some(
                "warning: these keys are temporary, as AWS_SESSION_TOKEN shows, and jobs will fail once they expire. \
                 With --profile NAME the cluster refreshes its credentials"
                    .into(),
            ),
            S3Credentials::Profile(name) if self.profile.is_none() => {
                Some(format!("The coordinator and each worker will use their own AWS profile {name:?}."))
            }
            _ => None,
        }
    }
}
