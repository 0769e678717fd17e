//! Counts the calls that give a real driver work. The simulator counts its own.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_attr::Driver;
use cuda_attr::sys::{CUresult, Functions};

thread_local!(static ENQUEUED: Cell<u64> = const { Cell::new(0) });

/// Puts a counter in front of each call. A letter stands for each argument and for its type.
macro_rules! count {
    ($table:ident: $($name:ident($($argument:ident)*))*) => {$({
        static REAL: AtomicUsize = AtomicUsize::new(0);
        #[allow(non_snake_case)]
        unsafe extern "C" fn counted<$($argument),*>($($argument: $argument),*) -> CUresult {
            ENQUEUED.set(ENQUEUED.get() + 1);
            let real = REAL.load(Ordering::Relaxed);
            // SAFETY: `REAL` is the function that this one replaced, so it has this signature.
            unsafe {
                mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> CUresult>(real)(
                    $($argument),*
                )
            }
        }
        if let Some(real) = &mut $table.$name {
            REAL.store(mem::replace(real, counted) as usize, Ordering::Relaxed);
        }
    })*};
}

/// A process may do this to the table of one driver only.
pub fn count_enqueued(table: &mut Functions) {
    count!(table:
        cuMemcpyAsync(A B C D) cuMemcpy3DAsync_v2(A B) cuMemsetD8Async(A B C D)
        cuMemcpyWithAttributesAsync(A B C D E) cuMemcpy3DWithAttributesAsync(A B C)
        cuMemcpyBatchAsync(A B C D E F G H I) cuMemcpyBatchAsync_v2(A B C D E F G H)
        cuMemcpy3DBatchAsync(A B C D E) cuMemcpy3DBatchAsync_v2(A B C D)
        cuMemPrefetchAsync(A B C D) cuMemPrefetchAsync_v2(A B C D E)
        cuMemPrefetchBatchAsync(A B C D E F G H) cuMemDiscardBatchAsync(A B C D E)
        cuMemDiscardAndPrefetchBatchAsync(A B C D E F G H)
        cuLaunchKernel(A B C D E F G H I J K) cuLaunchKernelEx(A B C D) cuStreamWaitEvent(A B C) cuEventRecord(A B)
    );
}

/// How many calls have given the driver work; on a GPU, from this thread.
pub fn enqueued(driver: &Driver) -> u64 {
    let Some(simulator) = driver.simulator() else { return ENQUEUED.get() };
    let memory = ["cuMemcpy", "cuMemset", "cuMemPrefetch", "cuMemDiscard"];
    let others = ["cuLaunch", "cuStreamWait", "cuEventRecord"];
    memory.iter().chain(&others).map(|prefix| simulator.calls(prefix)).sum()
}
