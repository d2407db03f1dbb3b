//! Holds a program inside some SMs.
//!
//! Making a green context current in place of the program's would do that, but it has no blocking or
//! per-thread streams, and so drops the ordering that those promise (driver 580). Instead the program
//! keeps its context and streams, and only its work takes a *detour*: a green stream waits for the
//! program's, runs the work, and is waited for in turn. Whatever waits for the program's stream, in
//! any way, thereby waits for the work.

pub mod nodes;
pub mod sizes;
pub mod transfers;

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
use cudarc::driver::sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
use cudarc::driver::sys::{CUcontext, CUdevResource, CUdevice, CUgreenCtx, CUstream, CUstream_flags};
use partita_driver::cuda::api::cu;
use partita_driver::cuda::sms;
use partita_driver::sync::Mutex;
use partita_driver::vendor::{Handle, output};
use partita_driver::{Result, error};

use crate::call::{Call, SUCCESS, Status};
use crate::lookup;
use crate::orders::orders;
use crate::site::{Event, Home};
use crate::streams::{LEGACY, Stream};

fn resources(device: CUdevice, pieces: &[usize]) -> Result<Vec<CUdevResource>> {
    let all = sms::canonical(device)?.pieces;
    let chosen = pieces.iter().map(|&piece| all.get(piece).copied()).collect::<Option<_>>();
    chosen.ok_or_else(|| error!(InvalidDevice, "the program uses a GPU that lacks the units it was given"))
}

/// The green context on the program's SMs.
pub struct Fence {
    /// The driver does no locking on this handle, and lets it be current on one thread at a time.
    green: Mutex<Handle<CUgreenCtx>>,
    pub context: Handle<CUcontext>,
    home: Arc<Home>,
}

impl Fence {
    pub fn new(home: &Arc<Home>, pieces: &[usize]) -> Result<Self> {
        let _entered = home.enter()?;
        // SAFETY: they are pieces of the device's canonical split.
        let (green, _) = unsafe { sms::green(home.device, resources(home.device, pieces)?) }?;
        // SAFETY: the call writes one handle.
        let context = unsafe { output(|context| cu().cuCtxFromGreenCtx(context, green)) }?;
        Ok(Self { green: Mutex::new(Handle(green)), context: Handle(context), home: home.clone() })
    }

    fn while_current<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let _alone = self.green.lock();
        // SAFETY: the context is live, and is popped on this thread.
        unsafe {
            cu().cuCtxPushCurrent_v2(self.context.0)?;
            let outcome = calls();
            output(|popped| cu().cuCtxPopCurrent_v2(popped))?;
            outcome
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let green = self.green.get_mut().0;
        // SAFETY: our streams on it are gone, since each holds it, and the program is ending its context.
        self.home.clean_up(|| unsafe { cu().cuCtxSynchronize().and(cu().cuGreenCtxDestroy(green)) });
    }
}

/// The way of one stream's work through the fence.
pub struct Detour {
    pub stream: Handle<CUstream>,
    /// Carries the order there and back.
    baton: Mutex<Event>,
    clock: Event,
    pub fence: Arc<Fence>,
}

/// Makes later work on `to` wait for the work so far on `from`.
fn pass(baton: &Event, from: CUstream, to: CUstream) -> Status {
    // SAFETY: the event is ours, and the driver checks the streams.
    let passed = unsafe {
        cu().cuEventRecord(baton.handle.0, from).and_then(|()| cu().cuStreamWaitEvent(to, baton.handle.0, 0))
    };
    passed.err().and_then(|fault| fault.code).unwrap_or(SUCCESS)
}

/// Runs `work` on `to`, in its place in the order of `from`.
fn between(baton: &Event, from: CUstream, to: CUstream, work: impl FnOnce() -> Result<Status>) -> Result<Status> {
    match pass(baton, from, to) {
        SUCCESS => {
            let (status, back) = (work(), pass(baton, to, from));
            status.map(|status| if status == SUCCESS { back } else { status })
        }
        failure => Ok(failure),
    }
}

impl Detour {
    /// One for `stream`, with its priority.
    pub fn new(fence: Arc<Fence>, stream: CUstream) -> Result<Self> {
        // SAFETY: the call writes one integer.
        let priority = unsafe { output(|priority| cu().cuStreamGetPriority(stream, priority)) }?;
        let (baton, _entered) = (Event::new(&fence.home, false)?, fence.home.enter()?);
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes one handle.
        let stream = unsafe { output(|new| cu().cuGreenCtxStreamCreate(new, fence.green.lock().0, flags, priority)) }?;
        Ok(Self { stream: Handle(stream), baton: Mutex::new(baton), clock: Event::new(&fence.home, true)?, fence })
    }

    /// Runs `work` on the green stream, in its place in the order of `stream`.
    #[inline]
    pub fn take(&self, stream: CUstream, work: impl FnOnce(CUstream) -> Result<Status>) -> Result<Status> {
        let baton = self.baton.lock();
        let status = between(&baton, stream, self.stream.0, || work(self.stream.0))?;
        if status == SUCCESS {
            self.forget_earlier_nodes(stream)?;
        }
        Ok(status)
    }

    /// In a capture, a wait adds to the nodes that a stream follows, and only a node of its own replaces them.
    /// `stream` gets none, so each node would get an edge from all before it. The green stream's nodes follow those.
    #[inline]
    fn forget_earlier_nodes(&self, stream: CUstream) -> Result<()> {
        let (green, mut status, mut nodes, mut edges, mut count) = (self.stream.0, 0, null(), null(), 0);
        // SAFETY: the first call writes one value to each place. Its arrays last until the next call on the green
        // stream, which the baton holds off.
        unsafe {
            let asked = cu().cuStreamGetCaptureInfo_v3(
                green,
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut edges,
                &mut count,
            );
            if asked.is_ok() && status == CU_STREAM_CAPTURE_STATUS_ACTIVE as u32 {
                let replace = CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
                cu().cuStreamUpdateCaptureDependencies_v2(stream, nodes, edges, count, replace)?;
            }
        }
        Ok(())
    }

    /// Follows a graph. When it waits for the whole device, driver 580 overlooks one at the end of a
    /// green stream, and a wait at the end of any. It does not overlook an event with a clock.
    pub fn insist(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event is ours, and the driver has just accepted the stream.
        Ok(unsafe { cu().cuEventRecord(self.clock.handle.0, stream) }?)
    }

    /// Within [`take`](Self::take), runs a call that names no stream on the green context's default one.
    pub fn take_streamless(&self, stream: CUstream, call: Call) -> Result<Status> {
        let (baton, call) = (Event::new(&self.fence.home, false)?, lookup::on_legacy_stream(call));
        self.fence.while_current(|| between(&baton, stream, LEGACY, || Ok(call.forward())))
    }
}

impl Drop for Detour {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver lets its work finish.
        self.fence.home.clean_up(|| unsafe { cu().cuStreamDestroy_v2(self.stream.0) });
    }
}

/// Gives `act` the detour of the stream that `call` means by `handle`. If there is none, the call goes on as it is.
fn with_detour(call: Call, handle: CUstream, act: impl FnOnce(&Detour, CUstream) -> Result<Status>) -> Result<Status> {
    let stream = if orders().pieces.is_some() { Stream::find(&call, handle)? } else { None };
    match stream.as_ref().and_then(|stream| Some((stream.lane.detour.as_ref()?, stream.handle))) {
        Some((detour, stream)) => act(detour, stream),
        None => Ok(call.forward()),
    }
}
