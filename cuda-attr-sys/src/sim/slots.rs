//! Entry points. C calls carry no user data, so each simulator gets a set of its own.

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;
use std::{ptr, thread};

use super::state::{Answer, State};
use super::{TooManySimulators, lock};
use crate::symbols::with_symbols;
use crate::*;

pub(super) const COUNT: usize = 128;

/// Calls that wait for every kernel. That tells the host nothing, since the driver promises nothing.
const STALLS_EVERY_THREAD: [&str; 3] = ["cuMemFree_v2", "cuMemFreeHost", "cuMemHostUnregister"];
const STALLS_ITS_THREAD: [&str; 3] = ["cuArrayDestroy", "cuModuleLoadData", "cuModuleUnload"];

static SLOTS: [Mutex<Option<Arc<Mutex<State>>>>; COUNT] = [const { Mutex::new(None) }; COUNT];

pub(super) struct Slot {
    index: usize,
    pub state: Arc<Mutex<State>>,
}

impl Slot {
    pub fn claim(state: State) -> Result<Self, TooManySimulators> {
        let state = Arc::new(Mutex::new(state));
        for (index, slot) in SLOTS.iter().enumerate() {
            let mut slot = lock(slot);
            if slot.is_none() {
                *slot = Some(Arc::clone(&state));
                return Ok(Self { index, state });
            }
        }
        Err(TooManySimulators)
    }

    pub fn functions(&self, version: u32) -> Functions {
        let entry_points = ENTRY_POINTS[self.index / 16][self.index % 16]();
        let lookup = |name: &CStr| {
            let mut rows = Functions::SYMBOLS.iter().zip(entry_points);
            rows.find(|(row, _)| row.name.as_bytes() == name.to_bytes() && row.since <= version)
                .map_or(ptr::null(), |(_, entry_point)| entry_point)
        };
        // SAFETY: the entry points and the table are made from one list, in one order.
        unsafe { Functions::load_with(lookup) }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *lock(&SLOTS[self.index]) = None;
    }
}

fn enter(slot: usize, name: &'static str, call: &mut dyn FnMut(&mut State) -> Answer) -> CUresult {
    let Some(shared) = lock(&SLOTS[slot]).clone() else {
        return CUresult::CUDA_ERROR_DEINITIALIZED;
    };
    let mut state = lock(&shared);
    if STALLS_EVERY_THREAD.contains(&name) || STALLS_ITS_THREAD.contains(&name) {
        let others = usize::from(STALLS_EVERY_THREAD.contains(&name));
        state.stalls += others;
        state = sleep_while(&shared, state, |state| state.schedule.held_until(|_, _| true));
        state.stalls -= others;
    } else {
        state = sleep_while(&shared, state, |state| {
            (state.stalls > 0).then(|| state.schedule.held_until(|_, _| true))?
        });
    }
    let answer = state.dispatch(name, call);
    if let Some(goal) = state.blocks_until.take() {
        let streams = std::mem::take(&mut state.waited_streams);
        state = sleep_while(&shared, state, |state| state.schedule.finish(&goal).err());
        if let Some(fault) = state.schedule.ended_by {
            return fault;
        }
        state.learn_of_frees(&streams);
    }
    answer.err().unwrap_or(CUresult::CUDA_SUCCESS)
}

/// Sleeps for as long as `resume` names a time. Other threads go on meanwhile.
fn sleep_while<'a>(
    shared: &'a Mutex<State>,
    mut state: MutexGuard<'a, State>,
    resume: impl Fn(&mut State) -> Option<Instant>,
) -> MutexGuard<'a, State> {
    while let Some(time) = resume(&mut state) {
        drop(state);
        thread::sleep(time.saturating_duration_since(Instant::now()));
        state = lock(shared);
    }
    state
}

macro_rules! define_entry_points {
    ($($since:literal $name:ident $([$hidden:ident])? ($($arg:ident: $ty:ty),*);)*) => {
        /// The part of each entry point that all slots share.
        #[allow(clippy::too_many_arguments, unused_unsafe)]
        mod shared {
            use super::*;
            $(pub unsafe fn $name(slot: usize, $($arg: $ty),*) -> CUresult {
                // SAFETY: the caller keeps the real call's contract.
                enter(slot, stringify!($name), &mut |state| unsafe { state.$name($($arg),*) })
            })*
        }

        $(unsafe extern "C" fn $name<const SLOT: usize>($($arg: $ty),*) -> CUresult {
            // SAFETY: the caller keeps the real call's contract.
            unsafe { shared::$name(SLOT, $($arg),*) }
        })*

        fn entry_points<const SLOT: usize>() -> EntryPoints {
            [$($name::<SLOT> as *const c_void),*]
        }
    };
}

with_symbols!(define_entry_points);

type EntryPoints = [*const c_void; Functions::SYMBOLS.len()];

macro_rules! slot_grid {
    ($($row:literal)*; $columns:tt) => { [$(slot_grid!(@row $row $columns)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(entry_points::<{ $row * 16 + $column }>),*] };
}

static ENTRY_POINTS: [[fn() -> EntryPoints; 16]; COUNT / 16] =
    slot_grid!(0 1 2 3 4 5 6 7; [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]);
