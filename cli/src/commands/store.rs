//! `store`

use anyhow::{Result, anyhow, ensure};
use shufflebox_protocol::api::StoreInfo;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::store::{S3Credentials, StoreConfig};
use shufflebox_storage::address::{ENDPOINT_VARIABLES, REGION_VARIABLES};
use url::Url;

use crate::WrongUsage;
use crate::connection::{Request, secret_from_env};
use crate::job_args::name_and_value;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a store, or replace the one of that name
    #[command(
        after_help = "S3 keys, and by default the endpoint and region, come from the usual AWS_* variables."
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
            [store.name.clone(), store.url.clone(), store.endpoint.clone().unwrap_or_default()]
        };
        match self.action {
            Action::Add(store) => out.show_json(&client.set_store(&store.name, &store.config()?).await?),
            Action::List => out.list(&client.stores().await?, ["NAME", "URL", "ENDPOINT"], row),
            Action::Remove { name } => Ok(client.remove_store(&name).await?),
        }
    }
}

fn first_set(variables: [&str; 2]) -> Option<String> {
    variables.into_iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Definition {
    fn config(&self) -> Result<StoreConfig> {
        let wrong_root = WrongUsage("a store is s3://BUCKET, hdfs://HOST:PORT or file:///FOLDER");
        let has_s3_flag =
            self.endpoint.is_some() || self.region.is_some() || self.anonymous || self.instance_role;
        ensure!(
            self.root.scheme() == "s3" || !has_s3_flag,
            WrongUsage("--endpoint, --region, --anonymous and --instance-role are for an s3:// store")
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
        let missing =
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give --anonymous or --instance-role";
        Ok(match (self.anonymous, self.instance_role) {
            (true, _) => S3Credentials::Anonymous,
            (_, true) => S3Credentials::InstanceRole,
            _ => S3Credentials::Keys {
                access_key_id: secret_from_env("AWS_ACCESS_KEY_ID").ok_or(WrongUsage(missing))?,
                secret_access_key: secret_from_env("AWS_SECRET_ACCESS_KEY").ok_or(WrongUsage(missing))?,
                session_token: secret_from_env("AWS_SESSION_TOKEN"),
            },
        })
    }
}
