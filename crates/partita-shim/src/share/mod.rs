//! The program's part in sharing its GPUs with other processes. Each GPU has one board, named by its UUID.

pub mod batch;
pub mod twin;
pub mod urgent;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once, OnceLock};

use cudarc::driver::sys::CUdevice;
use partita_driver::Result;
use partita_driver::cuda::api::{cu, is_inherited};
use partita_driver::sync::Mutex;
use partita_driver::vendor::output;
use partita_policy::board::Batch;

use self::batch::Gate;
use self::urgent::Requests;
use crate::orders::{Class, orders};
use crate::site::{Home, Site};

/// A seat at one GPU's board, which lasts as long as the process.
#[derive(Clone)]
enum Seat {
    Urgent(Arc<Requests>),
    Batch(Arc<Batch>),
}

static SEATS: Mutex<BTreeMap<CUdevice, Seat>> = Mutex::new(BTreeMap::new());
/// The seat of a program that sees one GPU, and may use all of it.
static ONLY: OnceLock<Seat> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

/// What the work in one context does about that of other processes.
pub enum Role {
    Urgent(Arc<Requests>),
    Batch(Gate),
}

impl Role {
    /// The role in `home`, which is current.
    pub fn new(home: &Arc<Home>) -> Result<Option<Self>> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: this library is never unloaded. The driver has started, so its own handler runs after ours.
        AT_EXIT.call_once(|| unsafe { _ = libc::atexit(at_exit) });
        let (Some((class, boards)), seats) = (&orders().sharing, &mut *SEATS.lock()) else { return Ok(None) };
        let seat = match seats.get(&home.device) {
            Some(seat) => seat.clone(),
            None => {
                // SAFETY: the call writes 16 bytes.
                let uuid = unsafe { output(|uuid| cu().cuDeviceGetUuid_v2(uuid, home.device)) }?;
                let path = boards.join(format!("{:032x}", u128::from_be_bytes(uuid)));
                let seat = match class {
                    Class::Urgent => Seat::Urgent(Requests::join(&path)?),
                    Class::Batch => Seat::Batch(Batch::join(&path, orders().plan)?),
                };
                // SAFETY: the call writes one integer.
                if orders().pieces.is_none() && unsafe { output(|count| cu().cuDeviceGetCount(count)) }? == 1 {
                    ONLY.get_or_init(|| seat.clone());
                }
                seats.entry(home.device).or_insert(seat).clone()
            }
        };
        Ok(match (seat, orders().yield_every()) {
            (Seat::Urgent(requests), _) => Some(Self::Urgent(requests)),
            (Seat::Batch(seat), Some(every)) => Some(Self::Batch(Gate::new(home, seat, every)?)),
            (Seat::Batch(_), None) => None,
        })
    }
}

/// Libraries wait for the device as the process ends, and our threads must not call a driver that has shut down.
extern "C" fn at_exit() {
    if !is_inherited() {
        EXITING.store(true, SeqCst);
        for seat in SEATS.lock().values() {
            match seat {
                Seat::Urgent(requests) => requests.close(),
                Seat::Batch(batch) => batch.leave(),
            }
        }
    }
}

/// Whether a kernel needs nothing from us, whatever its stream. Between a framework's launches the caches go cold, and
/// looking the stream up is slow.
#[inline]
pub fn is_alone() -> bool {
    ONLY.get().is_some_and(|seat| match seat {
        Seat::Urgent(requests) => !requests.has_neighbour(),
        Seat::Batch(batch) => !batch.has_neighbour(),
    })
}

pub fn is_exiting() -> bool {
    EXITING.load(SeqCst)
}

fn each_urgent(visit: impl Fn(&Requests)) {
    if matches!(orders().sharing, Some((Class::Urgent, _))) && !is_inherited() {
        for seat in SEATS.lock().values() {
            if let Seat::Urgent(requests) = seat {
                visit(requests);
            }
        }
    }
}

/// Stops watching the work in the contexts that `ends` picks.
pub fn forget(ends: impl Fn(&Site) -> bool) {
    each_urgent(|requests| requests.forget(&ends));
}
