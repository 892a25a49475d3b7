//! Limits requests that have no valid token, for each address and in all.
//!
//! Refusing such a request costs about as much as answering it, so a quick 429 would not relieve the coordinator. A
//! request over the limit therefore waits before its answer, which costs no CPU and limits its connection to one
//! request a second. A request with a valid token never comes here, so a flood cannot lock out those who share its
//! address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::config::UnauthenticatedLimits;
use crate::quota::Pace;

const DELAY: Duration = Duration::from_secs(1);
/// How often idle addresses are forgotten, and a flood is logged.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The state of the limits.
pub struct UnauthenticatedLimiter {
    limits: UnauthenticatedLimits,
    counts: Mutex<Counts>,
    delayed: Semaphore,
}

/// The recent request rates. Only an admitted request adds an address, so the total rate bounds their number.
struct Counts {
    total: Pace,
    by_address: HashMap<IpAddr, Pace>,
    swept_at: Instant,
    /// Whether a request has been past the limit since that sweep.
    has_warned: bool,
}

impl UnauthenticatedLimiter {
    pub fn new(limits: UnauthenticatedLimits) -> Self {
        let swept_at = Instant::now();
        let counts =
            Counts { total: Pace::default(), by_address: HashMap::new(), swept_at, has_warned: false };
        Self { limits, counts: counts.into(), delayed: Semaphore::new(limits.max_waiting.into()) }
    }

    /// Counts the request and returns true, unless it is past a limit.
    pub fn try_count(&self, sender: IpAddr, now: Instant) -> bool {
        let (counts, network) = (&mut *self.counts.lock(), network_of(sender));
        if now >= counts.swept_at + SWEEP_INTERVAL {
            counts.by_address.retain(|_, pace| !pace.is_idle(now));
            (counts.swept_at, counts.has_warned) = (now, false);
        }
        // The address's limit is checked first, so that one sender cannot use up the total.
        let mut own = counts.by_address.get(&network).copied().unwrap_or_default();
        let is_admitted = own.try_count(self.limits.per_address.get(), now)
            && counts.total.try_count(self.limits.total.get(), now);
        if is_admitted {
            counts.by_address.insert(network, own);
        } else if !std::mem::replace(&mut counts.has_warned, true) {
            tracing::warn!(%sender, "too many requests have no valid token, so they are being slowed and refused");
        }
        is_admitted
    }

    /// Delays a request that was not admitted, unless `max_waiting` others are already waiting.
    pub async fn delay(&self) {
        if let Ok(_place) = self.delayed.try_acquire() {
            tokio::time::sleep(DELAY).await;
        }
    }
}

/// One IPv6 host commonly has a whole /64 to send from.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_so_many_requests_wait() {
        let limiter =
            UnauthenticatedLimiter::new(UnauthenticatedLimits { max_waiting: 1, ..Default::default() });
        let mut first = Box::pin(limiter.delay());
        assert_eq!([(&mut first).now_or_never(), limiter.delay().now_or_never()], [None, Some(())]);
        drop(first);
        assert_eq!(limiter.delay().now_or_never(), None);
    }

    #[test]
    fn each_network_has_its_rate_within_the_total_and_is_forgotten_when_idle() {
        let limits = UnauthenticatedLimits {
            per_address: 2.try_into().unwrap(),
            total: 5.try_into().unwrap(),
            max_waiting: 1,
        };
        let (limiter, start) = (UnauthenticatedLimiter::new(limits), Instant::now());
        let admitted = |sender: &str, seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..100).filter(|_| limiter.try_count(sender.parse().unwrap(), now)).count()
        };
        let senders =
            ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1", "2001:db8::2", "192.0.2.2", "192.0.2.3"];
        assert_eq!(senders.map(|sender| admitted(sender, 0)), [20, 0, 20, 0, 10, 0]);
        assert_eq!(limiter.counts.lock().by_address.len(), 3);
        assert_eq!(admitted("192.0.2.1", 60), 20);
        assert_eq!(limiter.counts.lock().by_address.len(), 1);
    }
}
