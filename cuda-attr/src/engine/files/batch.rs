//! Copies between files and buffers.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::panic::{self, AssertUnwindSafe};

use bytemuck::Pod;

use super::open_file::OpenFile;
use super::runs::Files;
#[cfg(feature = "convert")]
use crate::NumberType;
use crate::copy::check::{PlacedLayout, Shape, Strided, ValidatedCopy, check_fits, check_limit};
use crate::copy::{Bases, Endpoint, Placement, QueueTarget, Request};
#[cfg(feature = "convert")]
use crate::engine::convert::{Conversion, require_number_type};
use crate::engine::submit::{Extras, submit_to_engine};
use crate::error::ONLY_COPIES_CONVERT;
use crate::memory::{Encoding, LayoutRef, MAX_DIMENSIONS};
use crate::order::{BufferAccess, NO_READS, Tracker};
use crate::scratch::make_room;
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Error, Feature, Layout, Queue, Result, Route, Side};

/// Ranges of files, each paired with a range of a buffer, to read or write in one pipelined call.
///
/// The bytes go straight to or from the host's memory, and to or from other memory through pinned memory, within
/// its bound. Nothing is mapped. A mover's workers share the work; on a plain stream the calling thread does it.
/// It works on every driver.
///
/// A file may be open with `O_DIRECT`, whatever the offsets and lengths. Ranges with small gaps are read as one.
/// For those, and for what `O_DIRECT` would refuse, each thread keeps a buffer of up to 2 MiB. On Windows, each
/// file's cursor moves.
///
/// A place in a file is its index and an offset in bytes, which needs no alignment. A place in a buffer
/// is its index and an offset in elements. Lengths and layouts count elements.
///
/// ```
/// # use std::{fs::File, ops::ControlFlow};
/// # use cuda_attr::{Driver, FileBatch};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let (stream, folder) = (device.new_stream()?, tempfile::tempdir()?);
/// # let path = folder.path().join("weights");
/// std::fs::write(&path, "header: abcdef")?;
/// let file = File::open(&path)?;
/// let mut tensors = [device.alloc::<u8>(2)?, device.alloc(4)?];
/// let mut batch = FileBatch::new();
/// batch.push((0, 8), (0, 0), 2)?;
/// batch.push((0, 10), (1, 0), 4)?;
/// batch.read(&[&file], &mut tensors, &stream, |_| ControlFlow::Continue(()))?;
/// assert_eq!(tensors[1].to_vec(&stream)?, b"cdef");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct FileBatch {
    entries: Vec<Entry>,
    /// For each entry its shape, its strides in the file, and its strides in the buffer.
    axes: Vec<usize>,
    /// Set if the files hold another type of number than the buffers.
    encoding: Option<Encoding>,
}

#[derive(Clone, Debug)]
struct Entry {
    file: usize,
    /// The byte of the file that its layout counts from.
    offset: u64,
    buffer: usize,
    /// The lowest element in the file, and in the buffer.
    lowest: [usize; 2],
    axes: Range<usize>,
    reversed_in_file: [bool; MAX_DIMENSIONS],
}

impl FileBatch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Pairs `len` elements of a file with as many of a buffer.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # use std::{io::Write, ops::ControlFlow};
    /// # let mut file = tempfile::tempfile().unwrap();
    /// file.write_all(b"abcdef").unwrap();
    /// let mut batch = FileBatch::new();
    /// let mut gpu = [device.alloc::<u16>(2)?];
    /// batch.push((0, 3), (0, 1), 1)?; // One element, from byte 3 of the file.
    /// batch.read(&[&file], &mut gpu, &stream, |_| ControlFlow::Continue(()))?;
    /// assert_eq!(gpu[0].to_vec(&stream)?, [0, u16::from_ne_bytes(*b"de")]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::SizeOverflow`], [`Error::TooLarge`] or [`Error::OutOfMemory`].
    pub fn push(&mut self, file: (usize, u64), buffer: (usize, usize), len: usize) -> Result<()> {
        self.push_strided(file, buffer, Layout::contiguous(&[len])?)
    }

    /// Pairs the elements that `layout` picks, counting from this place in a file, with a packed range
    /// of a buffer. That is how a rank reads only its own rows or columns.
    ///
    /// ```
    /// # use std::{fs::File, ops::ControlFlow};
    /// # use cuda_attr::{Driver, FileBatch, Layout};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, folder) = (device.new_stream()?, tempfile::tempdir()?);
    /// # let path = folder.path().join("matrix");
    /// std::fs::write(&path, "abcdefgh")?;
    /// let mut batch = FileBatch::new();
    /// let mut shard = [device.alloc::<u8>(4)?];
    /// batch.push_strided((0, 0), (0, 0), Layout::contiguous(&[2, 4])?.slice(1, 2..)?)?;
    /// batch.read(&[&File::open(&path)?], &mut shard, &stream, |_| ControlFlow::Continue(()))?;
    /// assert_eq!(shard[0].to_vec(&stream)?, b"cdgh");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    pub fn push_strided(
        &mut self,
        (file, offset): (usize, u64),
        (buffer, start): (usize, usize),
        layout: Layout,
    ) -> Result<()> {
        check_limit("entries", self.entries.len() + 1)?;
        let in_buffer = Layout::contiguous(layout.shape())?.starting_at(start)?;
        make_room(&mut self.entries, 1)?;
        let (first, axes) =
            (self.axes.len(), [layout.shape(), layout.strides(), in_buffer.strides()]);
        make_room(&mut self.axes, axes.len() * layout.shape().len())?;
        axes.into_iter().for_each(|values| self.axes.extend(values));
        self.entries.push(Entry {
            file,
            offset,
            buffer,
            lowest: [layout.offset(), start],
            axes: first..self.axes.len(),
            reversed_in_file: std::array::from_fn(|axis| layout.is_reversed(axis)),
        });
        Ok(())
    }

    /// Makes every entry hold numbers of the type `from` in its file, which [`read`](Self::read) converts to `to`, as
    /// for [a buffer](Buffer::converted). The buffers' elements must be of the type `to`, or a type of your own with
    /// its size and alignment. Progress counts the files' bytes. Such a batch cannot be written.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # use std::{io::Write, ops::ControlFlow};
    /// # let mut file = tempfile::tempfile()?;
    /// file.write_all(&[0, 255])?;
    /// let mut batch = FileBatch::new().converted(NumberType::U8, NumberType::F32)?;
    /// let mut gpu = [device.alloc::<f32>(2)?];
    /// batch.push((0, 0), (0, 0), 2)?;
    /// batch.read(&[&file], &mut gpu, &mover.on(&stream)?, |_| ControlFlow::Continue(()))?;
    /// assert_eq!(gpu[0].to_vec(&stream)?, [0.0, 255.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchConversion`].
    #[cfg(feature = "convert")]
    pub fn converted(self, from: NumberType, to: NumberType) -> Result<Self> {
        Ok(Self { encoding: Conversion::between(from, to)?.map(Conversion::encoding), ..self })
    }

    /// Removes every entry, and keeps the memory.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.axes.clear();
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Reads each entry from its file into its buffer. It blocks until the files have been read, and the
    /// last bytes then arrive in stream order. Reading into the host's memory waits for the stream first.
    ///
    /// `progress` is called on this thread after each chunk of at most 2 MiB, with the bytes that are
    /// done. If it breaks, the call ends with [`Error::Stopped`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # use std::{io::Write, ops::ControlFlow};
    /// # let mut file = tempfile::tempfile().unwrap();
    /// file.write_all(b"abcdef").unwrap();
    /// let mut batch = FileBatch::new();
    /// let mut gpu = [device.alloc::<u8>(6)?];
    /// let mut shown = 0;
    /// batch.push((0, 0), (0, 0), 6)?;
    /// batch.read(&[&file], &mut gpu, &stream, |done| {
    ///     shown = done;
    ///     ControlFlow::Continue(())
    /// })?;
    /// assert_eq!((shown, gpu[0].to_vec(&stream)?), (6, b"abcdef".into()));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Before anything is enqueued: [`Error::NoSuchFile`], [`Error::FileAccess`], [`Error::NoSuchBuffer`],
    /// [`Error::PastEndOfFile`], [`Error::OutOfRange`], [`Error::Overlap`] or [`Error::TooLarge`]. Later:
    /// [`Error::File`], [`Error::Stopped`], [`Error::PartlySubmitted`], and those of
    /// [every copy](Buffer).
    pub fn read<T: Pod>(
        &self,
        files: &[&File],
        buffers: &mut [Buffer<T, impl StorageMut>],
        queue: &impl Queue,
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Route> {
        let files = &Vec::from_iter(files.iter().copied().map(OpenFile::new));
        let validated = self.check(Side::Source, files, buffers)?;
        let endpoints =
            [in_files(self.encoding), Endpoint::of_buffers(buffers, queue.target().device())?];
        let access = &mut BufferAccess { reads: NO_READS, writes: buffers };
        // SAFETY: `check` has validated the copy for these files and buffers, and `access` holds the buffers.
        unsafe {
            submit_with_files(
                Request::new(&validated, &endpoints, Some(access)),
                Side::Source,
                files,
                progress,
                queue.target(),
            )
        }
    }

    /// Writes each entry from its buffer to its file, which grows if it must. It blocks until the stream
    /// has reached the copy and the files have been written, but does not sync them to disk.
    ///
    /// `progress` is as for [`read`](Self::read). Give each file once, so that overlap can be seen.
    ///
    /// With `O_DIRECT`, a page that is written only in part goes through the page cache.
    ///
    /// ```
    /// # use std::{fs::File, ops::ControlFlow};
    /// # use cuda_attr::{Driver, FileBatch};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, folder) = (device.new_stream()?, tempfile::tempdir()?);
    /// # let (path, mut state) = (folder.path().join("checkpoint"), [device.alloc::<u8>(3)?]);
    /// state[0].copy_from_slice(b"abc", &stream)?;
    /// let mut batch = FileBatch::new();
    /// batch.push((0, 1), (0, 0), 3)?;
    /// batch.write(&[&File::create(&path)?], &state, &stream, |_| ControlFlow::Continue(()))?;
    /// assert_eq!(std::fs::read(&path)?, b"\0abc");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read), and on Linux [`Error::AppendingFile`]. Elsewhere that cannot be
    /// seen, and such a file gets the bytes in no order.
    pub fn write<T: Pod>(
        &self,
        files: &[&File],
        buffers: &[Buffer<T, impl Storage>],
        queue: &impl Queue,
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Route> {
        let files = &Vec::from_iter(files.iter().copied().map(OpenFile::new));
        let validated = self.check(Side::Destination, files, buffers)?;
        let endpoints = [Endpoint::of_buffers(buffers, queue.target().device())?, in_files(None)];
        let access = &mut BufferAccess::<_, Tracker> { reads: buffers, writes: &mut [] };
        // SAFETY: `check` has validated the copy for these files and buffers, and `access` holds the buffers.
        unsafe {
            submit_with_files(
                Request::new(&validated, &endpoints, Some(access)),
                Side::Destination,
                files,
                progress,
                queue.target(),
            )
        }
    }

    /// In the file, and in the buffer.
    fn layouts<'a>(&'a self, entry: &'a Entry) -> [LayoutRef<'a>; 2] {
        let (shape, strides) = self.axes[entry.axes.clone()].split_at(entry.axes.len() / 3);
        let (in_file, in_buffer) = strides.split_at(shape.len());
        let reversed = &entry.reversed_in_file[..shape.len()];
        [
            LayoutRef { shape, strides: in_file, reversed, offset: entry.lowest[0] },
            LayoutRef { shape, strides: in_buffer, reversed: &[], offset: entry.lowest[1] },
        ]
    }

    /// The files are on this side.
    fn check<T: Pod>(
        &self,
        side: Side,
        files: &[OpenFile<'_>],
        buffers: &[Buffer<T, impl Storage>],
    ) -> Result<ValidatedCopy<'static>> {
        check_limit("files or buffers", files.len().max(buffers.len()))?;
        let other_side = side.other();
        buffers.iter().try_for_each(Buffer::require_plain)?;
        if self.encoding.is_some() && side == Side::Destination {
            return Err(ONLY_COPIES_CONVERT);
        }
        #[cfg(feature = "convert")]
        if let Some(Conversion { to, .. }) = self.encoding.map(Conversion::of) {
            require_number_type::<T>(&to.to_string())?;
            if [size_of::<T>(), align_of::<T>()] != [to.bytes(); 2] {
                return Err(Error::CannotConvert {
                    why: "the buffers' elements have another size or alignment than the result",
                });
            }
        }
        let element_bytes = self.encoding.map_or(size_of::<T>(), Encoding::stored_bytes);
        let mut rooms = vec![None; files.len()];
        for (entry, listed @ &Entry { file, offset, buffer, .. }) in self.entries.iter().enumerate()
        {
            let [in_file, in_buffer] = self.layouts(listed);
            let no_file = Error::NoSuchFile { entry, file, files: files.len() };
            let known = rooms.get_mut(file).ok_or(no_file)?;
            let len = known.map_or_else(|| room_in(&files[file], side, entry, offset), Ok)?;
            *known = Some(len);
            let end =
                offset.saturating_add((in_file.end() as u64).saturating_mul(element_bytes as u64));
            if end > len {
                return Err(Error::PastEndOfFile { entry, end, len });
            }
            let no_buffer =
                Error::NoSuchBuffer { side: other_side, entry, buffer, buffers: buffers.len() };
            let len = buffers.get(buffer).ok_or(no_buffer)?.len();
            check_fits(other_side, entry, in_buffer.end(), len)?;
        }
        let entries = self.entries.iter().map(|entry| {
            let [in_file, in_buffer] = self.layouts(entry);
            side.pair(
                PlacedLayout { buffer: entry.file, start: entry.offset, layout: in_file },
                PlacedLayout { buffer: entry.buffer, start: 0, layout: in_buffer },
            )
        });
        let shape = Shape::Strided(Strided::check_overlap(entries, element_bytes, false)?);
        Ok(ValidatedCopy::new(shape, Feature::Baseline, CopyAttributes::new()))
    }
}

/// How far an entry may reach, if the file can be this side at all.
fn room_in(file: &OpenFile<'_>, side: Side, entry: usize, offset: u64) -> Result<u64> {
    file.require(side, entry)?;
    file.room(side).map_err(|cause| Error::file(entry, offset, cause))
}

/// The endpoint of a side that is in files. The copy's offsets on that side are offsets in those files.
fn in_files(encoding: Option<Encoding>) -> Endpoint<'static> {
    Endpoint { encoding, ..Endpoint::new(Placement::Other, Bases::Absolute(0)) }
}

/// A panic in `progress` stops the copy, and resumes once the buffers know of the work that was enqueued.
///
/// # Safety
///
/// The request's endpoint on this side must stand for these files.
unsafe fn submit_with_files(
    request: Request<'_>,
    side: Side,
    files: &[OpenFile<'_>],
    progress: impl FnMut(u64) -> ControlFlow<()>,
    target: QueueTarget<'_>,
) -> Result<Route> {
    let (progress, panicked) = (RefCell::new(progress), RefCell::new(None));
    let progress = &|bytes| {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| progress.borrow_mut()(bytes)));
        outcome.unwrap_or_else(|payload| {
            panicked.replace(Some(payload));
            ControlFlow::Break(())
        })
    };
    let files = Vec::from_iter(files);
    let files = Some(Files { side, files: &files });
    // SAFETY: there is no table, and the caller promises that the files go with the endpoint.
    let result =
        unsafe { submit_to_engine(request, Extras { files, progress, ..Extras::NONE }, target) };
    panicked.take().map_or(result, |payload| panic::resume_unwind(payload))
}
