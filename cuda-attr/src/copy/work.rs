//! Checked copies, in bytes and addresses: what every front end lowers to.

use std::cell::Cell;

use super::scratch::{Scratch, with_scratch};
use crate::sys::{CUarray, CUmemcpyAttributes};
use crate::{CopyAttributes, Error, Result};

/// The most entries, or operations after lowering, that one copy may have.
pub(crate) const LIMIT: usize = 1 << 24;

#[inline]
pub(crate) fn check_limit(what: &'static str, count: usize) -> Result<()> {
    if count > LIMIT { Err(Error::TooLarge { what, count, limit: LIMIT }) } else { Ok(()) }
}

/// No part of it is of size zero, and no part writes what another reads or writes.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Single(Span, CopyAttributes),
    Blocks(Blocks<'a>, CopyAttributes),
    List(&'a SpanList),
    Boxes(&'a BoxList, CopyAttributes),
}

impl Work<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Single(span, _) => span.bytes == 0,
            Self::Blocks(blocks, _) => blocks.bytes == 0 || blocks.pairs.is_empty(),
            Self::List(list) => list.sizes.is_empty(),
            Self::Boxes(list, _) => list.boxes.is_empty(),
        }
    }
}

/// One contiguous copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub src: u64,
    pub dst: u64,
    pub bytes: usize,
}

impl Span {
    /// Cuts it into parts of at most `bytes`.
    pub fn parts(self, bytes: usize) -> impl Iterator<Item = Self> {
        (0..self.bytes).step_by(bytes).map(move |offset| self.part(offset, bytes))
    }

    /// The part that starts `offset` bytes in, and is at most `bytes` long.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        let (src, dst) = (self.src + offset as u64, self.dst + offset as u64);
        Self { src, dst, bytes: bytes.min(self.bytes - offset) }
    }
}

/// Blocks of one size, between two pools.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    /// From block 0 to block 0.
    pub src: u64,
    pub dst: u64,
    pub bytes: usize,
    pub pairs: &'a [(usize, usize)],
    /// How many blocks the larger pool has.
    #[cfg_attr(not(feature = "mover"), expect(dead_code))]
    pub pool_blocks: usize,
    /// Whether each pool is known to be one allocation.
    pub may_merge: bool,
}

impl Blocks<'_> {
    #[inline]
    pub fn span(&self, (from, to): (usize, usize)) -> Span {
        let bytes = self.bytes;
        Span { src: self.src + (from * bytes) as u64, dst: self.dst + (to * bytes) as u64, bytes }
    }

    pub fn with_list<R>(&self, attributes: CopyAttributes, body: impl FnOnce(&SpanList) -> R) -> R {
        SpanList::with_scratch(|list| {
            list.entries = self.pairs.len();
            let adjacent =
                |&(from, to): &_, next: &_| self.may_merge && (from + 1, to + 1) == *next;
            let mut entry = 0;
            for run in self.pairs.chunk_by(adjacent) {
                list.push(
                    entry,
                    Span { bytes: run.len() * self.bytes, ..self.span(run[0]) },
                    attributes,
                );
                entry += run.len();
            }
            body(list)
        })
    }
}

/// Contiguous copies, in the arrays that the driver's batch call takes.
#[derive(Default)]
pub(crate) struct SpanList {
    pub srcs: Vec<u64>,
    pub dsts: Vec<u64>,
    pub sizes: Vec<usize>,
    /// The first of the caller's entries behind each span.
    pub origins: Vec<u32>,
    /// Runs of spans with equal attributes, and the first span of each.
    pub attributes: Vec<CUmemcpyAttributes>,
    pub starts: Vec<usize>,
    last_attributes: Option<CopyAttributes>,
    /// How many entries the caller gave.
    pub entries: usize,
}

impl SpanList {
    pub fn with_scratch<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static LIST: Cell<SpanList> = Cell::default());
        with_scratch(&LIST, body)
    }

    /// Adds a span unless it is empty.
    #[inline(always)]
    pub fn push(&mut self, entry: usize, span: Span, attributes: CopyAttributes) {
        if span.bytes == 0 {
            return;
        }
        if self.last_attributes != Some(attributes) {
            self.last_attributes = Some(attributes);
            self.attributes.push(attributes.to_raw());
            self.starts.push(self.sizes.len());
        }
        self.srcs.push(span.src);
        self.dsts.push(span.dst);
        self.sizes.push(span.bytes);
        self.origins.push(entry as u32);
    }

    #[inline]
    pub fn span(&self, index: usize) -> Span {
        Span { src: self.srcs[index], dst: self.dsts[index], bytes: self.sizes[index] }
    }

    pub fn spans(&self) -> impl ExactSizeIterator<Item = Span> + Clone {
        (0..self.sizes.len()).map(|index| self.span(index))
    }
}

impl Scratch for SpanList {
    fn clear(&mut self) {
        self.srcs.clear();
        self.dsts.clear();
        self.sizes.clear();
        self.origins.clear();
        self.attributes.clear();
        self.starts.clear();
        (self.last_attributes, self.entries) = (None, 0);
    }

    fn capacity(&self) -> usize {
        self.sizes.capacity()
    }
}

/// One side of a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Linear {
        address: u64,
        pitch: usize,
        rows_a_layer: usize,
    },
    /// The origin is x, y and z, in elements.
    Array {
        handle: CUarray,
        origin: [usize; 3],
        element_bytes: usize,
    },
}

/// One 3D operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BoxCopy {
    pub src: Operand,
    pub dst: Operand,
    pub width_bytes: usize,
    pub height: usize,
    pub depth: usize,
    /// The caller's entry that this is part of.
    pub origin: u32,
}

impl BoxCopy {
    /// The contiguous copy of one row, unless a side is an array.
    pub fn row(&self, y: usize, z: usize) -> Option<Span> {
        let (src, dst) = (self.src.row(y, z)?, self.dst.row(y, z)?);
        Some(Span { src, dst, bytes: self.width_bytes })
    }
}

impl Operand {
    pub fn row(self, y: usize, z: usize) -> Option<u64> {
        let Self::Linear { address, pitch, rows_a_layer } = self else { return None };
        Some(address + ((z * rows_a_layer + y) * pitch) as u64)
    }
}

#[derive(Default)]
pub(crate) struct BoxList {
    pub boxes: Vec<BoxCopy>,
    /// How many entries the caller gave.
    pub entries: usize,
}

impl BoxList {
    pub fn with_scratch<R>(entries: usize, body: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static LIST: Cell<BoxList> = Cell::default());
        with_scratch(&LIST, |list| {
            list.entries = entries;
            body(list)
        })
    }
}

impl Scratch for BoxList {
    fn clear(&mut self) {
        self.boxes.clear();
    }

    fn capacity(&self) -> usize {
        self.boxes.capacity()
    }
}
