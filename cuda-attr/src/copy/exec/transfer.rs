//! Handing a transfer to the executor that routing chose.

#![allow(unsafe_code)]

use super::{Accelerator, DriverCalls, Located};
use crate::copy::route::Transfer;
use crate::device::ActiveStream;
use crate::{Result, Route};

/// All that the steps of a copy can use.
#[derive(Clone, Copy)]
pub(crate) struct Executors<'a> {
    pub stream: &'a ActiveStream<'a>,
    /// The most entries of one driver call.
    pub batch_limit: usize,
    pub mover: Option<&'a dyn Accelerator>,
}

impl Executors<'_> {
    /// # Safety
    ///
    /// As for [`run`](super::run).
    #[inline(always)]
    pub(super) unsafe fn transfer(&self, transfer: Transfer, copy: &Located<'_>) -> Result<Route> {
        let Self { stream, batch_limit, mover } = *self;
        let method = match transfer {
            Transfer::Driver(method) => method,
            Transfer::Table { thread_blocks } => {
                let mover = mover.expect("only a mover has a kernel");
                // SAFETY: the caller's contract.
                return unsafe { mover.launch_table(stream, copy, thread_blocks, None) };
            }
            Transfer::Strided { thread_blocks } => {
                let mover = mover.expect("only a mover has a kernel");
                // SAFETY: the caller's contract.
                return unsafe { mover.launch_strided(stream, copy, thread_blocks, None) };
            }
            Transfer::Kernel { thread_blocks, load, fallback } => {
                let mover = mover.expect("only a mover has a kernel");
                // SAFETY: the caller's contract.
                match unsafe { mover.launch(stream, copy, load, thread_blocks) }? {
                    Some(route) => return Ok(route),
                    // No part of a copy overlaps another, so repeating some does no harm.
                    None => {
                        mover.count_fallback(
                            "other streams hold all the pinned memory for descriptors",
                        );
                        fallback
                    }
                }
            }
        };
        // SAFETY: the caller's contract.
        unsafe { DriverCalls { stream, method, batch_limit }.send(copy) }
    }
}
