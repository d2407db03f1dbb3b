//! What DLPack leaves out of a PyTorch tensor.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::error::{Result, require};

/// Whether `given` is a tensor that PyTorch would export as it is. Refuses one that it would export with the wrong sign.
pub fn is_plain(given: &Bound<'_, PyAny>) -> Result<bool> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = given.py();
    let Some(torch) = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "torch"))? else { return Ok(false) };
    let Some(class) = torch.getattr_opt(intern!(py, "Tensor"))? else { return Ok(false) };
    if !given.is_instance(&class)? {
        return Ok(false);
    }
    let asked = |method| given.call_method0(method)?.is_truthy();
    let negated = asked(intern!(py, "is_neg"))?;
    require!(!negated, InvalidArgument, "the tensor's memory holds the negation of its values; call `resolve_neg()`");
    Ok(given.is_exact_instance(&class)
        && !given.getattr(intern!(py, "requires_grad"))?.is_truthy()?
        && !asked(intern!(py, "is_conj"))?)
}
