//! The interface that a back end implements.
//!
//! Each object keeps alive what it needs of the one that made it. Arguments have passed the core's
//! validation, and objects come back only to the session that made them.

use std::any::Any;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use partita_topology::{Capabilities, Edge};

use crate::{
    Adopted, Builtin, Command, DeviceFacts, Gate, Kernel, LaunchLimits, Layout, Memory, NativePlatform, Result,
    Selection, Shape, Source, Span, SplitFlags, WorkQueues, error,
};

/// The native context inside which the devices of one platform share resources.
pub type Scope = Arc<dyn Any + Send + Sync>;

/// A vendor's driver.
///
/// # Safety
/// It, and every object that comes from it, keeps the contracts of these traits. The core trusts
/// their addresses, their facts, and their word that work has ended.
pub unsafe trait Driver: Send + Sync {
    /// The start of its devices' ids, which must have a [`rank`](crate::rank).
    fn name(&self) -> &str;

    /// Starts the driver and lists its devices in its own order. An error says why the back end,
    /// or that one device, is absent.
    fn discover(&self) -> Result<Vec<Result<Arc<dyn Device>>>>;

    /// Makes a native context for some devices of one platform.
    fn connect(&self, _devices: &[Arc<dyn Device>]) -> Result<Scope> {
        Ok(Arc::new(()))
    }
}

/// A device that has been found but not yet used.
pub trait Device: Any + Send + Sync {
    /// What it is.
    fn facts(&self) -> &DeviceFacts;

    /// The platform that the driver puts it in.
    fn platform(&self) -> Result<NativePlatform>;

    /// Devices of a native platform can share a context only if this number is equal.
    fn context_group(&self) -> Result<u32> {
        Ok(0)
    }

    /// The attribute that its vendor's API numbers `which`.
    fn native_attribute(&self, _which: u32) -> Result<i32> {
        Err(error!(Unsupported, "this device has no numbered attributes"))
    }

    /// What it can share with other devices.
    fn capabilities(&self) -> Result<Capabilities>;

    /// Corrects the `derived` edge from this device to `peer`, a device of the same platform.
    fn refine(&self, _peer: &dyn Device, derived: Edge) -> Result<Edge> {
        Ok(derived)
    }

    /// Its finest co-scheduled split, or the reason why it cannot be split.
    fn layout(&self) -> Result<Layout>;

    /// Whether a context can be made only of pieces that follow each other in the layout.
    fn needs_consecutive_pieces(&self) -> bool {
        false
    }

    /// Another native split, of `units` (or the whole device) into pieces of `size`. `None` means
    /// that bundles of the existing pieces are all that the device can do.
    fn resplit(&self, _units: Option<&Selection>, _size: u32, _flags: SplitFlags) -> Result<Option<Layout>> {
        Ok(None)
    }

    /// Makes it ready for work inside `scope`.
    fn open(self: Arc<Self>, scope: &Scope) -> Result<Arc<dyn Session>>;
}

/// An open device. Its memory and code serve all its contexts.
pub trait Session: Any + Send + Sync {
    /// The priorities that its queues can have; a lower number is more urgent.
    fn priorities(&self) -> RangeInclusive<i32>;

    /// A context whose queues run only on `units`, or on the whole device.
    fn context(self: Arc<Self>, units: Option<&Selection>) -> Result<Arc<dyn Context>>;

    /// Allocates `len` bytes, aligned to at least 64. `len` is not zero. Neither this nor dropping
    /// the result waits for running work.
    fn allocate(self: Arc<Self>, len: usize) -> Result<Memory>;

    /// Allocates `len` bytes of host memory that the device reaches at the host's address. `len` is
    /// not zero. This, and dropping the result, may wait for running work.
    fn allocate_pinned(self: Arc<Self>, _len: usize) -> Result<Memory> {
        Err(error!(Unsupported, "this device cannot reach host memory"))
    }

    /// Wraps memory that other code owns, after checking what can be checked.
    ///
    /// # Safety
    /// The range is initialised memory of this device for as long as the result lives.
    unsafe fn borrow(&self, _address: u64, _len: usize) -> Result<Memory> {
        Err(error!(Unsupported, "this device's memory has no addresses to borrow"))
    }

    /// Loads a unit of code.
    ///
    /// # Safety
    /// The code is well formed, and whatever runs when it is loaded is sound.
    unsafe fn load(self: Arc<Self>, source: Source<'_>) -> Result<Arc<dyn Module>>;

    /// Wraps a kernel that other code has loaded, given the driver's handle.
    ///
    /// # Safety
    /// The handle is valid for as long as the result is used.
    unsafe fn borrow_kernel(self: Arc<Self>, _handle: usize) -> Result<Arc<dyn Kernel>> {
        Err(error!(Unsupported, "this device's kernels have no native handles"))
    }

    /// Copies a graph that other code has captured, given the driver's handle.
    ///
    /// # Safety
    /// The handle is valid, and nothing else uses the graph during the call.
    unsafe fn adopt(self: Arc<Self>, _graph: usize) -> Result<Box<dyn Adopted>> {
        Err(error!(Unsupported, "this device has no graphs to adopt"))
    }

    /// Loads a kernel that the back end carries.
    fn builtin(self: Arc<Self>, which: Builtin) -> Result<Arc<dyn Kernel>>;

    /// A marker behind all work that any code in the process has queued on the device, or `None`
    /// if no other code has work there.
    fn mark_all(&self) -> Result<Option<Arc<dyn Marker>>> {
        Ok(None)
    }

    /// Whether its queues take a [`CpuKernel`](crate::cpu::CpuKernel).
    fn runs_closures(&self) -> bool {
        false
    }

    /// Lets the queues of `peer` copy to and from its memory. Called only for pairs
    /// whose edge promises that.
    fn grant(&self, _peer: &dyn Session) -> Result<()> {
        Ok(())
    }
}

/// Loaded code that holds kernels.
pub trait Module: Send + Sync {
    /// The kernel called `name`, ready to launch.
    fn kernel(self: Arc<Self>, name: &str) -> Result<Arc<dyn Kernel>>;
}

/// An execution context on a set of units.
pub trait Context: Any + Send + Sync {
    /// A new, idle queue. `priority` is within the device's range.
    fn queue(self: Arc<Self>, priority: i32) -> Result<Box<dyn Queue>>;

    /// Prepares commands, none of them [`Command::Execute`], to run in order on this context.
    ///
    /// # Safety
    /// All that the commands refer to is alive during the call.
    unsafe fn prepare(self: Arc<Self>, commands: &Arc<[Command<'static>]>) -> Result<Arc<dyn List>>;

    /// What fits here when `kernel` has groups like those of `shape`.
    fn limits(&self, _kernel: &dyn Kernel, _shape: &Shape) -> Result<LaunchLimits> {
        Ok(LaunchLimits::SINGLE)
    }

    /// A new gate for batch work on this context.
    fn gate(self: Arc<Self>) -> Result<Arc<dyn Gate>> {
        Err(error!(Unsupported, "this back end cannot pause batch work; use stream priorities or partitions"))
    }

    /// Whether its queues share hardware with those of other contexts.
    fn work_queues(&self) -> WorkQueues;
}

/// Commands prepared for one context.
pub trait List: Any + Send + Sync + Debug {}

/// Runs commands in order. After a command fails, no later one runs.
///
/// The waiting calls return, with or without an error, only once the work that they cover has
/// stopped touching memory. A transfer that is refused before it has queued anything covers none.
/// A queue is dropped only when it is idle.
pub trait Queue: Any + Send + Sync {
    /// Appends a command. An error means that nothing was appended.
    ///
    /// # Safety
    /// The command is valid for this queue, and all that it refers to lives until it has run.
    unsafe fn submit(&self, command: &Command<'_>) -> Result<()>;

    /// Copies host memory to `to` after all earlier work, and waits for that.
    ///
    /// # Safety
    /// `to` is alive and as long as `from`. Nothing is submitted during the call.
    unsafe fn upload(&self, to: Span, from: &[u8]) -> Result<()>;

    /// Copies `from` to host memory after all earlier work, and waits for that.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()>;

    /// A marker behind all work so far; a `timed` one notes when it is reached.
    fn mark(&self, timed: bool) -> Result<Arc<dyn Marker>>;

    /// Holds later work back until `marker` is reached, without the host's help. `false` means that
    /// the device cannot, and nothing changed.
    fn wait_for(&self, _marker: &Arc<dyn Marker>) -> Result<bool> {
        Ok(false)
    }

    /// Waits for all work so far.
    fn drain(&self) -> Result<()>;

    /// Has the calling thread share in a fill or copy that is the last work so far, for about `time` at most, if host
    /// threads do such work. It runs no kernel.
    fn assist(&self, _time: Duration) {}

    /// What [`drain`](Self::drain) would return, or `None` if it would block.
    fn poll(&self) -> Option<Result<()>>;

    /// Says that it is idle and gets no more work. Its drop may come much later, from another thread.
    fn release(&self) {}

    /// The driver's handle. From now on the queue may hold work that it did not see.
    fn lend(&self) -> Result<usize> {
        Err(no_handles())
    }

    /// An untimed marker behind the work so far on any stream of the same device, which the driver calls `handle`.
    /// A queue that can be lent has this too.
    ///
    /// # Safety
    /// That stream is live.
    unsafe fn mark_other(&self, _handle: usize) -> Result<Arc<dyn Marker>> {
        Err(no_handles())
    }

    /// Fails while the borrower of a lent queue has put it in a state that forbids waits and markers.
    fn check_waitable(&self) -> Result<()> {
        Ok(())
    }
}

fn no_handles() -> crate::Error {
    error!(Unsupported, "this device's streams have no native handle")
}

/// A place in a queue.
pub trait Marker: Any + Send + Sync {
    /// Blocks, without holding a core, until it is reached; fails if earlier work did.
    fn wait(&self) -> Result<()>;

    /// What [`wait`](Self::wait) would return, or `None` if it would block.
    fn poll(&self) -> Option<Result<()>>;

    /// The time from `earlier` to this marker, or zero if that came later. Both are timed and reached.
    fn since(&self, earlier: &dyn Marker) -> Result<Duration>;

    /// A marker that is reached with this one, or earlier if it is [settled](Self::settle). `None` means that the host
    /// cannot end a wait that the device has taken over.
    fn branch(&self) -> Option<Arc<dyn Marker>> {
        None
    }

    /// Ends the waits for a [branch](Self::branch) with `outcome`, unless it is reached. It does not block.
    fn settle(&self, _outcome: Result<()>) {}
}

/// The back end's own type behind one of its trait objects.
#[inline]
pub(crate) fn own<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(|| error!(InvalidDevice, "the object belongs to another back end"))
}
