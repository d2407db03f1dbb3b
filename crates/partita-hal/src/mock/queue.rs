//! A mock's queues, each a CPU queue with a worker of its own, and their markers and lists.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::calls::Alive;
use super::gate::MockGate;
use super::session::MockContext;
use crate::backend::own;
use crate::cpu::{self, CpuQueue};
use crate::{Command, List, Marker, Queue, Result, Span, Unowned, error};

pub(super) struct MockQueue {
    pub host: CpuQueue,
    pub calls: Alive,
    pub _context: Arc<MockContext>,
}

impl Queue for MockQueue {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<()> {
        self.calls.note("submit")?;
        // SAFETY: the caller's promise, which covers the parts of a list too.
        unsafe {
            let Command::Execute(list) = command else { return self.host.submit(command) };
            let list = own::<MockList>(list.get() as &dyn Any)?;
            list.parts.iter().try_for_each(|part| {
                list.gate.iter().for_each(|gate| gate.hold(&self.host));
                self.host.submit(&Command::Execute(Unowned::new(&**part)))
            })
        }
    }

    unsafe fn upload(&self, to: Span, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.calls.note("upload").and_then(|()| unsafe { self.host.upload(to, from) })
    }

    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.calls.note("download").and_then(|()| unsafe { self.host.download(from, to) })
    }

    fn mark(&self, timed: bool) -> Result<Arc<dyn Marker>> {
        let calls = self.calls.make("mark", "drop_marker")?;
        Ok(Arc::new(MockMarker { host: Some(self.host.mark(timed)?), calls }))
    }

    fn wait_for(&self, marker: &Arc<dyn Marker>) -> Result<bool> {
        self.calls.note("wait_for")?;
        let marker = marker.clone();
        self.host.push_blocking(move || marker.wait());
        Ok(true)
    }

    fn drain(&self) -> Result<()> {
        self.host.drain().and(self.calls.note("drain"))
    }

    fn poll(&self) -> Option<Result<()>> {
        Some(self.host.poll()?.and(self.calls.note("poll")))
    }

    fn lend(&self) -> Result<usize> {
        self.calls.note("lend").map(|()| &raw const *self as usize)
    }

    unsafe fn mark_other(&self, handle: usize) -> Result<Arc<dyn Marker>> {
        // SAFETY: a handle is the address of a queue, and the caller promises a live one, or 0.
        let other = unsafe { (handle as *const Self).as_ref() };
        other.ok_or_else(|| error!(Unsupported, "a mock has no default stream"))?.mark(false)
    }

    // A capture is a state of the queue, which no passing failure of the driver stands for.
    fn check_waitable(&self) -> Result<()> {
        self.calls.standing("check_waitable")
    }
}

pub(super) struct MockMarker {
    /// `None` behind the work of other code, of which a mock has none.
    pub host: Option<Arc<dyn Marker>>,
    pub calls: Alive,
}

impl Marker for MockMarker {
    fn wait(&self) -> Result<()> {
        self.host.as_ref().map_or(Ok(()), |host| host.wait()).and(self.calls.note("marker_wait"))
    }

    fn poll(&self) -> Option<Result<()>> {
        Some(self.host.as_ref().map_or(Some(Ok(())), |host| host.poll())?.and(self.calls.note("marker_poll")))
    }

    fn since(&self, earlier: &dyn Marker) -> Result<Duration> {
        self.calls.note("since")?;
        let both = self.host.as_ref().zip(own::<Self>(earlier as &dyn Any)?.host.as_ref());
        both.map_or(Ok(Duration::ZERO), |(later, earlier)| later.since(&**earlier))
    }
}

/// Commands in parts. With a gate, each part begins with a yield point.
pub(super) struct MockList {
    parts: Vec<Arc<dyn List>>,
    gate: Option<Arc<MockGate>>,
    _alive: Alive,
}

impl MockList {
    /// # Safety
    /// All that the commands refer to is alive.
    pub unsafe fn prepare<'a>(
        context: &MockContext,
        parts: impl Iterator<Item = &'a [Command<'static>]>,
        gate: Option<Arc<MockGate>>,
    ) -> Result<Arc<dyn List>> {
        let alive = context.calls.make("prepare", "drop_list")?;
        // SAFETY: the caller's promise.
        let parts = parts.map(|part| unsafe { cpu::prepare(&part.into()) }).collect::<Result<_>>()?;
        Ok(Arc::new(Self { parts, gate, _alive: alive }))
    }
}

impl List for MockList {}

impl fmt::Debug for MockList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.fmt(f)
    }
}
