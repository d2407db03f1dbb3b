//! Memory with a shape and a dtype: what buffers and other libraries' arrays have in common.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use partita::{Device, Stream};
use pyo3::Python;

use crate::dtype::DType;
use crate::error::{Result, invalid, require};

/// What the views of one allocation share.
struct Storage {
    /// Empty only while being dropped.
    whole: Option<partita::Buffer>,
    /// Other code has its address, and may have queued work on it anywhere.
    exposed: AtomicBool,
}

impl Drop for Storage {
    fn drop(&mut self) {
        let mut release = || match self.whole.take() {
            Some(whole) if *self.exposed.get_mut() => whole.drop_after_foreign_work(),
            whole => drop(whole),
        };
        // The driver may block this while a stream's queue is full, and another thread may have to empty it.
        Python::try_attach(|py| py.detach(&mut release)).unwrap_or_else(release);
    }
}

/// The device `id`, which need not be looked for if `stream` is on it.
pub fn home(py: Python<'_>, id: &str, stream: Option<&Stream>) -> Result<Device> {
    let known = stream.map(Stream::device).filter(|device| device.id() == id);
    Ok(known.cloned().map_or_else(|| py.detach(|| Device::open(id)), Ok)?)
}

/// A contiguous, row-major array.
#[derive(Clone)]
pub struct Array {
    pub bytes: partita::Buffer,
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub read_only: bool,
    /// Dropped after `bytes`, so that it has the last handle.
    storage: Arc<Storage>,
}

/// The size in bytes of an array. Its strides fit in an `i64` too, even if it is empty.
pub fn byte_len(shape: &[usize], dtype: DType) -> Result<usize> {
    let bound = shape.iter().try_fold(dtype.size(), |size, &extent| size.checked_mul(extent.max(1)));
    let size = bound.filter(|&size| i64::try_from(size).is_ok()).map(|size| if shape.contains(&0) { 0 } else { size });
    size.ok_or_else(|| invalid(format!("a {dtype} array of shape {shape:?} is larger than any memory")))
}

impl Array {
    /// `bytes` must be as long as [`byte_len`] says.
    pub fn new(bytes: partita::Buffer, shape: Vec<usize>, dtype: DType, read_only: bool) -> Self {
        let storage = Arc::new(Storage { whole: Some(bytes.clone()), exposed: false.into() });
        Self { bytes, shape, dtype, read_only, storage }
    }

    /// The address, for code that may use it on any stream until the last view is dropped.
    pub fn expose(&self) -> Result<u64> {
        self.storage.exposed.store(true, Relaxed);
        Ok(self.bytes.address()?)
    }

    /// Another view of the same storage.
    pub fn view(&self, bytes: partita::Buffer, shape: Vec<usize>, dtype: DType) -> Result<Self> {
        let size = byte_len(&shape, dtype)?;
        let view = Self { bytes, shape, dtype, ..self.clone() };
        require!(size == view.bytes.len(), InvalidArgument, "{self} cannot be seen as {view}, whose size differs");
        // Memory without addresses is aligned by its driver.
        let aligned = view.bytes.address().map_or(true, |address| address.is_multiple_of(dtype.alignment() as u64));
        require!(aligned, InvalidArgument, "{self} is not aligned for {dtype}");
        Ok(view)
    }

    pub fn outline(&self) -> Outline<'_> {
        Outline { place: Place::Buffer(&self.bytes), shape: &self.shape, dtype: self.dtype, read_only: self.read_only }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outline().fmt(f)
    }
}

/// The id of the device that other libraries' host arrays count as being on.
pub const HOST: &str = "cpu:0";

/// Where an array's bytes are.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Buffer(&'a partita::Buffer),
    Host { address: u64, len: usize },
}

impl<'a> Place<'a> {
    fn device(self) -> &'a str {
        match self {
            Self::Buffer(bytes) => bytes.device().id(),
            Self::Host { .. } => HOST,
        }
    }

    pub fn addresses(self) -> Result<Range<u64>> {
        let (address, len) = match self {
            Self::Buffer(bytes) => (bytes.address()?, bytes.len()),
            Self::Host { address, len } => (address, len),
        };
        Ok(address..address + len as u64)
    }
}

/// What an operation checks of an array.
#[derive(Clone, Copy)]
pub struct Outline<'a> {
    pub place: Place<'a>,
    pub shape: &'a [usize],
    pub dtype: DType,
    pub read_only: bool,
}

impl Outline<'_> {
    pub fn require_writable(&self) -> Result<()> {
        require!(!self.read_only, InvalidArgument, "cannot write to {self}, which is read-only");
        Ok(())
    }

    /// Fails unless `source` can be copied into this array.
    pub fn require_target_for(&self, source: Outline<'_>) -> Result<()> {
        self.require_writable()?;
        require!(self.dtype == source.dtype, InvalidArgument, "cannot copy {source} to {self}: the dtypes differ");
        require!(self.shape == source.shape, InvalidArgument, "cannot copy {source} to {self}: the shapes differ");
        let apart = !self.overlaps(source);
        require!(apart, InvalidArgument, "the two sides of the copy overlap; copy through another buffer");
        Ok(())
    }

    /// Whether they share bytes. Each import of an array is storage of its own to the core, so addresses count too.
    pub fn overlaps(&self, other: Outline<'_>) -> bool {
        if matches!((self.place, other.place), (Place::Buffer(own), Place::Buffer(theirs)) if own.overlaps(theirs)) {
            return true;
        }
        let meet = |own: Range<u64>, theirs: Range<u64>| own.start.max(theirs.start) < own.end.min(theirs.end);
        self.place.device() == other.place.device()
            && self.place.addresses().is_ok_and(|own| other.place.addresses().is_ok_and(|theirs| meet(own, theirs)))
    }
}

impl fmt::Display for Outline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.dtype, self.shape, self.place.device())
    }
}
