//! One budget for all of a guest's memories and tables.

use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use wasmtime::{ResourceLimiter, Result};

/// Counts a guest's memories and tables against its share of the container.
pub struct MemoryLimiter {
    budget: Size,
    used: usize,
}

impl MemoryLimiter {
    pub fn new(budget: Size) -> Self {
        Self { budget, used: 0 }
    }

    /// Counts the growth, and fails the task with a clear message if it passes the budget. If the growth were only
    /// refused, the job's author would see whatever error the guest's allocator gives.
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

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    /// The limit is generous, because a Python component has dozens of instances.
    fn instances(&self) -> usize {
        500
    }

    fn tables(&self) -> usize {
        100
    }

    /// The limit is low, because each memory reserves 4 GiB of addresses.
    fn memories(&self) -> usize {
        16
    }
}
