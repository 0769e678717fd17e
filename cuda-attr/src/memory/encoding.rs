//! Marks a view whose memory holds another type than its elements.

/// Says that a source stores its elements as another type, so that only a queue which converts them can read it.
/// It is `pub` only so that a sealed trait can name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub(crate) stored_bytes: u8,
    /// Names the stored type and the delivered type. Only the code that made the view interprets it.
    pub(crate) code: u8,
}

impl Encoding {
    pub(crate) fn stored_bytes(self) -> usize {
        self.stored_bytes.into()
    }
}
