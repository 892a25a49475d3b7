//! One budget for all of a guest's memories and tables.

use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use wasmtime::{ResourceLimiter, Result};

pub struct Limiter {
    budget: Size,
    used: usize,
}

impl Limiter {
    pub fn new(budget: Size) -> Self {
        Self { budget, used: 0 }
    }

    /// Ends the task, so that the cause is named and not whatever the guest's allocator makes of a refusal.
    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit_bytes: usize,
    ) -> Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used = self.used.saturating_add(desired.saturating_sub(current).saturating_mul(unit_bytes));
        if self.used > self.budget.bytes() {
            let what = format!(
                "the job's code wants more than {} of memory, its half of the container",
                self.budget
            );
            return Err(Limit::Memory.exceeded(what).into());
        }
        Ok(true)
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    /// A Python component has dozens.
    fn instances(&self) -> usize {
        500
    }

    fn tables(&self) -> usize {
        100
    }

    /// Each reserves 4 GiB of addresses.
    fn memories(&self) -> usize {
        16
    }
}
