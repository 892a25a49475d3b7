//! `tenant token`

use anyhow::Result;
use chrono::Utc;
use shufflebox_protocol::api::{Expiry, IssuedToken, NewToken, TokenInfo};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::TenantName;

use crate::report::time;
use crate::terminal::Out;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Give a tenant one more token, and print it. It is never shown again
    Add {
        tenant: TenantName,
        /// What to call it, such as ci or a person's name
        name: String,
        #[command(flatten)]
        expiry: ExpiryFlag,
        /// Let it list and download, but not submit, cancel, upload or change anything
        #[arg(long)]
        read_only: bool,
        /// Give it the admin's rights, under its own name in the audit log. Only for the tenant named "default"
        #[arg(long)]
        admin: bool,
    },
    /// List a tenant's tokens by name
    List { tenant: TenantName },
    /// Stop one token from working
    Revoke { tenant: TenantName, name: String },
}

// The flag of every command that issues a token.
#[derive(clap::Args)]
pub struct ExpiryFlag {
    /// When the token stops working: after a time such as 90d, or at 2030-01-01 (UTC) or 2030-01-01T08:00:00Z
    /// [default: never]
    #[arg(long, value_name = "TIME")]
    pub expires: Option<Expiry>,
}

impl Action {
    pub async fn run(self, client: &Client, out: Out) -> Result<()> {
        match self {
            Self::Add { tenant, name, expiry: ExpiryFlag { expires }, read_only, admin } => show_issued(
                &client.add_token(&tenant, &NewToken { name, expires, read_only, admin }).await?,
                out,
            ),
            Self::List { tenant } => {
                out.list(&client.tokens(&tenant).await?, ["NAME", "RIGHTS", "CREATED", "EXPIRES"], |token| {
                    let created = token.created_at.map_or("unknown".into(), time);
                    [token.name.clone(), rights(token).into(), created, expiry(token)]
                })
            }
            Self::Revoke { tenant, name } => Ok(client.revoke_token(&tenant, &name).await?),
        }
    }
}

pub fn show_issued(issued: &IssuedToken, out: Out) -> Result<()> {
    out.show(issued, |issued| issued.token.expose().to_owned())
}

pub fn rights(token: &TokenInfo) -> &'static str {
    match (token.admin, token.read_only) {
        (true, true) => "admin, read-only",
        (true, false) => "admin",
        (false, true) => "read-only",
        (false, false) => "read and write",
    }
}

pub fn expiry(token: &TokenInfo) -> String {
    match token.expired_by(Utc::now()) {
        Some(past) => format!("{} (expired)", time(past)),
        None => token.expires_at.map_or("never".into(), time),
    }
}
