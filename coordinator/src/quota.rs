//! A tenant's request rate and stored bytes. Its numbers of jobs are the engine's to count.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::api::Tenant;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_storage::fs;
use tokio::sync::OnceCell;

use crate::error::Result;
use crate::{App, places};

/// A tenant may be this far ahead of its steady rate.
const BURST: Duration = Duration::from_secs(10);
/// Measuring walks the whole home, so a run of uploads shares one measurement for this long.
const MEASUREMENT_LIFE: Duration = Duration::from_secs(5);

/// For each tenant, when it would have made its requests so far, had it kept to its rate.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<TenantName, Instant>>);

impl Rates {
    pub fn admits(&self, tenant: &TenantName, per_second: u32, now: Instant) -> bool {
        let mut paid_until = self.0.lock();
        let paid_until = paid_until.entry(tenant.clone()).or_insert(now);
        let next = now.max(*paid_until) + Duration::from_secs(1) / per_second;
        let admitted = next <= now + BURST;
        if admitted {
            *paid_until = next;
        }
        admitted
    }
}

/// The tallies of tenants that have a quota. Uploads that overlap share one, so together they stay within it.
#[derive(Default)]
pub struct StoredBytes(Mutex<HashMap<TenantName, Arc<Tally>>>);

struct Tally {
    started: Instant,
    bytes: OnceCell<AtomicU64>,
}

impl StoredBytes {
    fn tally(&self, tenant: &TenantName) -> Arc<Tally> {
        let mut tallies = self.0.lock();
        tallies.retain(|_, tally| Arc::strong_count(tally) > 1 || tally.started.elapsed() < MEASUREMENT_LIFE);
        let fresh = || Arc::new(Tally { started: Instant::now(), bytes: OnceCell::new() });
        tallies.entry(tenant.clone()).or_insert_with(fresh).clone()
    }

    /// Has the next upload measure again, unless one is under way.
    pub fn may_have_shrunk(&self, tenant: &TenantName) {
        self.0.lock().retain(|name, tally| name != tenant || Arc::strong_count(tally) > 1);
    }
}

/// Counts one upload against a quota.
#[derive(Default)]
pub struct Allowance(Option<(Arc<Tally>, Size)>);

impl Allowance {
    pub fn take(&self, bytes: u64) -> Fallible<()> {
        let Some((tally, quota)) = &self.0 else { return Ok(()) };
        let add = |stored: u64| stored.checked_add(bytes).filter(|total| *total <= quota.0);
        let stored = tally.bytes.get().expect("it was measured before the allowance was given");
        stored.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            FailureKind::Limit { limit: Limit::OutputBytes }.because(format_args!(
                "the tenant may store {quota}; remove files or components, or have the admin raise max_stored_bytes"
            ))
        })
    }
}

impl App {
    /// The bytes of a tenant's home and components.
    pub async fn measure(&self, tenant: &Tenant) -> Result<u64> {
        let home = places::home(tenant);
        let files = fs::usage(&self.open_store(&home.store)?, &home.path).await?;
        Ok(files
            + self.components.list(&tenant.name).await?.iter().map(|component| component.size).sum::<u64>())
    }

    pub async fn allowance(&self, tenant: &Tenant) -> Result<Allowance> {
        let Some(quota) = tenant.settings.max_stored_bytes else { return Ok(Allowance::default()) };
        let tally = self.stored_bytes.tally(&tenant.name);
        tally.bytes.get_or_try_init(async || self.measure(tenant).await.map(AtomicU64::new)).await?;
        Ok(Allowance(Some((tally, quota))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_ten_seconds_worth_and_comes_back_at_the_rate() {
        let (rates, start) = (Rates::default(), Instant::now());
        let admitted = |name: &str, seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..100).filter(|_| rates.admits(&name.parse().unwrap(), 2, now)).count()
        };
        assert_eq!(
            [admitted("ann", 0), admitted("bob", 0), admitted("ann", 3), admitted("ann", 999)],
            [20, 20, 6, 20]
        );
    }
}
