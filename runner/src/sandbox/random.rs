//! The seeded random bytes that a guest gets from WASI.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rand::rngs::StdRng;
use rand::{SeedableRng, TryRng};

/// Draws from the task's seed, or from one that all tasks share while an interpreter loads the job's modules.
pub struct Random {
    of_task: StdRng,
    shared: StdRng,
    is_loading: Arc<AtomicBool>,
}

impl Random {
    pub fn new(seed: u64, is_loading: &Arc<AtomicBool>) -> Self {
        let (of_task, shared) = (StdRng::seed_from_u64(seed), StdRng::from_seed([0; 32]));
        Self { of_task, shared, is_loading: is_loading.clone() }
    }

    fn current(&mut self) -> &mut StdRng {
        if self.is_loading.load(Relaxed) { &mut self.shared } else { &mut self.of_task }
    }
}

impl TryRng for Random {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.current().try_next_u32()
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        self.current().try_next_u64()
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.current().try_fill_bytes(bytes)
    }
}
