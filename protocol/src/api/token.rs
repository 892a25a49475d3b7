//! Tenants' tokens.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::TenantName;
use crate::secret::Secret;
use crate::text_form::text_form;
use crate::units::Span;

/// The name of the token that a tenant is added with, and that a rotation replaces.
pub const DEFAULT_TOKEN: &str = "default";

/// When a token is to stop working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// This long after it is issued, by the coordinator's clock.
    After(Span),
    /// At this time.
    At(DateTime<Utc>),
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(span) => span.fmt(f),
            Self::At(time) => f.pad(&time.to_rfc3339()),
        }
    }
}

impl FromStr for Expiry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let midnight = |_| text.parse().map(|date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc());
        let expiry = text.parse().or_else(midnight).map(Self::At).or_else(|_| text.parse().map(Self::After));
        expiry.map_err(
            |_| "expected a length of time such as 90d, or a time such as 2030-01-01 or 2030-01-01T08:00:00Z",
        )
    }
}

text_form!(Expiry, "A length of time such as 90d, a date (midnight UTC), or a time in RFC 3339");

/// The request for another token for a tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// A name that no token of the tenant's has: up to 63 of `a-z`, `0-9`, `-` and `_`.
    pub name: String,
    /// When the token stops working. By default, never.
    #[serde(default)]
    pub expires: Option<Expiry>,
    /// Whether it may make only `GET` and `HEAD` requests.
    #[serde(default)]
    pub read_only: bool,
    /// Whether it has the admin's rights. Only a token of the tenant `default` can.
    #[serde(default)]
    pub admin: bool,
}

/// A token's name, rights and lifetime, without the token itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TokenInfo {
    /// Its name among its tenant's tokens. The coordinator's own admin token is called `admin.token`.
    pub name: String,
    /// When it was issued, if that is known.
    pub created_at: Option<DateTime<Utc>>,
    /// When it stops working, or stopped. Null for never.
    pub expires_at: Option<DateTime<Utc>>,
    /// Whether it may make only `GET` and `HEAD` requests.
    pub read_only: bool,
    /// Whether it has the admin's rights.
    pub admin: bool,
}

impl TokenInfo {
    /// When it expired, if it has by `now`.
    pub fn expired_by(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.expires_at.filter(|time| *time <= now)
    }
}

/// A tenant's new token. It is shown only this once, because the coordinator keeps just its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    /// The tenant that it stands for.
    pub tenant: TenantName,
    /// The bearer token.
    pub token: Secret,
    /// Its name, rights and expiry.
    #[serde(flatten)]
    pub info: TokenInfo,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_a_length_of_time_a_date_or_a_time() {
        let new_year = Expiry::At("2030-01-01T00:00:00Z".parse().unwrap());
        let read: [Expiry; 3] =
            ["90d", "2030-01-01", "2030-01-01T02:00:00+02:00"].map(|text| text.parse().unwrap());
        assert_eq!(read, [Expiry::After(Span::seconds(90 * 86_400)), new_year, new_year]);
        assert_eq!(read.map(|expiry| expiry.to_string().parse()), read.map(Ok));
        for text in ["", "90", "-1d", "2030-13-01", "2030-01-01T00:00:00", "soon"] {
            assert!(text.parse::<Expiry>().is_err(), "{text}");
        }
    }
}
