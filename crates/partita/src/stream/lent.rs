//! What the borrower of a stream needs besides its handle.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use partita_hal::Result;

use super::lane::Work;
use super::reentry::HostCall;
use super::{Lane, Stream};
use crate::timeline::{self, Wait};
use crate::tracked::Use;
use crate::{Buffer, Point};

impl Lane {
    /// Gives out the driver's handle, once all that was submitted is in the driver. A loan that times
    /// out leaves the stream as it was.
    pub(super) fn lend(&self, timeout: Option<Duration>) -> Result<usize> {
        let handle = self.queue.lend()?;
        let settled = || self.await_issued(self.submitted.load(Acquire), timeline::deadline(timeout));
        if timeout.is_some() && !self.is_lent() && !settled() {
            return Err(timeline::timed_out(timeout));
        }
        let order = self.order.lock();
        self.keep_active();
        self.lent.store(true, Release);
        let submitted = self.submitted.load(Acquire);
        drop(order);
        if !HostCall::is_inside(self) {
            self.await_issued(submitted, None);
        }
        Ok(handle)
    }

    /// As [`gate`](Self::gate), but where that would block, it queues nothing after `timeout`.
    fn gate_within(self: &Arc<Self>, wait: Wait, timeout: Duration) -> Result<()> {
        if !self.is_lent() {
            return self.gate(&[wait]);
        }
        self.check_may_block()?;
        let clear = self.await_clear(None, &[wait], timeline::deadline(Some(timeout)));
        clear.ok_or_else(|| timeline::timed_out(Some(timeout)))?.or_else(|cause| self.gate(&[Wait::failed(cause)]))
    }

    pub fn is_lent_as(&self, native: usize) -> bool {
        self.is_lent() && self.queue.lend() == Ok(native)
    }
}

impl Stream {
    /// As [`lend`](Self::lend), but gives up after `timeout` if operations are still held back.
    pub fn lend_within(&self, timeout: Duration) -> Result<usize> {
        self.lane()?.lend(Some(timeout))
    }

    /// As [`wait`](crate::Submission::wait), but where a lent stream would block the caller, gives
    /// up after `timeout` and queues nothing.
    pub fn wait_within(&self, point: impl AsRef<Point>, timeout: Duration) -> Result<()> {
        self.lane()?.gate_within(point.as_ref().into(), timeout)
    }

    /// Holds later work back until the work so far on another library's stream has ended. `handle` is the driver's,
    /// or 0 for its default stream. The caller does not wait for that work, and this stream is [lent](Self::lend).
    ///
    /// # Safety
    /// `handle` is a live stream of the same device. On NVIDIA, it is of the primary context or of a green one.
    pub unsafe fn follow(&self, handle: usize) -> Result<()> {
        let lane = self.lane()?;
        if lane.lend(None)? == handle {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let marker = unsafe { lane.queue.mark_other(handle) }?;
        if lane.queue.wait_for(&marker)? { Ok(()) } else { marker.wait() }
    }

    /// Says that the work queued so far, a borrower's included, writes `buffer`. Work on other
    /// streams that uses the buffer waits for that by itself.
    pub fn produces<T>(&self, buffer: &Buffer<T>) -> Result<()> {
        let (lane, tracked) = (self.lane()?, &buffer.storage.tracked);
        tracked.set_ready(Use::new(lane, self.submit(&[tracked], Work::Nothing)?));
        Ok(())
    }
}
