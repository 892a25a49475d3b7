//! The loop of a map task.

use std::marker::PhantomData;

use crate::failure::{self, OrFail};
use crate::record::{Batch, Extent, Feed};
use crate::{Emitter, Outcome, Record, Unordered};

/// The mapper of one named input, applied to a batch of records.
pub(crate) type Mapper<K, V, O> = Box<dyn FnMut(Batch<'_>, &mut Emitter<K, V, O>)>;

/// The records of a map task. See [`Stage::map_task`](crate::Stage::map_task).
pub struct Input<R, K, V, O = Unordered> {
    /// The stage's mappers for other inputs than this one.
    others: Vec<(String, Mapper<K, V, O>)>,
    record: PhantomData<R>,
}

impl<R: Record, K, V, O> Input<R, K, V, O> {
    pub(crate) fn new(others: Vec<(String, Mapper<K, V, O>)>) -> Self {
        Self { others, record: PhantomData }
    }

    /// Maps each record. An error fails the task at that record, or skips it if the job may skip.
    pub fn for_each<T: Outcome>(
        mut self,
        out: &mut Emitter<K, V, O>,
        mut map: impl FnMut(&R, &mut Emitter<K, V, O>) -> T,
    ) {
        let mut feed = Feed::default();
        while let Some(batch) = feed.batch() {
            match self.others.iter_mut().find(|(input, _)| input == batch.input()) {
                Some((_, other)) => other(batch, out),
                None => map_batch(batch, out, &mut map),
            }
        }
    }
}

/// Maps each record of a batch. It is not inlined, so that the hot loop has all the registers to itself.
#[inline(never)]
pub(crate) fn map_batch<R: Record, K, V, O, T: Outcome>(
    batch: Batch<'_>,
    out: &mut Emitter<K, V, O>,
    map: &mut impl FnMut(&R, &mut Emitter<K, V, O>) -> T,
) {
    batch.check_kind::<R>().or_fail();
    if R::EXTENT == Extent::File {
        failure::set_current_stream(Some(batch.feed.place(0).file()));
    }
    // To find a batch's bad row, the host reruns the task with one row in each batch, and does any skipping itself.
    let is_one_row = R::EXTENT == Extent::Batch && batch.records.offsets.len() == 1;
    let skipping = R::EXTENT == Extent::Record && out.task().skipping;
    out.set_transactional(skipping);
    R::each(
        batch,
        #[inline(always)]
        |index, record| {
            if R::EXTENT == Extent::Record || is_one_row {
                failure::set_current_item(index);
            }
            match record.and_then(|record| map(record, out).into_result()) {
                Ok(()) if skipping => out.commit(),
                Ok(()) => {}
                Err(error) if skipping => {
                    out.roll_back();
                    failure::skip(&*error);
                }
                Err(error) => failure::fail(&*error),
            }
        },
    );
    failure::clear_current_item();
    failure::set_current_stream(None);
    out.set_transactional(false);
}
