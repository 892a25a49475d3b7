//! The stores' one retry loop. It rides out a few seconds of failure, and leaves a longer outage to the scheduler.

use std::time::Duration;

use shufflebox_protocol::failure::{FailureKind, Result};

/// How long a store may stay silent before a request counts as failed.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_secs(30);

/// The pause before each retry.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1600)];

/// Repeats a request while the store is unavailable. The request must be safe to repeat.
pub(super) async fn retry<T, F: Future<Output = Result<T>>>(mut request: impl FnMut() -> F) -> Result<T> {
    for pause in PAUSES {
        match request().await {
            Err(failure) if failure.kind == FailureKind::StoreUnavailable => {
                tracing::debug!("trying again after: {failure}");
            }
            outcome => return outcome,
        }
        // Jitter keeps requests that were throttled together from coming back together.
        tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
    }
    request().await
}
