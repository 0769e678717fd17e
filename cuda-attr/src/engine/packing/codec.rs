//! The packed format, and the host's encoder and decoder of it.
//!
//! A *row* is one block in one layer, and is cut into *tiles* of up to 2,048 values. Each value keeps its low byte and
//! its sign. We call its other seven bits its *exponent*, although they lack the exponent's last bit. Each tile chooses
//! the *window* that covers most of its values: eight consecutive exponents from a *base* on, or else seven and the
//! exponent 0, which suits a block that is partly empty. A value then needs only a *code* of three bits.
//!
//! A value outside the window is an *escape*. Its code holds the low three bits of its exponent, and the tile's *note*
//! lists its position and the other four bits. If a tile has more escapes than a note can list, all its values are
//! escapes, and their four bits go to the row's *overflow*, which lies apart. So the packed size never depends on the
//! data, and the host knows beforehand how much the copy engine must move.
//!
//! | Part of a tile of `n` values | Bytes | Contents |
//! |---|--:|---|
//! | The header | 2 | The base in 7 bits, `HAS_ZERO_CODE`, and then the number of escapes or `OVERFLOWED` |
//! | The rest of the note | 62 | `position << 4 \| upper bits` for each escape, in order, and then zeros |
//! | The low bytes | `n` | |
//! | The codes | `n / 2` | `sign << 3 \| code` for each value, the low half of a byte first |
//!
//! All zeros decode as zeros, and any bytes decode as something. Packed rows are never stored in a file.

use super::abi::{self, HAS_ZERO_CODE, MAX_ESCAPES, OVERFLOWED};

const TILE_VALUES: usize = abi::TILE_VALUES as usize;
const NOTE_BYTES: usize = abi::NOTE_BYTES as usize;
const EXPONENTS: usize = 128;
const CODES: u8 = 8;

/// The packed size of a row of this many values, without its overflow.
pub(super) const fn packed_bytes(values: usize) -> usize {
    values.div_ceil(TILE_VALUES) * NOTE_BYTES + values + values / 2
}

/// The room for the overflow of a row of this many values.
pub(super) const fn overflow_bytes(values: usize) -> usize {
    values / 2
}

fn exponent(value: u16) -> u8 {
    (value >> 8) as u8 & 0x7f
}

/// The low byte of a header.
#[derive(Clone, Copy)]
struct Window(u8);

impl Window {
    /// The window that leaves the fewest escapes, unless even those are too many. Ties go to the highest.
    fn best_for(values: &[u16]) -> Option<Self> {
        let mut counts = [0; EXPONENTS + CODES as usize];
        values.iter().for_each(|&value| counts[usize::from(exponent(value))] += 1);
        let covered = |window: Self| {
            let zeros = if window.has_zero_code() && window.base() > 0 { counts[0] } else { 0 };
            zeros + counts[window.base().into()..][..window.len().into()].iter().sum::<usize>()
        };
        let best = (0..=u8::MAX).map(Self).max_by_key(|&window| covered(window))?;
        (values.len() - covered(best) <= MAX_ESCAPES as usize).then_some(best)
    }

    fn base(self) -> u8 {
        self.0 & !(HAS_ZERO_CODE as u8)
    }

    fn has_zero_code(self) -> bool {
        self.0 & HAS_ZERO_CODE as u8 != 0
    }

    /// How many consecutive exponents it has.
    fn len(self) -> u8 {
        CODES - u8::from(self.has_zero_code())
    }

    fn code_of(self, exponent: u8) -> Option<u8> {
        let in_run = exponent.checked_sub(self.base()).filter(|&code| code < self.len());
        in_run.or((self.has_zero_code() && exponent == 0).then_some(CODES - 1))
    }

    fn exponent_of(self, code: u8) -> u8 {
        if code < self.len() { (self.base() + code) % EXPONENTS as u8 } else { 0 }
    }
}

/// Packs a row, whose length must be even, and returns how many bytes of overflow it wrote.
pub(super) fn pack(row: &[u16], packed: &mut [u8], overflow: &mut [u8]) -> usize {
    let tiles = packed
        .chunks_mut(packed_bytes(TILE_VALUES))
        .zip(overflow.chunks_mut(overflow_bytes(TILE_VALUES)));
    row.chunks(TILE_VALUES)
        .zip(tiles)
        .map(|(values, (tile, overflow))| pack_tile(values, tile, overflow))
        .sum()
}

fn pack_tile(values: &[u16], tile: &mut [u8], overflow: &mut [u8]) -> usize {
    let window = Window::best_for(values);
    let (note_bytes, body) = tile.split_at_mut(NOTE_BYTES);
    let (lows, codes) = body.split_at_mut(values.len());
    let mut note = [0_u16; NOTE_BYTES / 2];
    let mut escapes = 0;
    codes.fill(0);
    for (position, &value) in values.iter().enumerate() {
        let code = window.and_then(|window| window.code_of(exponent(value)));
        if code.is_none() && window.is_some() {
            escapes += 1;
            note[escapes] = (position as u16) << 4 | u16::from(exponent(value) / CODES);
        }
        let sign = (value >> 15) as u8;
        lows[position] = value as u8;
        codes[position / 2] |=
            (sign << 3 | code.unwrap_or(exponent(value) % CODES)) << (position % 2 * 4);
    }
    note[0] = u16::from_le_bytes(
        window.map_or([0, OVERFLOWED as u8], |window| [window.0, escapes as u8]),
    );
    note_bytes.copy_from_slice(bytemuck::bytes_of(&note));
    if window.is_some() {
        return 0;
    }
    for (byte, two) in overflow.iter_mut().zip(values.chunks(2)) {
        *byte = (exponent(two[0]) / CODES) | (exponent(two[1]) / CODES) << 4;
    }
    overflow.len()
}

/// Unpacks a row, whose length must be even, and returns how many bytes of overflow it read.
pub(super) fn unpack(packed: &[u8], overflow: &[u8], row: &mut [u16]) -> usize {
    let tiles =
        packed.chunks(packed_bytes(TILE_VALUES)).zip(overflow.chunks(overflow_bytes(TILE_VALUES)));
    row.chunks_mut(TILE_VALUES)
        .zip(tiles)
        .map(|(values, (tile, overflow))| unpack_tile(tile, overflow, values))
        .sum()
}

fn unpack_tile(tile: &[u8], overflow: &[u8], values: &mut [u16]) -> usize {
    let (note, body) = tile.split_at(NOTE_BYTES);
    let (lows, codes) = body.split_at(values.len());
    let (window, escapes) = (Window(note[0]), usize::from(note[1]));
    let half_of = |bytes: &[u8], position: usize| bytes[position / 2] >> (position % 2 * 4) & 15;
    // An escape comes with the upper bits of its exponent.
    let value_at = |position: usize, upper: Option<u8>| {
        let (sign, code) = (half_of(codes, position) >> 3, half_of(codes, position) % CODES);
        let exponent = upper.map_or_else(|| window.exponent_of(code), |upper| upper * CODES + code);
        u16::from_le_bytes([lows[position], sign << 7 | exponent])
    };
    let has_overflowed = escapes > MAX_ESCAPES as usize;
    for (position, value) in values.iter_mut().enumerate() {
        *value = value_at(position, has_overflowed.then(|| half_of(overflow, position)));
    }
    if has_overflowed {
        return overflow.len();
    }
    for &entry in note.as_chunks().0.iter().skip(1).take(escapes) {
        let position = usize::from(u16::from_le_bytes(entry) >> 4);
        if let Some(value) = values.get_mut(position) {
            *value = value_at(position, Some(entry[0] & 15));
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_overflows_only_beyond_the_escapes_that_its_note_lists() {
        for (escapes, overflow_used) in [(31, 0), (32, 1024)] {
            // A third of the values are zeros, and the escapes are far too large.
            let value = |index: u16| match index {
                _ if index < escapes => 0x7f80 | index,
                _ if index.is_multiple_of(3) => 0,
                _ => 0x3c00 + index % 7 * 0x100 + index % 256,
            };
            let row = Vec::from_iter((0..2048).map(value));
            let (mut packed, mut overflow, mut found) =
                (vec![0; packed_bytes(2048)], vec![0; 1024], vec![0; 2048]);
            assert_eq!(pack(&row, &mut packed, &mut overflow), overflow_used);
            assert_eq!(unpack(&packed, &overflow, &mut found), overflow_used);
            assert_eq!(found, row);
        }
    }

    #[test]
    fn a_row_that_a_failed_copy_left_torn_still_decodes() {
        let mut random = fastrand::Rng::with_seed(1);
        for escapes in 0..=u8::MAX {
            let mut packed = vec![0; packed_bytes(64)];
            random.fill(&mut packed);
            packed[1] = escapes;
            let mut found = [0; 64];
            unpack(&packed, &[0; 32], &mut found);
            assert!(
                found.iter().zip(&packed[NOTE_BYTES..]).all(|(value, low)| *value as u8 == *low)
            );
        }
    }
}
