//! A queue is one of HIP's streams.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::Arc;

use super::api::{Api, Fault, NON_BLOCKING, Ordinal, Raw};
use super::context::HipContext;
use super::event::Event;
use super::kernel::HipKernel;
use super::memory::{Bounce, HostBlock};
use crate::backend::own;
use crate::command::with_arg_pointers;
use crate::marker::EventMarker;
use crate::replay::{Health, Replay};
use crate::staging::Channel;
use crate::vendor::{Handle, output};
use crate::{Command, Marker, Queue, Result, Shape, Span, ensure};

const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const BY_ADDRESS: u32 = 4;

pub(super) struct NativeStream {
    pub handle: Handle<Raw>,
    pub device: Ordinal,
}

impl NativeStream {
    /// # Safety
    /// `create` writes the handle of a new stream, or fails.
    pub unsafe fn new(device: Ordinal, create: impl FnOnce(&Api, *mut Raw) -> Result<(), Fault>) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { handle: Handle(device.with(|hip| unsafe { output(|stream| create(hip, stream)) })?), device })
    }

    /// A stream on the whole device.
    pub fn plain(device: Ordinal, priority: i32) -> Result<Self> {
        // SAFETY: the call writes one handle.
        unsafe { Self::new(device, |hip, stream| hip.hipStreamCreateWithPriority(stream, NON_BLOCKING, priority)) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.device.with(|hip| unsafe { hip.hipStreamSynchronize(self.handle.0) })
    }
}

impl Drop for NativeStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours and idle.
        self.device.clean_up(|hip| unsafe { hip.hipStreamDestroy(self.handle.0) });
    }
}

pub(super) struct HipQueue {
    /// Dropped before its context.
    stream: NativeStream,
    health: Health,
    context: Arc<HipContext>,
}

impl HipQueue {
    pub fn new(stream: NativeStream, context: Arc<HipContext>) -> Self {
        Self { stream, health: Health::default(), context }
    }

    fn mark_on(&self, stream: Handle<Raw>, timed: bool) -> Result<Arc<dyn Marker>> {
        self.health.check()?;
        let make = || Event::new(self.stream.device, timed, false);
        Ok(Arc::new(self.context.session.events.mark(timed, make, |event| event.record(stream))?))
    }

    /// # Safety
    /// Both ranges last until the copy ends, except that HIP is done with ordinary memory on return.
    unsafe fn copy(&self, to: u64, from: u64, len: usize, kind: u32) -> Result<()> {
        self.health.check()?;
        // SAFETY: the caller's promise.
        self.stream.device.with(|hip| unsafe { hip.hipMemcpyAsync(to, from, len, kind, self.stream.handle.0) })
    }
}

impl Queue for HipQueue {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<()> {
        self.health.check()?;
        let NativeStream { handle: Handle(stream), device } = self.stream;
        // SAFETY: the command is valid and its targets alive. HIP copies a launch's arguments before it returns.
        unsafe {
            match command {
                Command::Launch(launch) => {
                    let function = own::<HipKernel>(launch.kernel.get() as &dyn Any)?.function.0;
                    let Shape { grid: [x, y, z], block: [a, b, c], shared_bytes: shared, .. } = launch.shape;
                    with_arg_pointers(&launch.args, |args| {
                        device.with(|hip| {
                            hip.hipModuleLaunchKernel(function, x, y, z, a, b, c, shared, stream, args, null_mut())
                        })
                    })
                }
                Command::Fill(to, pattern) => device.with(|hip| match (pattern.bytes().len(), pattern.word()) {
                    (1, word) => hip.hipMemsetD8Async(to.address(), word as u8, to.len, stream),
                    (2, word) => hip.hipMemsetD16Async(to.address(), word as u16, to.len / 2, stream),
                    (_, word) => hip.hipMemsetD32Async(to.address(), word as i32, to.len / 4, stream),
                }),
                Command::Write(to, bytes) => self.send(to.address(), bytes),
                Command::Copy { from, to } => self.copy(to.address(), from.address(), to.len, BY_ADDRESS),
                Command::Execute(list) => Replay::queue(list.get(), &self.health, |command| self.submit(command)),
            }
        }
    }

    unsafe fn upload(&self, to: Span, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.context.session.staging.upload(self, to.address(), from) }
    }

    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.context.session.staging.download(self, from.address(), to) }
    }

    fn mark(&self, timed: bool) -> Result<Arc<dyn Marker>> {
        self.mark_on(self.stream.handle, timed)
    }

    fn wait_for(&self, marker: &Arc<dyn Marker>) -> Result<bool> {
        let NativeStream { handle, device } = self.stream;
        let event = (&**marker as &dyn Any).downcast_ref().map(EventMarker::<Event>::event);
        // A fault on another GPU would not stop the work that waits here.
        let Some(event) = event.filter(|event| event.device == device) else { return Ok(false) };
        // SAFETY: both handles are live; the wait binds to the event's present state.
        device.with(|hip| unsafe { hip.hipStreamWaitEvent(handle.0, event.handle.0, 0) }).map(|()| true)
    }

    fn drain(&self) -> Result<()> {
        self.stream.synchronize().and_then(|()| self.health.check())
    }

    fn poll(&self) -> Option<Result<()>> {
        // SAFETY: the handle is live.
        let outcome = self.stream.device.ready(|hip| unsafe { hip.hipStreamQuery(self.stream.handle.0) })?;
        Some(outcome.and_then(|()| self.health.check()))
    }

    fn lend(&self) -> Result<usize> {
        Ok(self.stream.handle.0 as usize)
    }

    unsafe fn mark_other(&self, handle: usize) -> Result<Arc<dyn Marker>> {
        self.mark_on(Handle(handle as _), false)
    }

    fn check_waitable(&self) -> Result<()> {
        let NativeStream { handle, device } = self.stream;
        // SAFETY: the handle is live, and the call writes one integer.
        let status = device.try_with(|hip| unsafe { output(|status| hip.hipStreamIsCapturing(handle.0, status)) })?;
        ensure!(status.unwrap_or(0) == 0, FailedPrecondition, "the stream is being captured; end the capture first");
        Ok(())
    }
}

impl Channel for HipQueue {
    type Pinned = Bounce;

    fn pin(&self, len: usize) -> Result<Bounce> {
        Ok(Bounce(HostBlock::new(self.stream.device, len)?, Event::new(self.stream.device, false, true)?))
    }

    unsafe fn send(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(to, from.as_ptr().expose_provenance() as u64, from.len(), HOST_TO_DEVICE) }
    }

    unsafe fn fetch(&self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(to.as_mut_ptr().expose_provenance() as u64, from, to.len(), DEVICE_TO_HOST) }
    }

    fn fence(&self, buffer: &Bounce) -> Result<()> {
        buffer.1.record(self.stream.handle)
    }

    fn finish(&self) -> Result<()> {
        self.drain()
    }
}
