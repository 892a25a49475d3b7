//! Keeping a coordinator that no longer leads from changing a store.

use std::fmt::Debug;
use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Result};

/// A coordinator's lease on the leadership, as its stores see it.
pub trait Fence: Debug + Send + Sync {
    /// The number of this term of leadership. A successor's is higher.
    fn epoch(&self) -> u64;

    /// Whether the lease still holds. It is cheap, and stays false once it is. A successor starts only after that.
    fn is_held(&self) -> bool;
}

/// A store's fence, if it has one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guard(pub(super) Option<Arc<dyn Fence>>);

impl Guard {
    /// For a request that removes only what its own operation has made, which nobody else uses.
    pub const NONE: &Self = &Self(None);

    /// Fails once the lease is lost. It is called just before each request that changes a store.
    pub fn check(&self) -> Result<()> {
        if self.0.as_ref().is_none_or(|fence| fence.is_held()) {
            return Ok(());
        }
        Err(FailureKind::StoreUnavailable.because("this coordinator no longer leads, so it changes no store"))
    }
}
