//! The `Route` that every copy returns, to say how it was carried out.

use std::fmt;

use crate::Method;

/// How a copy was carried out.
///
/// ```
/// # use cuda_attr::{Driver, Method};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let route = device.alloc::<u32>(3)?.copy_from_slice(&[1, 2, 3], &stream)?;
/// assert_eq!((route.bytes(), route.method(), route.calls()), (12, Method::Plain, 1));
/// assert_eq!(route.to_string(), "plain, staged");
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    method: Method,
    calls: usize,
    staged: bool,
    kept_stream_order: bool,
    bytes: usize,
}

impl Route {
    pub(crate) const NOTHING: Self = Self::new(Method::Nothing, 0);

    pub(crate) const fn new(method: Method, calls: usize) -> Self {
        Self { method, calls, staged: false, kept_stream_order: false, bytes: 0 }
    }

    pub(crate) fn of_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// Adds the next part of a copy.
    pub(crate) fn then(self, part: Self, staged: bool) -> Self {
        let method = if self.calls == 0 { part.method } else { self.method };
        Self { method, calls: self.calls + part.calls, staged: self.staged || staged, ..self }
    }

    pub(crate) fn keeping_stream_order(self, kept_stream_order: bool) -> Self {
        Self { kept_stream_order, ..self }
    }

    /// The bytes that the copy moves. With indices on the device, it is the most that they could move.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The kind of call that moved the bytes; for a staged copy, its first part.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The number of copy calls or kernel launches.
    pub fn calls(&self) -> usize {
        self.calls
    }

    /// Whether the bytes passed through this crate's own pinned memory.
    pub fn is_staged(&self) -> bool {
        self.staged
    }

    /// Whether an access order that allows an early read was set aside, because a write to the
    /// source may have been pending.
    pub fn kept_stream_order(&self) -> bool {
        self.kept_stream_order
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.method.to_string();
        if self.calls > 1 {
            text += &format!(", {} calls", self.calls);
        }
        if self.staged {
            text += ", staged";
        }
        if self.kept_stream_order {
            text += ", kept stream order";
        }
        f.pad(&text)
    }
}
