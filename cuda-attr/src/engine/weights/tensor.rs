//! A tensor in a file, or a part of one.

use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::Dtype;

use super::Fault;
use super::header::Entry;
use super::shard::Shard;
use crate::engine::convert::Conversion;
use crate::{Error, Layout, NumberType, Result};

const NUMBERS: [(Dtype, NumberType); 5] = [
    (Dtype::U8, NumberType::U8),
    (Dtype::F16, NumberType::F16),
    (Dtype::BF16, NumberType::Bf16),
    (Dtype::F32, NumberType::F32),
    (Dtype::F64, NumberType::F64),
];

/// What to load: a tensor of a checkpoint, or a part of one, as it is stored or converted. It describes the result,
/// which is packed in row-major order, and can outlive its checkpoint.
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
    name: Arc<str>,
    pub(super) shard: Arc<Shard>,
    /// Of the whole tensor, in its file.
    pub(super) offset: u64,
    stored: Dtype,
    shape: Box<[usize]>,
    /// Which of the stored elements it has, unless it is all of them.
    part: Option<Box<Layout>>,
    pub(super) conversion: Option<Conversion>,
    dtype: Box<str>,
}

impl Tensor {
    /// The header has been found valid, and within its file.
    pub(super) fn new(name: Arc<str>, entry: Entry, shard: &Arc<Shard>) -> Self {
        Self {
            name,
            shard: Arc::clone(shard),
            offset: shard.data_start + entry.data_offsets.0,
            stored: entry.dtype,
            shape: entry.shape,
            part: None,
            conversion: None,
            dtype: entry.dtype.to_string().into(),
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
    /// [`Error::Checkpoint`], for a bad axis or range, more than 32 axes, or a cut that falls inside a byte.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let whole = match &self.part {
            Some(part) => Ok(**part),
            None => Layout::contiguous(&self.shape),
        };
        let part =
            whole.and_then(|whole| whole.slice(axis, range)).map_err(|error| self.failed(error))?;
        self.in_bytes(&part)?;
        Ok(Self { shape: part.shape().into(), part: Some(Box::new(part)), ..self.clone() })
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
        Ok(Self { conversion, dtype: dtype.to_string().into(), ..self.clone() })
    }

    /// What to read from its offset: numbers if it is converted, and otherwise bytes.
    pub(super) fn layout(&self) -> Result<Layout> {
        match (self.part.as_deref(), self.conversion) {
            (Some(&part), Some(_)) => Ok(part),
            (None, Some(_)) => Layout::contiguous(&[self.len()]),
            (Some(part), None) => self.in_bytes(part),
            (None, None) => Layout::contiguous(&[self.bytes()]),
        }
    }

    /// Restates a part of the stored elements as a layout of bytes. Its contiguous inner axes become one row.
    fn in_bytes(&self, part: &Layout) -> Result<Layout> {
        if part.shape().contains(&0) {
            return Layout::contiguous(&[0]);
        }
        let bits = self.stored.bitsize();
        let to_bytes = |elements: usize| match elements * bits {
            total if total.is_multiple_of(8) => Ok(total / 8),
            _ => Err(Fault::SplitsByte { tensor: self.name.to_string(), bits }.of(self.path())),
        };
        let axes = part.shape().iter().copied().zip(part.strides().iter().copied());
        let mut outer = Vec::from_iter(axes.filter(|&(len, _)| len > 1));
        let mut row_len = 1;
        while let Some((len, _)) = outer.pop_if(|&mut (_, stride)| stride == row_len) {
            row_len *= len;
        }
        let (mut shape, mut strides) = (Vec::new(), Vec::new());
        for (len, stride) in outer {
            shape.push(len);
            strides.push(to_bytes(stride)? as isize);
        }
        shape.push(to_bytes(row_len)?);
        strides.push(1);
        Layout::new(&shape, &strides, to_bytes(part.offset())?)
    }

    pub(super) fn failed(&self, source: Error) -> Error {
        Fault::Tensor { tensor: self.name.to_string(), source }.of(self.path())
    }

    fn stored_number(&self) -> Option<NumberType> {
        NUMBERS.iter().find(|(dtype, _)| *dtype == self.stored).map(|&(_, number)| number)
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }
}
