//! A tensor in a file, or a part of one.

use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::{Dtype, TensorInfo};

use super::Fault;
use super::shard::Shard;
use crate::memory::MAX_DIMENSIONS;
use crate::number::Conversion;
use crate::{Error, Layout, NumberType, Result};

const NUMBERS: [(Dtype, NumberType); 5] = [
    (Dtype::U8, NumberType::U8),
    (Dtype::F16, NumberType::F16),
    (Dtype::BF16, NumberType::Bf16),
    (Dtype::F32, NumberType::F32),
    (Dtype::F64, NumberType::F64),
];

/// What to load: a tensor of a checkpoint, or a part of one, as it is stored or converted. It describes the result,
/// which is packed in row-major order, and keeps its file open.
///
/// ```
/// # use cuda_attr::{NumberType, weights::*};
/// # let checkpoint = Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model"))?;
/// let weight = checkpoint.tensor("weight").unwrap();
/// assert_eq!((weight.name(), weight.dtype(), weight.shape(), weight.bytes()), ("weight", "F32", &[2, 4][..], 32));
/// assert!(weight.path().ends_with("first.safetensors") && weight.number_type() == Some(NumberType::F32));
///
/// let ours = weight.slice(1, 2..)?.converted(NumberType::Bf16)?;
/// assert_eq!((ours.dtype(), ours.shape(), ours.bytes()), ("BF16", &[2, 2][..], 8));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    name: String,
    pub(super) shard: Arc<Shard>,
    /// Of the whole tensor, in its file.
    pub(super) offset: u64,
    stored: Dtype,
    shape: Vec<usize>,
    /// Which of the stored elements it has, unless it is all of them.
    part: Option<Box<Layout>>,
    pub(super) conversion: Option<Conversion>,
    dtype: String,
}

impl Tensor {
    /// The header has been found valid, and within its file.
    pub(super) fn new(name: String, info: &TensorInfo, shard: &Arc<Shard>) -> Self {
        Self {
            name,
            shard: Arc::clone(shard),
            offset: shard.data_start + info.data_offsets.0 as u64,
            stored: info.dtype,
            shape: info.shape.clone(),
            part: None,
            conversion: None,
            dtype: info.dtype.to_string(),
        }
    }

    /// Its name in the checkpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file that holds it.
    pub fn path(&self) -> &Path {
        &self.shard.path
    }

    /// The format's name for its type, such as `BF16`, `I64` or `F8_E4M3`.
    pub fn dtype(&self) -> &str {
        &self.dtype
    }

    /// Its type, if that is one that a copy can convert.
    pub fn number_type(&self) -> Option<NumberType> {
        self.conversion.map_or_else(|| self.stored_number(), |conversion| Some(conversion.to))
    }

    /// The length of each axis. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its size once it is loaded.
    pub fn bytes(&self) -> usize {
        self.conversion.map_or_else(
            || self.len() * self.stored.bitsize() / 8,
            |conversion| self.len() * conversion.to.bytes(),
        )
    }

    /// Keeps a range of one axis, such as one rank's rows or columns.
    ///
    /// # Errors
    ///
    /// [`Error::Checkpoint`], for a bad axis or range, more than 31 axes, or elements that are no whole bytes.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let whole = match (self.stored.bitsize(), self.shape.len()) {
            (found @ ..8, _) => Err(Error::TooSmall {
                what: "the bits of an element that is sliced",
                found,
                min: 8,
            }),
            // An element's bytes take one more.
            (_, found @ MAX_DIMENSIONS..) => {
                Err(Error::Dimensions { found, min: 1, max: MAX_DIMENSIONS - 1 })
            }
            _ => self
                .part
                .as_deref()
                .map_or_else(|| Layout::contiguous(&self.shape), |part| Ok(*part)),
        };
        let part =
            whole.and_then(|whole| whole.slice(axis, range)).map_err(|error| self.failed(error))?;
        Ok(Self { shape: part.shape().to_vec(), part: Some(Box::new(part)), ..self.clone() })
    }

    /// Converts the stored numbers to this type as they are loaded, which takes a mover.
    ///
    /// # Errors
    ///
    /// [`Error::Checkpoint`], if there is no such [conversion](NumberType).
    pub fn converted(&self, to: NumberType) -> Result<Self> {
        let from = self
            .stored_number()
            .ok_or(Error::CannotConvert { why: "they are not U8, F16, BF16, F32 or F64" });
        let conversion = from
            .and_then(|from| Conversion::between(from, to))
            .map_err(|error| self.failed(error))?;
        let (dtype, _) =
            NUMBERS.iter().find(|&&(_, number)| number == to).expect("the format has each");
        Ok(Self { conversion, dtype: dtype.to_string(), ..self.clone() })
    }

    /// What to read from its offset: numbers if it is converted, and otherwise bytes.
    pub(super) fn layout(&self) -> Result<Layout> {
        match (self.part.as_deref(), self.conversion) {
            (Some(&part), Some(_)) => Ok(part),
            (None, Some(_)) => Layout::contiguous(&[self.len()]),
            (Some(part), None) if self.len() > 0 => {
                let size = self.stored.bitsize() / 8;
                let strides = part.strides().iter().map(|stride| (stride * size) as isize);
                Layout::new(
                    &[part.shape(), &[size]].concat(),
                    &Vec::from_iter(strides.chain([1])),
                    part.offset() * size,
                )
            }
            (_, None) => Layout::contiguous(&[self.bytes()]),
        }
    }

    pub(super) fn failed(&self, source: Error) -> Error {
        Fault::Tensor { tensor: self.name.clone(), source }.of(self.path())
    }

    fn stored_number(&self) -> Option<NumberType> {
        NUMBERS.iter().find(|(dtype, _)| *dtype == self.stored).map(|&(_, number)| number)
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }
}
