//! The `Queue` trait, which every copy takes to say where it runs.

#![allow(private_interfaces, reason = "only this crate can name or call the sealed trait")]

use std::sync::Arc;

use super::ordered::Request;
use super::report::Route;
use super::submit::{QueueTarget, submit_to_driver};
use crate::{Result, Stream};

/// Where a copy runs. A [`Stream`] is a queue, and so is a stream that the optional engine has wrapped.
///
/// To choose a queue at run time, pass a reference to a `&dyn Queue`. This trait is sealed.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// fn upload(gpu: &mut DeviceBuffer<u8>, queue: &impl Queue) -> Result<Route> {
///     gpu.copy_from_slice(b"abcd", queue)
/// }
/// let stream = device.new_stream()?;
/// let mut gpu = device.alloc(4)?;
/// assert_eq!(upload(&mut gpu, &stream)?.bytes(), 4);
///
/// let chosen_at_run_time: &dyn Queue = &stream;
/// assert_eq!(upload(&mut gpu, &chosen_at_run_time)?.bytes(), 4);
/// # Ok::<(), Error>(())
/// ```
pub trait Queue: Sealed {}

/// The private half of [`Queue`]. It is `pub` only because a public trait cannot extend a private one.
pub trait Sealed {
    fn target(&self) -> QueueTarget<'_>;

    /// Chooses a route for the copy, and enqueues it.
    fn submit(&self, request: Request<'_>) -> Result<Route>;
}

impl Queue for Stream {}

impl Sealed for Stream {
    #[inline]
    fn target(&self) -> QueueTarget<'_> {
        QueueTarget::of(self)
    }

    fn submit(&self, request: Request<'_>) -> Result<Route> {
        submit_to_driver(request, self.target())
    }
}

macro_rules! forward_queue {
    ($($pointer:ty),*) => {$(
        impl<Q: Queue + ?Sized> Queue for $pointer {}

        impl<Q: Queue + ?Sized> Sealed for $pointer {
            fn target(&self) -> QueueTarget<'_> {
                (**self).target()
            }

            fn submit(&self, request: Request<'_>) -> Result<Route> {
                (**self).submit(request)
            }
        }
    )*};
}

forward_queue!(&Q, &mut Q, Box<Q>, Arc<Q>);
