//! `tenant` and `account`

mod token;

use anyhow::{Result, ensure};
use shufflebox_protocol::api::{Access, Grant, Home, NewTenant, Tenant, TenantSettings};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::units::Size;

use self::token::{ExpiryFlag, show_issued};
use super::cluster::percent;
use crate::WrongUsage;
use crate::connection::Request;
use crate::job_args::set;
use crate::report::{time, word};
use crate::terminal::{Out, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a tenant, and print its token. The token is never shown again
    Add {
        name: TenantName,
        #[command(flatten)]
        expiry: ExpiryFlag,
        #[command(flatten)]
        flags: SettingsFlags,
    },
    /// List the tenants
    List,
    /// Show a tenant's share, quotas and grants
    Show { name: TenantName },
    /// Change a tenant's share, quotas or home
    Set {
        name: TenantName,
        #[command(flatten)]
        flags: SettingsFlags,
    },
    /// Let a tenant read a store, or a folder of it
    Grant {
        name: TenantName,
        #[arg(value_name = "STORE[/FOLDER]")]
        folder: String,
        /// Let it write there too
        #[arg(long)]
        write: bool,
    },
    /// Take a grant back
    Ungrant {
        name: TenantName,
        #[arg(value_name = "STORE[/FOLDER]")]
        folder: String,
    },
    /// Add, list and revoke a tenant's tokens, each by its name
    #[command(subcommand)]
    Token(token::Action),
    /// Replace the token called default, and print the new one. The old one stops working
    Rotate {
        name: TenantName,
        #[command(flatten)]
        expiry: ExpiryFlag,
    },
    /// Stop all of a tenant's tokens from working, and keep all else
    Revoke { name: TenantName },
    /// Delete a tenant with its components, and its home if that is on the coordinator
    Remove { name: TenantName },
}

// The flags for a tenant's settings, which `add` and `set` share.
#[derive(clap::Args, Default, PartialEq)]
struct SettingsFlags {
    /// Busy tenants get shares in proportion to their weights
    #[arg(long, value_name = "N", value_parser = finite)]
    weight: Option<f64>,
    /// The part of the cluster, from 0 to 1, that it gets whatever the weights
    #[arg(long, value_name = "SHARE", value_parser = finite)]
    guaranteed_share: Option<f64>,
    /// The most that it gets, even of an idle cluster
    #[arg(long, value_name = "SHARE", value_parser = finite)]
    max_share: Option<f64>,
    /// How many of its jobs may run at once. Further jobs are queued
    #[arg(long, value_name = "N")]
    max_running_jobs: Option<u32>,
    /// How many of its jobs may be queued. Further jobs are refused
    #[arg(long, value_name = "N")]
    max_queued_jobs: Option<u32>,
    /// The quota for its home and its components together
    #[arg(long, value_name = "SIZE")]
    max_stored_bytes: Option<Size>,
    /// Lift the limit on stored bytes
    #[arg(long, conflicts_with = "max_stored_bytes")]
    no_max_stored_bytes: bool,
    /// The steady rate of its requests
    #[arg(long, value_name = "N")]
    max_requests_per_second: Option<u32>,
    /// Keep its home in a store. Files in the old home are not moved
    #[arg(long, value_name = "STORE/FOLDER")]
    home: Option<String>,
    /// Keep its home on the coordinator's disk again
    #[arg(long, conflicts_with = "home")]
    local_home: bool,
}

impl SettingsFlags {
    fn apply(self, mut settings: TenantSettings) -> TenantSettings {
        set(&mut settings.policy.weight, self.weight);
        set(&mut settings.policy.guaranteed_share, self.guaranteed_share);
        set(&mut settings.policy.max_share, self.max_share);
        set(&mut settings.policy.max_running_jobs, self.max_running_jobs);
        set(&mut settings.policy.max_queued_jobs, self.max_queued_jobs);
        set(&mut settings.max_stored_bytes, self.max_stored_bytes);
        set(&mut settings.max_requests_per_second, self.max_requests_per_second);
        set(
            &mut settings.home,
            self.home.as_deref().map(store_and_folder).map(|(store, folder)| Home { store, folder }),
        );
        settings.max_stored_bytes.take_if(|_| self.no_max_stored_bytes);
        settings.home.take_if(|_| self.local_home);
        settings
    }
}

impl Request for Args {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let change =
            async |name: &TenantName, change: Box<dyn FnOnce(TenantSettings) -> Result<TenantSettings>>| {
                let settings = change(client.tenant(name).await?.settings)?;
                out.show_json(&client.change_tenant(name, &settings).await?)
            };
        match self.action {
            Action::Add { name, expiry: ExpiryFlag { expires }, flags } => {
                let settings = flags.apply(TenantSettings::default());
                show_issued(&client.add_tenant(&NewTenant { name, settings, expires }).await?, out)
            }
            Action::Token(action) => action.run(client, out).await,
            Action::Rotate { name, expiry } => {
                show_issued(&client.rotate_token(&name, expiry.expires).await?, out)
            }
            Action::List => list(&client.tenants().await?, out),
            Action::Show { name } => out.show(&client.tenant(&name).await?, |tenant| table(facts(tenant))),
            Action::Set { name, flags } => {
                ensure!(
                    flags != SettingsFlags::default(),
                    WrongUsage("there is nothing to set: `tenant set --help` lists the settings")
                );
                change(&name, Box::new(|settings| Ok(flags.apply(settings)))).await
            }
            Action::Grant { name, folder, write } => {
                let access = if write { Access::Write } else { Access::Read };
                change(&name, Box::new(move |settings| regrant(settings, &folder, Some(access)))).await
            }
            Action::Ungrant { name, folder } => {
                change(&name, Box::new(move |settings| regrant(settings, &folder, None))).await
            }
            Action::Revoke { name } => Ok(client.revoke_all_tokens(&name).await?),
            Action::Remove { name } => Ok(client.remove_tenant(&name).await?),
        }
    }
}

/// Replaces the grant of exactly this folder, or removes it.
fn regrant(mut settings: TenantSettings, place: &str, access: Option<Access>) -> Result<TenantSettings> {
    let (store, folder) = store_and_folder(place);
    let same = |grant: &mut Grant| grant.store == store && grant.folder.trim_matches('/') == folder;
    let removed = settings.grants.extract_if(.., same).count();
    ensure!(
        access.is_some() || removed > 0,
        "the tenant has no grant of {place}: `tenant show` lists its grants"
    );
    settings.grants.extend(access.map(|access| Grant { store, folder, access }));
    Ok(settings)
}

fn store_and_folder(place: &str) -> (String, String) {
    let (store, folder) = place.split_once('/').unwrap_or((place, ""));
    (store.into(), folder.trim_matches('/').into())
}

/// Parses a number. NaN and infinity are refused, since JSON cannot carry them.
fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number, such as 0.25")
}

fn list(tenants: &[Tenant], out: Out) -> Result<()> {
    out.list(tenants, ["NAME", "TOKEN", "WEIGHT", "GUARANTEED", "MAX", "CREATED"], |tenant| {
        let (name, policy) = (tenant.name.to_string(), tenant.settings.policy);
        let token = if tenant.has_token { "yes" } else { "none" }.into();
        let (guaranteed, max) = (percent(policy.guaranteed_share), percent(policy.max_share));
        [name, token, policy.weight.to_string(), guaranteed, max, time(tenant.created_at)]
    })
}

fn facts(Tenant { name, settings, .. }: &Tenant) -> Vec<[String; 2]> {
    let TenantSettings { policy, home, grants, .. } = settings;
    let facts = [
        ("tenant", name.to_string()),
        ("weight", policy.weight.to_string()),
        ("guaranteed share", percent(policy.guaranteed_share)),
        ("max share", percent(policy.max_share)),
        ("max running jobs", policy.max_running_jobs.to_string()),
        ("max queued jobs", policy.max_queued_jobs.to_string()),
        ("max stored bytes", settings.max_stored_bytes.map_or("no limit".into(), |size| size.to_string())),
        ("max requests per second", settings.max_requests_per_second.to_string()),
        (
            "home",
            home.as_ref()
                .map_or("on the coordinator".into(), |home| format!("{}/{}", home.store, home.folder)),
        ),
    ];
    let grants = grants
        .iter()
        .map(|grant| [format!("may {}", word(grant.access)), format!("{}/{}", grant.store, grant.folder)]);
    facts.into_iter().map(|(name, value)| [name.into(), value]).chain(grants).collect()
}

#[derive(clap::Args)]
pub struct Account {}

impl Request for Account {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let token = client.own_token().await?;
        out.show(&client.account().await?, |account| {
            let mut rows = facts(&account.tenant);
            rows.extend(account.stored_bytes.map(|bytes| ["stored".into(), Size(bytes).to_string()]));
            rows.push(["admin".into(), if account.admin { "yes" } else { "no" }.into()]);
            rows.push(["token".into(), format!("{} ({})", token.name, token::rights(&token))]);
            rows.push(["token expires".into(), token::expiry(&token)]);
            table(rows)
        })
    }
}
