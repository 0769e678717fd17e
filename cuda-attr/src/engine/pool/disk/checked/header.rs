//! The header, with which each file says what it holds, and the places of the parts that follow it.

use std::any::type_name;
use std::ops::Range;

use bytemuck::Pod;

use super::index::IndexLayout;
use super::{WORD, checksum, set_word, word};
use crate::engine::files::{MAX_FILE_BYTES, PAGE};
use crate::engine::pool::disk::OpenFault;
use crate::memory::byte_len;
use crate::{Error, Geometry, Result};

/// One sector, which a disk writes whole or not at all.
pub(super) const HEADER_BYTES: usize = 512;
const MAGIC: &[u8; 16] = b"cuda-attr blocks";
const THIS_FORMAT: u64 = 2;

// The index of each word, and the ranges of the two texts' bytes.
const FORMAT: usize = 2;
const POOL_ID: usize = 3;
const FILE: usize = 4;
const FILE_COUNT: usize = 5;
const ELEMENT_BYTES: usize = 6;
const NUMBER_TYPE: Range<usize> = 7 * WORD..9 * WORD;
const GEOMETRY: Range<usize> = 9..14;
const IDENTITY_CHECKSUM: usize = 14;
const IDENTITY: Range<usize> = 15 * WORD..CHECKSUM * WORD;
const CHECKSUM: usize = 63;

/// The types that a header names, as the standard library and the crates `half` and `float8` spell them.
const NUMBER_TYPES: [&str; 16] = [
    "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "u128", "i128", "f16", "bf16", "f32",
    "f64", "F8E4M3", "F8E5M2",
];

/// The pool that the caller has asked for.
pub(crate) struct Description<'a> {
    pub geometry: Geometry,
    file_count: usize,
    element_bytes: usize,
    /// It is empty for a type that we do not know.
    number_type: &'static str,
    identity: &'a str,
    pub(super) index: IndexLayout,
    /// The bytes from the first block to the end of the last one's page.
    data_bytes: u64,
}

impl<'a> Description<'a> {
    pub fn new<T: Pod>(file_count: usize, geometry: Geometry, identity: &'a str) -> Result<Self> {
        let element_bytes = byte_len::<T>(1)?;
        let data_bytes = geometry.end().saturating_mul(element_bytes);
        let limit = MAX_FILE_BYTES as usize;
        let require_fits = |count: usize| match count <= limit {
            true => Ok(()),
            false => Err(Error::TooLarge { what: "bytes in a file", count, limit }),
        };
        require_fits(data_bytes)?;
        let layers =
            geometry.locate_layers((0..file_count).map(|_| (0, usize::MAX)), element_bytes)?.len();
        require_fits(geometry.blocks.saturating_mul(layers * WORD))?;

        let name = type_name::<T>().rsplit("::").next();
        Ok(Self {
            geometry,
            file_count,
            element_bytes,
            number_type: NUMBER_TYPES.into_iter().find(|known| Some(*known) == name).unwrap_or(""),
            identity,
            index: IndexLayout::new(PAGE as u64, geometry.blocks, layers),
            data_bytes: data_bytes.next_multiple_of(PAGE) as u64,
        })
    }

    /// Where a file's blocks start. Only the first file has the index.
    fn data_start(&self, file: usize) -> u64 {
        if file == 0 { self.index.end() } else { PAGE as u64 }
    }

    pub(super) fn file_bytes(&self, file: usize) -> u64 {
        self.data_start(file) + self.data_bytes
    }

    /// Where block 0 of each layer starts in its file.
    pub(super) fn locate_layers(&self) -> Result<Vec<u64>> {
        let files = (0..self.file_count).map(|file| (self.data_start(file), usize::MAX));
        self.geometry.locate_layers(files, self.element_bytes)
    }

    pub(super) fn header(&self, file: usize, pool_id: u64) -> Header {
        let Geometry { layers, blocks, block_len, layer_stride, block_stride } = self.geometry;
        // The stride of a single layer or block means nothing, so it must not make two geometries differ.
        let stride = |count: usize, stride: usize| if count > 1 { stride } else { 0 };
        let geometry =
            [layers, blocks, block_len, stride(layers, layer_stride), stride(blocks, block_stride)];

        let mut bytes = [0; HEADER_BYTES];
        bytes[..MAGIC.len()].copy_from_slice(MAGIC);
        let words = [
            (FORMAT, THIS_FORMAT),
            (POOL_ID, pool_id),
            (FILE, file as u64),
            (FILE_COUNT, self.file_count as u64),
            (ELEMENT_BYTES, self.element_bytes as u64),
            (IDENTITY_CHECKSUM, checksum(self.identity.as_bytes())),
        ];
        for (index, value) in
            words.into_iter().chain(GEOMETRY.zip(geometry.map(|number| number as u64)))
        {
            set_word(&mut bytes, index, value);
        }
        for (range, text) in [(NUMBER_TYPE, self.number_type), (IDENTITY, self.identity)] {
            bytes[range].iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        }
        let sum = checksum(&bytes[..CHECKSUM * WORD]);
        set_word(&mut bytes, CHECKSUM, sum);
        Header(bytes)
    }
}

pub(super) struct Header(pub [u8; HEADER_BYTES]);

impl Header {
    /// Returns `None` if the bytes do not start as a header does.
    pub fn parse(bytes: [u8; HEADER_BYTES]) -> Result<Option<Self>, OpenFault> {
        if !bytes.starts_with(MAGIC) {
            return Ok(None);
        }
        // Later formats keep the checksum in its place, so that damage is not taken for one of them.
        if word(&bytes, CHECKSUM) != checksum(&bytes[..CHECKSUM * WORD]) {
            return Err(OpenFault::DamagedHeader);
        }
        match word(&bytes, FORMAT) {
            THIS_FORMAT => Ok(Some(Self(bytes))),
            format => Err(OpenFault::NewerFormat { format }),
        }
    }

    /// The random number that the files of one pool share.
    pub fn pool_id(&self) -> u64 {
        word(&self.0, POOL_ID)
    }

    /// Names the first thing in which this stored header differs from the one that is wanted, apart from the pool's id.
    pub fn require_like(&self, wanted: &Self) -> Result<(), OpenFault> {
        let mut facts = self.facts().into_iter().zip(wanted.facts());
        match facts.find(|(stored, wanted)| stored != wanted) {
            Some(((what, stored), (_, wanted))) => {
                Err(OpenFault::Mismatch { what, stored, wanted })
            }
            None => Ok(()),
        }
    }

    fn facts(&self) -> [(&'static str, String); 4] {
        let number = |index| word(&self.0, index);
        let text = |range: Range<usize>| {
            String::from_utf8_lossy(&self.0[range]).trim_end_matches('\0').to_owned()
        };

        let identity = text(IDENTITY);
        let identity = match number(IDENTITY_CHECKSUM) {
            sum if sum != checksum(identity.as_bytes()) => {
                format!("{identity:?}... (checksum {sum:x})")
            }
            _ if identity.is_empty() => "none".to_owned(),
            _ => format!("{identity:?}"),
        };
        let name = Some(text(NUMBER_TYPE))
            .filter(|name| !name.is_empty())
            .unwrap_or("an unknown type".to_owned());
        let [layers, blocks, len, layer_stride, block_stride] =
            std::array::from_fn(|index| number(GEOMETRY.start + index));
        [
            ("identity", identity),
            ("element", format!("{name} of size {}", number(ELEMENT_BYTES))),
            (
                "geometry",
                format!(
                    "{layers} layers of {blocks} blocks of {len} elements, with strides [{layer_stride}, {block_stride}]"
                ),
            ),
            ("place in the pool", format!("file {} of {}", number(FILE), number(FILE_COUNT))),
        ]
    }
}
