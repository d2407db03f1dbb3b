//! Keeps another library's array alive, and gives it back. The last work on it may end on any thread, and its deleter
//! may call Python.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use partita_hal::sync::{self, Mutex};
use pyo3::Python;

/// From this size on an array goes back at once, since its memory may be wanted.
const LARGE: usize = 16 << 20;
/// How long smaller ones gather. A stream's thread that took the interpreter for each would cost the caller ten launches.
const GATHERING: Duration = Duration::from_millis(1);

/// What holds an array. It is dropped attached, or else never.
struct Holder(Option<Box<dyn Send + Sync>>);

impl Drop for Holder {
    fn drop(&mut self) {
        // While the interpreter shuts down, the deleter is not safe to call.
        Python::try_attach(|_| drop(self.0.take()));
        std::mem::forget(self.0.take());
    }
}

pub struct Loan {
    holder: Option<Holder>,
    size: usize,
}

impl Loan {
    /// `holder` keeps an array of `size` bytes alive.
    pub fn new(holder: impl Send + Sync + 'static, size: usize) -> Self {
        Self { holder: Some(Holder(Some(Box::new(holder)))), size }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: any thread may ask this at any time.
        if self.size < LARGE && unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
            batch().lock().extend(self.holder.take());
        }
    }
}

/// The holders that this thread is done with. Another thread drops them shortly, all under one hold of the interpreter.
fn batch() -> Arc<Mutex<Vec<Holder>>> {
    thread_local! {
        // One for each thread, so that a forked child inherits none without its thread.
        static OPEN: RefCell<Weak<Mutex<Vec<Holder>>>> = const { RefCell::new(Weak::new()) };
    }
    OPEN.with_borrow(Weak::upgrade).unwrap_or_else(|| {
        let batch = Arc::default();
        let kept = Arc::clone(&batch);
        OPEN.set(Arc::downgrade(&batch));
        // Without a thread, the caller has the last handle.
        let _ = sync::spawn("partita-loans", move || {
            std::thread::sleep(GATHERING);
            Python::try_attach(|_| drop(kept));
        });
        batch
    })
}
