//! A queue is one driver stream.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::Arc;

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUstream;

use super::api::{self, cu};
use super::context::CudaContext;
use super::event::{CudaMarker, Event};
use super::graph::Graph;
use super::kernel::{CudaKernel, attributes, config};
use super::memory::{Bounce, HostBlock, is_pinned};
use super::session::CudaSession;
use crate::backend::own;
use crate::command::with_arg_pointers;
use crate::staging::Channel;
use crate::sync::{self, Mutex};
use crate::vendor::{Handle, output};
use crate::{Command, Launch, Marker, Queue, Result, Shape, Span, ensure};

/// Up to this size the driver puts an upload's bytes straight into its command stream.
const INLINE_UPLOAD: usize = 32 << 10;
/// From this size on it pays to ask whether host memory is pinned already.
const WORTH_ASKING: usize = 256 << 10;
/// A wait that comes this soon after a launch watches a flag; see [`CudaQueue::watch_flag`].
const FRESH: Duration = Duration::from_micros(3);
/// How long it watches. Handing over to the driver costs a moment, which only a longer kernel hides.
const WATCH: Duration = Duration::from_micros(500);

/// From this driver on, the launch of a `CUkernel` takes its context from the stream, whichever is current.
const CONTEXT_FROM_STREAM: u32 = 13000;

const NONE: u64 = 0;
const SEVERAL: u64 = 1;

pub(super) struct NativeStream {
    pub handle: Handle<CUstream>,
    pub priority: i32,
    flag: Option<usize>,
    /// The last value that the stream was told to write to its flag.
    written: Mutex<u32>,
    session: Arc<CudaSession>,
}

impl NativeStream {
    pub fn new(session: Arc<CudaSession>, handle: CUstream, priority: i32) -> Self {
        let flag = session.flags.take();
        let written = session.flags.word(flag).map_or(0, |word| word.load(Acquire));
        Self { handle: Handle(handle), priority, flag, written: Mutex::new(written), session }
    }
}

impl Drop for NativeStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours and idle.
        self.session.primary.clean_up(|| unsafe { cu().cuStreamDestroy_v2(self.handle.0) });
        self.session.flags.give_back(self.flag);
    }
}

pub(super) struct CudaQueue {
    stream: Arc<NativeStream>,
    released: AtomicBool,
    /// When a kernel was launched, in nanoseconds since `made`, if it is the only one since the last
    /// wait; else [`NONE`] or [`SEVERAL`].
    launched: AtomicU64,
    made: Instant,
    lent: AtomicBool,
    context: Arc<CudaContext>,
}

impl CudaQueue {
    pub fn new(stream: Arc<NativeStream>, context: Arc<CudaContext>) -> Self {
        Self {
            stream,
            released: false.into(),
            launched: NONE.into(),
            made: Instant::now(),
            lent: false.into(),
            context,
        }
    }

    pub fn handle(&self) -> CUstream {
        self.stream.handle.0
    }

    fn session(&self) -> &CudaSession {
        &self.context.session
    }

    /// # Safety
    /// The launch is valid. Its context is current, unless the driver takes it `by_stream`.
    #[inline]
    unsafe fn launch(&self, launch: &Launch<'_>, by_stream: bool) -> Result<()> {
        let Shape { grid: [x, y, z], block: [a, b, c], shared_bytes, cooperative, cluster } = launch.shape;
        let stream = self.handle();
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe {
            let CudaKernel { kernel, function, .. } = own(launch.kernel.get() as &dyn Any)?;
            let function = if by_stream { kernel.0.cast() } else { function.0 };
            with_arg_pointers(&launch.args, |args| {
                if !cooperative && cluster.is_none() {
                    return cu().cuLaunchKernel(function, x, y, z, a, b, c, shared_bytes, stream, args, null_mut());
                }
                let mut attributes = attributes(&launch.shape);
                cu().cuLaunchKernelEx(&config(&launch.shape, stream, &mut attributes), function, args, null_mut())
            })?;
        }
        self.note_launch();
        Ok(())
    }

    /// Only a hint, so races do no harm; a burst of launches reads the clock once.
    #[inline]
    fn note_launch(&self) {
        let first = self.launched.load(Relaxed) == NONE;
        self.launched.store(if first { self.made.elapsed().as_nanos() as u64 } else { SEVERAL }, Relaxed);
    }

    /// Has the stream write a word that the host polls, which notices a short kernel's end sooner
    /// than the driver does. The write could land behind another stream's work in a shared hardware
    /// queue, so it is used only straight after a launch, which ran the same risk. After a fault
    /// the word is never written, and the driver is asked.
    fn watch_flag(&self) -> bool {
        let launched = self.launched.load(Relaxed);
        self.launched.store(NONE, Relaxed);
        let fresh = launched > SEVERAL && self.made.elapsed() < Duration::from_nanos(launched) + FRESH;
        let wanted = fresh && !self.lent.load(Relaxed) && !self.session().prints.load(Relaxed);
        let Some(word) = self.session().flags.word(self.stream.flag).filter(|_| wanted) else { return false };
        let mut written = self.stream.written.lock();
        let value = written.wrapping_add(1);
        // SAFETY: the word is mapped at its host address and belongs to this stream.
        if unsafe { cu().cuStreamWriteValue32_v2(self.stream.handle.0, word.as_ptr() as u64, value, 0) }.is_err() {
            return false;
        }
        *written = value;
        drop(written);
        sync::spin_for(WATCH, || word.load(Acquire).wrapping_sub(value) as i32 >= 0)
    }

    /// Whether `bytes` can be copied in place at full speed.
    fn in_place(&self, bytes: &[u8]) -> Result<bool> {
        Ok(bytes.len() >= WORTH_ASKING && self.session().primary.enter().map(|_entered| is_pinned(bytes))?)
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        self.release();
    }
}

impl Queue for CudaQueue {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<()> {
        // Making a context current and undoing that is a noticeable part of a launch.
        let by_stream = matches!(command, Command::Launch(_)) && api::version() >= CONTEXT_FROM_STREAM;
        let primary = &self.session().primary;
        let _entered = if by_stream { primary.check_origin().map(|()| None) } else { primary.enter_to_queue() }?;
        let stream = self.stream.handle.0;
        // SAFETY: the command is valid and its targets alive. The driver takes the bytes of a copy
        // from ordinary memory before it returns.
        unsafe {
            match command {
                Command::Launch(launch) => self.launch(launch, by_stream)?,
                Command::Fill(to, pattern) => match (pattern.bytes().len(), pattern.word()) {
                    (1, word) => cu().cuMemsetD8Async(to.address(), word as u8, to.len, stream)?,
                    (2, word) => cu().cuMemsetD16Async(to.address(), word as u16, to.len / 2, stream)?,
                    (_, word) => cu().cuMemsetD32Async(to.address(), word, to.len / 4, stream)?,
                },
                Command::Write(to, bytes) => cu().cuMemcpyHtoDAsync_v2(to.address(), bytes.as_ptr(), to.len, stream)?,
                Command::Copy { from, to } => cu().cuMemcpyAsync(to.address(), from.address(), to.len, stream)?,
                Command::Execute(list) => own::<Graph>(list.get() as &dyn Any)?.launch(stream)?,
            }
        }
        Ok(())
    }

    unsafe fn upload(&self, to: Span, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if from.len() <= INLINE_UPLOAD || self.in_place(from)? {
                return self.send(to.address(), from).and(self.drain());
            }
            self.session().staging.upload(self, to.address(), from)
        }
    }

    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.in_place(to)? {
                return self.fetch(from.address(), to).and(self.drain());
            }
            self.session().staging.download(self, from.address(), to)
        }
    }

    fn mark(&self, timed: bool) -> Result<Arc<dyn Marker>> {
        Ok(Arc::new(self.session().events.mark(self.stream.handle, timed)?))
    }

    fn wait_for(&self, marker: &Arc<dyn Marker>) -> Result<bool> {
        let event = (&**marker as &dyn Any).downcast_ref().map(CudaMarker::event);
        // A fault on another GPU would not stop the work that waits here.
        let Some(event) = event.filter(|event| event.primary.device() == self.session().primary.device()) else {
            return Ok(false);
        };
        let _entered = self.session().primary.enter()?;
        // SAFETY: both handles are live; the wait binds to the event's present state.
        unsafe { cu().cuStreamWaitEvent(self.stream.handle.0, event.handle.0, 0) }?;
        Ok(true)
    }

    fn drain(&self) -> Result<()> {
        let _entered = self.session().primary.enter()?;
        if !self.watch_flag() {
            // SAFETY: the handle is live.
            unsafe { cu().cuStreamSynchronize(self.stream.handle.0) }?;
        }
        Ok(())
    }

    fn poll(&self) -> Option<Result<()>> {
        match self.session().primary.enter() {
            // SAFETY: the handle is live.
            Ok(_entered) => api::ready(unsafe { cu().cuStreamQuery(self.stream.handle.0) }),
            Err(failure) => Some(Err(failure)),
        }
    }

    // Each further stream that a context needs costs device memory for good, so none is kept a moment too long.
    fn release(&self) {
        if !self.released.swap(true, Relaxed) {
            self.context.recycle(self.stream.clone());
        }
    }

    fn lend(&self) -> Result<usize> {
        self.lent.store(true, Relaxed);
        Ok(self.stream.handle.0 as usize)
    }

    unsafe fn mark_other(&self, handle: usize) -> Result<Arc<dyn Marker>> {
        Ok(Arc::new(self.session().events.mark(Handle(handle as CUstream), false)?))
    }

    fn check_waitable(&self) -> Result<()> {
        let _entered = self.session().primary.enter()?;
        // SAFETY: the handle is live, and the call writes one integer.
        let status = unsafe { output(|status| cu().cuStreamIsCapturing(self.stream.handle.0, status)) };
        ensure!(
            status.unwrap_or(0) == 0,
            FailedPrecondition,
            "the stream is being captured into a graph; end the capture first"
        );
        Ok(())
    }
}

impl Channel for CudaQueue {
    type Pinned = Bounce;

    fn pin(&self, len: usize) -> Result<Bounce> {
        let primary = &self.session().primary;
        Ok(Bounce { block: HostBlock::new(primary.clone(), len)?, event: Event::new(primary.clone(), false, true)? })
    }

    unsafe fn send(&self, to: u64, from: &[u8]) -> Result<()> {
        let _entered = self.session().primary.enter()?;
        // SAFETY: the caller keeps both ranges until the copy ends.
        Ok(unsafe { cu().cuMemcpyHtoDAsync_v2(to, from.as_ptr(), from.len(), self.stream.handle.0) }?)
    }

    unsafe fn fetch(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let _entered = self.session().primary.enter()?;
        // SAFETY: the caller keeps both ranges until the copy ends.
        Ok(unsafe { cu().cuMemcpyDtoHAsync_v2(to.as_mut_ptr(), from, to.len(), self.stream.handle.0) }?)
    }

    fn fence(&self, buffer: &Bounce) -> Result<()> {
        buffer.event.record(self.stream.handle)
    }

    fn finish(&self) -> Result<()> {
        self.drain()
    }
}
