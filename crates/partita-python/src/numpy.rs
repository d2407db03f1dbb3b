//! NumPy's own arrays, read through its array interface, which takes a fraction of the time of DLPack.

use std::ffi::{c_int, c_void};

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};

use crate::array::{Array, HOST, Outline, Place, byte_len, home};
use crate::dtype::DType;
use crate::error::Result;
use crate::loan::Loan;

/// Contiguous in row-major order, aligned, and in the machine's byte order.
const PLAIN: c_int = 0x1 | 0x100 | 0x200;
const WRITABLE: c_int = 0x400;

/// The start of `PyArrayInterface`.
#[repr(C)]
struct Interface {
    two: c_int,
    dimensions: c_int,
    kind: u8,
    item_size: c_int,
    flags: c_int,
    shape: *const usize,
    strides: *const isize,
    data: *mut c_void,
}

/// A plain array, which lives at least as long as this.
pub struct View<'py> {
    /// Holds the array and `shape`.
    capsule: Bound<'py, PyCapsule>,
    shape: *const [usize],
    dtype: DType,
    read_only: bool,
    address: u64,
    len: usize,
}

impl<'py> View<'py> {
    /// `None` leaves `given` to DLPack, which serves or refuses subclasses and arrays that are not plain.
    pub fn of(given: &Bound<'py, PyAny>) -> Result<Option<Self>> {
        static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = given.py();
        if !given.is_exact_instance(NDARRAY.import(py, "numpy", "ndarray")?) {
            return Ok(None);
        }
        let capsule = given.getattr(intern!(py, "__array_struct__"))?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
        // SAFETY: this is what NumPy's capsule points to.
        let found = unsafe { capsule.pointer_checked(None)?.cast::<Interface>().as_ref() };
        let Some(dtype) = dtype(found).filter(|_| found.two == 2 && found.flags & PLAIN == PLAIN) else {
            return Ok(None);
        };
        let shape = match found.dimensions {
            0 => &[],
            // SAFETY: there is an extent for each dimension, and none is negative.
            count => unsafe { std::slice::from_raw_parts(found.shape, count as usize) },
        };
        let (read_only, address, len) = (found.flags & WRITABLE == 0, found.data as u64, byte_len(shape, dtype)?);
        Ok(Some(Self { capsule, shape, dtype, read_only, address, len }))
    }

    pub fn outline(&self) -> Outline<'_> {
        let Self { dtype, read_only, address, len, .. } = *self;
        // SAFETY: the capsule has its own copy of the shape.
        Outline { place: Place::Host { address, len }, shape: unsafe { &*self.shape }, dtype, read_only }
    }

    /// The array as a buffer, which keeps it alive for the work that is queued on it.
    pub fn import(self, stream: Option<&partita::Stream>) -> Result<Array> {
        let (py, shape) = (self.capsule.py(), self.outline().shape.to_vec());
        let Self { capsule, dtype, read_only, address, len, .. } = self;
        let (device, loan) = (home(py, HOST, stream)?, Loan::new(capsule.unbind(), len));
        // SAFETY: the capsule holds the array, and NumPy queues no work of its own.
        let bytes = py.detach(|| unsafe { device.borrow(address, len, loan) })?;
        Ok(Array::new(bytes, shape, dtype, read_only))
    }
}

fn dtype(array: &Interface) -> Option<DType> {
    let code = match array.kind {
        b'b' => Code::BOOL,
        b'i' => Code::INT,
        b'u' => Code::UINT,
        b'f' => Code::FLOAT,
        b'c' => Code::COMPLEX,
        _ => return None,
    };
    DType::from_dlpack(DLDataType { code, bits: u8::try_from(array.item_size).ok()?.checked_mul(8)?, lanes: 1 }).ok()
}
