//! The `Buffer` class.

use std::borrow::Cow;

use dlpark::python::ExportRequest;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PySlice, PyTuple};

use crate::array::{Array, byte_len};
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Raise, Result, invalid, require, wrong_type};
use crate::stream::Stream;
use crate::{dlpack, numpy};

/// A `shape` argument: a number or a sequence of them.
pub struct Extents(pub Vec<usize>);

impl FromPyObject<'_, '_> for Extents {
    type Error = Raise;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> Result<Self> {
        let one = || given.extract().map(|extent| vec![extent]);
        let extents =
            if given.is_instance_of::<PyInt>() { one() } else { given.extract::<Vec<i64>>().or_else(|_| one()) };
        let extents = extents.map_err(|_| wrong_type("a shape is a whole number or a sequence of them", &given))?;
        let shape = extents.iter().map(|&extent| usize::try_from(extent)).collect::<Result<_, _>>();
        Ok(Self(shape.map_err(|_| invalid(format!("the shape {extents:?} has a negative extent")))?))
    }
}

/// A contiguous array in a device's memory, usable on every partition of that device.
///
/// It may be dropped at any time: the memory stays until the last work that uses it has ended.
/// `numpy.from_dlpack`, `torch.from_dlpack` and `cupy.from_dlpack` view it without a copy.
#[pyclass(module = "partita", frozen)]
pub struct Buffer(pub Array);

/// A buffer's own array, or a view of another library's.
fn array_of<'a>(given: &'a Bound<'_, PyAny>, stream: Option<&partita::Stream>) -> Result<Cow<'a, Array>> {
    if let Ok(buffer) = given.cast::<Buffer>() {
        return Ok(Cow::Borrowed(&buffer.get().0));
    }
    numpy::View::of(given)?.map_or_else(|| dlpack::import(given, stream), |view| view.import(stream)).map(Cow::Owned)
}

/// `given` as the operand of an operation on `stream`.
pub fn operand<'a>(given: &'a Bound<'_, PyAny>, stream: &partita::Stream) -> Result<Cow<'a, Array>> {
    array_of(given, Some(stream))
}

/// Views another library's contiguous array as a buffer, without a copy.
///
/// Work on the buffer follows what that library has queued on its current stream. Name the `stream`
/// that will use it first, and the host need not wait for that.
#[pyfunction]
#[pyo3(signature = (array, stream=None))]
pub fn from_dlpack(array: &Bound<'_, PyAny>, stream: Option<&Stream>) -> Result<Buffer> {
    Ok(Buffer(array_of(array, stream.map(|stream| &stream.0))?.into_owned()))
}

impl Buffer {
    pub fn empty(py: Python<'_>, device: &partita::Device, shape: Vec<usize>, dtype: DType) -> Result<Self> {
        let size = byte_len(&shape, dtype)?;
        Ok(Self(Array::new(py.detach(|| device.alloc(size))?, shape, dtype, false)))
    }
}

#[pymethods]
impl Buffer {
    /// The device that holds it.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.bytes.device().clone())
    }

    /// Its extent in each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.shape)
    }

    /// The type of its elements, such as "float32".
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype.name()
    }

    /// Its size in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes.len()
    }

    /// The device's address of its first element. Work that is queued on it before the buffer is
    /// dropped, by any library, completes before the memory is reused.
    #[getter]
    fn address(&self) -> Result<u64> {
        self.0.expose()
    }

    /// The same bytes with another shape, and perhaps another dtype.
    #[pyo3(signature = (shape, dtype=None))]
    fn view(&self, shape: Extents, dtype: Option<DType>) -> Result<Self> {
        self.0.view(self.0.bytes.clone(), shape.0, dtype.unwrap_or(self.0.dtype)).map(Self)
    }

    fn __len__(&self) -> Result<usize> {
        self.0.shape.first().copied().ok_or_else(|| invalid("a buffer of no dimensions has no length"))
    }

    fn __getitem__(&self, rows: &Bound<'_, PyAny>) -> Result<Self> {
        let rows = rows.cast::<PySlice>().map_err(|_| wrong_type("a buffer is indexed by one slice", rows))?;
        let len = self.__len__()?;
        let rows = rows.indices(len as isize)?;
        require!(rows.step == 1, InvalidArgument, "a buffer is contiguous, so a slice cannot step by {}", rows.step);
        let row = self.nbytes() / len.max(1);
        let (start, mut shape) = (rows.start as usize * row, self.0.shape.clone());
        shape[0] = rows.slicelength;
        self.0.view(self.0.bytes.slice(start..start + rows.slicelength * row)?, shape, self.0.dtype).map(Self)
    }

    /// The DLPack protocol. It waits for the work that other streams than `stream` have queued on the buffer.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> Result<Py<PyAny>> {
        dlpack::export(py, &self.0, ExportRequest::parse(stream, max_version, dl_device, copy)?)
    }

    /// The DLPack device type and number.
    fn __dlpack_device__(&self) -> Result<(u32, i32)> {
        dlpack::place_of(self.0.bytes.device()).map(|place| (place.device_type.0, place.device_id))
    }

    /// NumPy's view of a buffer in host memory.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        let (array, numpy) = (&this.get().0, this.py().import("numpy")?);
        require!(array.bytes.device().facts().host_memory, InvalidDevice, "NumPy cannot see {array}; download it");
        require!(array.dtype.is_in_numpy(), InvalidArgument, "NumPy has no {}; view the bits instead", array.dtype);
        let options = PyDict::new(this.py());
        options.set_item("copy", copy)?;
        Ok(numpy.call_method("array", (numpy.call_method1("from_dlpack", (this,))?, dtype), Some(&options))?)
    }

    fn __repr__(&self) -> String {
        format!("Buffer({})", self.0)
    }
}
