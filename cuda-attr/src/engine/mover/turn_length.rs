//! Decides how many bytes a turn has. By default it times turns on the GPU, so that one lasts about as long on a slow
//! link as on a fast one.

#![allow(unsafe_code)]

use std::time::Duration;

use crate::Result;
use crate::device::RawEvent;
use crate::driver::call;
use crate::order::ActiveStream;
use crate::sys::CUevent_flags;

/// A model's small copy waits for up to this long. A pause takes about a twentieth of it.
const TURN_TIME: Duration = Duration::from_micros(300);
/// A little less than PCIe 5 carries in that time.
pub(super) const LONGEST_TURN_BYTES: usize = 14 << 20;
/// About what PCIe 3 carries in that time with eight lanes.
const SHORTEST_TURN_BYTES: usize = 2 << 20;
/// No element of an array is larger than this, so a row may be cut at any multiple of it.
const TURN_ALIGNMENT: usize = 16;

pub(super) struct TurnLength {
    bytes: usize,
    follows_link: bool,
    /// The events before and after the copies that are being timed. They are made at their first use.
    events: Option<[RawEvent; 2]>,
    /// The bytes between those events, from when both are recorded until their times have been read.
    timed_bytes: Option<usize>,
}

impl TurnLength {
    pub fn fixed(bytes: usize) -> Self {
        Self {
            bytes: (bytes / TURN_ALIGNMENT).max(1) * TURN_ALIGNMENT,
            follows_link: false,
            events: None,
            timed_bytes: None,
        }
    }

    pub fn following_link() -> Self {
        Self { follows_link: true, ..Self::fixed(LONGEST_TURN_BYTES) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Learns from the timed copies, if they have finished. This never waits.
    pub fn update(&mut self) -> Result<()> {
        if let (Some([start, end]), Some(bytes)) = (&self.events, self.timed_bytes)
            && end.is_complete()?
        {
            self.timed_bytes = None;
            let seconds = f64::from(end.milliseconds_since(start)?) / 1000.0;
            self.bytes = next_length(self.bytes, bytes as f64 / seconds);
        }
        Ok(())
    }

    /// Starts to time the next `bytes` of copies, and returns whether it did. A few bytes would not show the link's
    /// rate. But the chunks of a slice or a file must count, although each is only a small part of a long turn.
    pub fn start_timing(&mut self, stream: &ActiveStream<'_>, bytes: usize) -> Result<bool> {
        let shows_rate = bytes >= (self.bytes / 2).min(SHORTEST_TURN_BYTES);
        let is_wanted = self.follows_link && self.timed_bytes.is_none() && shows_rate;
        if is_wanted {
            self.record(stream, 0)?;
        }
        Ok(is_wanted)
    }

    pub fn end_timing(&mut self, stream: &ActiveStream<'_>, bytes: usize) -> Result<()> {
        self.record(stream, 1).map(|()| self.timed_bytes = Some(bytes))
    }

    fn record(&mut self, stream: &ActiveStream<'_>, index: usize) -> Result<()> {
        let create =
            || RawEvent::create(stream.device.context(), CUevent_flags::CU_EVENT_DEFAULT.0);
        let events = match &mut self.events {
            Some(events) => events,
            none => none.insert([create()?, create()?]),
        };
        // SAFETY: the event and the stream are alive, and belong to the mover's device.
        unsafe { call!(stream.driver(), cuEventRecord(events[index].raw(), stream.raw())) }
    }
}

/// Other traffic can make the link look slower than it is, but never faster. So a turn grows at once, and shrinks by a
/// quarter at most.
fn next_length(current: usize, bytes_per_second: f64) -> usize {
    let fitting = (bytes_per_second * TURN_TIME.as_secs_f64()) as usize;
    fitting
        .max(current / 4 * 3)
        .clamp(SHORTEST_TURN_BYTES, LONGEST_TURN_BYTES)
        .next_multiple_of(256 << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mebibytes_after(rates: &[f64]) -> f64 {
        let bytes = rates.iter().copied().fold(LONGEST_TURN_BYTES, next_length);
        bytes as f64 / f64::from(1 << 20)
    }

    #[test]
    fn a_turn_settles_on_what_the_link_carries_in_its_time() {
        assert_eq!(mebibytes_after(&[55e9; 9]), 14.0);
        assert_eq!(mebibytes_after(&[25e9; 9]), 7.25);
        assert_eq!(mebibytes_after(&[12e9; 9]), 3.5);
    }

    #[test]
    fn one_slow_turn_changes_little_and_is_forgotten_at_once() {
        assert_eq!(mebibytes_after(&[1e6]), 10.5);
        assert_eq!(mebibytes_after(&[1e6, 55e9]), 14.0);
    }

    #[test]
    fn no_rate_takes_a_turn_out_of_its_bounds() {
        assert_eq!(mebibytes_after(&[f64::INFINITY]), 14.0);
        assert_eq!(mebibytes_after(&[0.0; 20]), 2.0);
        assert_eq!(mebibytes_after(&[f64::NEG_INFINITY; 20]), 2.0);
    }
}
