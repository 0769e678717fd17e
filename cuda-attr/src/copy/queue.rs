//! What every copy takes to say where it runs.

use std::sync::Arc;

use super::accelerator::Accelerator;
use crate::{Device, Policy, Stream};

/// Where a copy runs: a [`Stream`], or with the `mover` feature a mover on a stream.
///
/// To choose at run time, pass a reference to a `&dyn Queue`. This trait is sealed.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// fn upload(gpu: &mut DeviceBuffer<u8>, queue: &impl Queue) -> Result<Route> {
///     gpu.copy_from_slice(b"abcd", queue)
/// }
/// let (mut gpu, mover) = (device.alloc(4)?, Mover::new(&device, MoverConfig::new())?);
/// for queue in [&stream as &dyn Queue, &mover.on(&stream)?] {
///     assert_eq!(upload(&mut gpu, &queue)?.bytes(), 4);
/// }
/// # Ok::<(), Error>(())
/// ```
pub trait Queue: Sealed {}

/// This and [`Target`] are `pub` only so that [`Queue`] can name them.
pub trait Sealed {
    fn target(&self) -> Target<'_>;
}

#[allow(missing_debug_implementations)]
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) policy: Policy,
    pub(crate) accelerator: Option<&'a dyn Accelerator>,
    /// Whether the caller has undertaken to order the launches of a graph.
    pub(crate) may_enter_graph: bool,
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn device(self) -> &'a Device {
        self.stream.device()
    }
}

impl Queue for Stream {}

impl Sealed for Stream {
    #[inline]
    fn target(&self) -> Target<'_> {
        Target { stream: self, policy: self.policy(), accelerator: None, may_enter_graph: false }
    }
}

macro_rules! forward_queue {
    ($($pointer:ty),*) => {$(
        impl<Q: Queue + ?Sized> Queue for $pointer {}

        impl<Q: Queue + ?Sized> Sealed for $pointer {
            fn target(&self) -> Target<'_> {
                (**self).target()
            }
        }
    )*};
}

forward_queue!(&Q, &mut Q, Box<Q>, Arc<Q>);
