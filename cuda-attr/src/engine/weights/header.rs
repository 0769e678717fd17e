//! Parses and validates the JSON header of a safetensors file.
//!
//! The `safetensors` crate's own parser first builds a tree of the whole text, which can take fifty times its size.
//! This one reads entry by entry, so that no header within the format's limit can exhaust the memory.

use std::fmt;
use std::sync::Arc;

use safetensors::tensor::Dtype;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Fault;
use crate::Result;

/// No framework has tensors of more than 64 axes.
const MAX_AXES: usize = 1024;
const METADATA_KEY: &str = "__metadata__";

#[derive(Default)]
pub(super) struct Header {
    /// In the order of their bytes in the file.
    pub tensors: Vec<(Arc<str>, Entry)>,
    pub metadata: Metadata,
}

/// What the header says of one tensor.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub dtype: Dtype,
    #[serde(deserialize_with = "bounded_shape")]
    pub shape: Box<[usize]>,
    /// The start and the end of its bytes, counted from the end of the header.
    pub data_offsets: (u64, u64),
}

/// The free-form pairs of `__metadata__`. They share one string, since a header can hold millions of them.
#[derive(Debug, Default)]
pub(super) struct Metadata {
    text: String,
    /// The length of each key and of its value, which follow each other in `text`.
    lengths: Vec<(u32, u32)>,
}

impl Header {
    pub fn parse(json: &[u8]) -> Result<Self, Fault> {
        let invalid = |reason| Fault::BadHeader { reason };
        let mut header: Self =
            serde_json::from_slice(json).map_err(|cause| invalid(cause.to_string()))?;
        header.tensors.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        if let Some(pair) = header.tensors.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(invalid(format!("it lists the tensor {:?} twice", pair[0].0)));
        }
        header.tensors.sort_unstable_by(|(a_name, a), (b_name, b)| {
            a.data_offsets.cmp(&b.data_offsets).then_with(|| a_name.cmp(b_name))
        });
        let mut end = 0;
        for (name, entry) in &header.tensors {
            end = entry
                .check(end)
                .map_err(|problem| invalid(format!("the tensor {name:?} {problem}")))?;
        }
        Ok(header)
    }

    /// How many bytes must follow the header.
    pub fn data_bytes(&self) -> u64 {
        self.tensors.last().map_or(0, |(_, entry)| entry.data_offsets.1)
    }
}

impl Entry {
    /// Checks that the tensor starts where the previous one ended and has the size of its shape. Returns its end.
    fn check(&self, previous_end: u64) -> Result<u64, String> {
        let (start, end) = self.data_offsets;
        if start != previous_end {
            return Err(format!(
                "starts at byte {start}, but the one before it ends at byte {previous_end}"
            ));
        }
        let bits =
            self.shape.iter().try_fold(self.dtype.bitsize(), |bits, &len| bits.checked_mul(len));
        match bits {
            None => Err(format!("has the shape {:?}, whose size overflows", self.shape)),
            Some(bits) if !bits.is_multiple_of(8) => {
                Err(format!("has {bits} bits, which is not a whole number of bytes"))
            }
            Some(bits) if end.checked_sub(start) != Some(bits as u64 / 8) => {
                Err(format!("needs {} bytes, but has the range {start}..{end}", bits / 8))
            }
            Some(_) => Ok(end),
        }
    }
}

impl Metadata {
    pub fn get(&self, wanted: &str) -> Option<&str> {
        let mut rest = self.text.as_str();
        self.lengths.iter().find_map(|&(key_len, value_len)| {
            let (key, after_key) = rest.split_at(key_len as usize);
            let (value, after_value) = after_key.split_at(value_len as usize);
            rest = after_value;
            (key == wanted).then_some(value)
        })
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an entry for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA_KEY {
                self.metadata = map.next_value::<Option<Metadata>>()?.unwrap_or_default();
            } else {
                self.tensors.try_reserve(1).map_err(A::Error::custom)?;
                self.tensors.push((name.into(), map.next_value()?));
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Metadata {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object whose values are strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, String>()? {
            self.text.extend([key.as_str(), value.as_str()]);
            // The limit on a header's size keeps both lengths within 32 bits.
            self.lengths.push((key.len() as u32, value.len() as u32));
        }
        Ok(self)
    }
}

fn bounded_shape<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[usize]>, D::Error> {
    struct Shape;

    impl<'de> Visitor<'de> for Shape {
        type Value = Box<[usize]>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a list of at most {MAX_AXES} lengths")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut lengths: A) -> Result<Self::Value, A::Error> {
            let mut shape = Vec::new();
            while let Some(len) = lengths.next_element()? {
                if shape.len() == MAX_AXES {
                    return Err(A::Error::invalid_length(MAX_AXES + 1, &self));
                }
                shape.push(len);
            }
            Ok(shape.into())
        }
    }

    deserializer.deserialize_seq(Shape)
}
