//! Made-up keys and values as the bits of `bf16`, from easy to pack to impossible.

use fastrand::Rng;
use half::bf16;

/// The values of one token.
const CHANNELS: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// A bell curve of some width.
    Bell,
    /// The same, with three channels 256 times as large.
    Outliers,
    /// The same, with the last part of every 3,072 values left at zero.
    PartlyZeros,
    /// The same, among NaNs, infinities, subnormals and both zeros, which are frequent enough to overflow some tiles.
    Special,
    RandomBits,
}

impl Values {
    pub const ALL: [Self; 5] =
        [Self::Bell, Self::Outliers, Self::PartlyZeros, Self::Special, Self::RandomBits];

    pub fn generate(self, random: &mut Rng, len: usize) -> Vec<u16> {
        let width = (random.f32() * 40.0 - 20.0).exp2();
        let mut bell =
            || bf16::from_f32(((0..4).map(|_| random.f32()).sum::<f32>() - 2.0) * width).to_bits();
        let mut values = Vec::from_iter((0..len).map(|_| bell()));
        self.impose(random, &mut values);
        values
    }

    /// Gives real or made-up values this kind's difficulty.
    pub fn impose(self, random: &mut Rng, values: &mut [u16]) {
        match self {
            Self::Bell => {}
            Self::Outliers => {
                for value in values.iter_mut().step_by(CHANNELS / 3) {
                    *value = bf16::from_f32(bf16::from_bits(*value).to_f32() * 256.0).to_bits();
                }
            }
            Self::PartlyZeros => {
                for row in values.chunks_mut(16 * CHANNELS) {
                    let used = random.usize(..=row.len());
                    row[used..].fill(0);
                }
            }
            Self::Special => {
                let special =
                    [0x7fc0, 0xffff, 0x7f81, 0x7f80, 0xff80, 0x0001, 0x807f, 0x0000, 0x8000];
                for value in values.iter_mut().filter(|_| random.u8(..) < 5).collect::<Vec<_>>() {
                    *value = special[random.usize(..special.len())];
                }
            }
            Self::RandomBits => random.fill(bytemuck::cast_slice_mut(values)),
        }
    }
}
