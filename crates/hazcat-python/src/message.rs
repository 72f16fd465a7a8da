//! The base class of messages and loans, and their buffers.

use std::{
    ffi::c_int,
    ptr,
    sync::{Arc, Mutex, OnceLock},
};

use hazcat::{
    Header,
    cuda::{Cuda, raw},
};
use pyo3::{
    exceptions::PyBufferError,
    ffi, intern,
    prelude::*,
    types::{PyBytes, PyCapsule},
};

use crate::{
    device::{self, Device},
    dlpack::{self, Array, Foreign},
    error::{Failure, Result},
    kind::Kind,
    lock,
    memory::{Access, Draft, Memory, UNKNOWN_STREAM},
};

/// From this size on, a copy lets other threads run.
const LONG_COPY: usize = 256 << 10;

/// What `hazcat.Loan` derives from. Python makes it empty, and this module fills it.
#[pyclass(module = "hazcat._native", subclass, frozen, weakref)]
pub struct Body(OnceLock<Contents>);

/// Its locks are taken only with the GIL, so never at a `fork`.
pub struct Contents {
    pub memory: Arc<Memory>,
    pub kind: Kind,
    pub header: Mutex<Header>,
    /// The encoded info and the length, which `truncate` changes.
    pub extent: Mutex<(Vec<u8>, usize)>,
}

impl Contents {
    /// An instance of `class`, which derives from [`Body`].
    pub fn into_object<'py>(self, class: &Bound<'py, PyAny>) -> Result<Bound<'py, Body>> {
        let object = class.call0()?.cast_into::<Body>().map_err(PyErr::from)?;
        object.get().0.get_or_init(|| self);
        Ok(object)
    }

    fn len(&self) -> usize {
        lock(&self.extent).1
    }

    /// Gives the draft to `send`, which puts it back if it fails.
    pub fn publish<R>(&self, send: impl FnOnce(&mut Option<Draft>) -> Result<R>) -> Result<R> {
        self.memory.publish(|place| {
            if let Some(draft) = place {
                let (info, len) = &*lock(&self.extent);
                draft.info_mut().clone_from(info);
                draft.truncate(*len);
                draft.header_mut().clone_from(&lock(&self.header));
            }
            send(place)
        })
    }

    /// Copies `len` bytes to the start of this message.
    ///
    /// # Safety
    ///
    /// They are at `from` through the call: in the memory of `gpu`, or without one in the host's.
    unsafe fn write(
        &self,
        py: Python<'_>,
        from: u64,
        gpu: Option<&Cuda>,
        len: usize,
    ) -> Result<()> {
        let access = self.memory.access()?;
        if !access.is_writable() || len != self.len() {
            return Err(Failure::invalid(format!("{len} bytes cannot fill this message")));
        }
        let (to, own) = (access.address(), self.memory.device.gpu.as_ref().map(|gpu| &gpu.cuda));
        // SAFETY: `access` keeps `len` writable bytes at `to`, and the caller vouches for `from`.
        let on_host = || unsafe {
            let from = ptr::with_exposed_provenance::<u8>(from as usize);
            ptr::copy(from, ptr::with_exposed_provenance_mut(to as usize), len);
        };
        // The source's GPU comes first, since the work that makes the bytes is on its stream.
        match gpu.or(own) {
            _ if len == 0 => {}
            // SAFETY: as above.
            Some(cuda) => py.detach(|| unsafe { raw::copy(cuda, to, from, len) })?,
            None if len >= LONG_COPY => py.detach(on_host),
            None => on_host(),
        }
        Ok(())
    }

    fn copy_from(&self, py: Python<'_>, source: &Self) -> Result<()> {
        let access = source.memory.access()?;
        source.memory.order_default_stream()?;
        let gpu = source.memory.device.gpu.as_ref().map(|gpu| &gpu.cuda);
        // SAFETY: `access` keeps the bytes, and the length is at most their capacity.
        unsafe { self.write(py, access.address(), gpu, source.len()) }
    }
}

impl Body {
    pub fn contents(&self) -> Result<&Contents> {
        self.0.get().ok_or_else(|| Failure::invalid("a message comes from `recv` or from `loan`"))
    }
}

#[pymethods]
impl Body {
    #[new]
    fn new() -> Self {
        Self(OnceLock::new())
    }

    #[getter(_kind)]
    fn kind(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        Ok(self.contents()?.kind.object.clone_ref(py))
    }

    #[getter(_device)]
    fn device(&self) -> Result<&str> {
        Ok(&self.contents()?.memory.device.name)
    }

    /// The ordinal of the GPU that it is on.
    #[getter(_gpu)]
    fn gpu(&self) -> Result<Option<usize>> {
        Ok(self.contents()?.memory.device.gpu.as_ref().map(|gpu| gpu.ordinal))
    }

    /// The encoded info, and the length.
    #[getter(_extent)]
    fn extent<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyBytes>, usize)> {
        let (info, len) = lock(&self.contents()?.extent).clone();
        Ok((PyBytes::new(py, &info), len))
    }

    /// The stamp, the frame id, the publisher, the sequence number and the time of publishing.
    #[getter(_header_fields)]
    fn header_fields(&self) -> Result<(i64, String, u64, u64, u64)> {
        let header = lock(&self.contents()?.header);
        let (frame_id, published) =
            (header.frame_id().into(), header.published().as_nanos() as u64);
        Ok((header.stamp(), frame_id, header.publisher(), header.sequence(), published))
    }

    #[getter(_is_published)]
    fn is_published(&self) -> Result<bool> {
        Ok(self.contents()?.memory.is_published())
    }

    #[pyo3(name = "_set_header")]
    fn set_header(&self, stamp: i64, frame_id: &str) -> Result<()> {
        let mut header = lock(&self.contents()?.header);
        header.set_stamp(stamp);
        Ok(header.set_frame_id(frame_id)?)
    }

    #[pyo3(name = "_shorten")]
    fn shorten(&self, info: &[u8], len: usize) -> Result<()> {
        let contents = self.contents()?;
        let is_writable = contents.memory.access()?.is_writable();
        let mut extent = lock(&contents.extent);
        if !is_writable || len > extent.1 {
            return Err(Failure::invalid("`truncate` can only shorten a loan"));
        }
        *extent = (info.into(), len);
        Ok(())
    }

    /// Its bytes as a buffer, even on the simulated device.
    #[pyo3(name = "_view")]
    fn view(&self) -> Result<View> {
        let contents = self.contents()?;
        if contents.memory.device.gpu.is_some() {
            return Err(not_on_host(&contents.memory.device).into());
        }
        Ok(View { access: contents.memory.access()?.into(), len: contents.len() })
    }

    /// A DLPack capsule, with the address of its first element and whether it is writable.
    #[pyo3(name = "_capsule")]
    fn capsule<'py>(
        &self,
        py: Python<'py>,
        array: Array,
        is_versioned: bool,
        is_copy: bool,
    ) -> Result<(Bound<'py, PyAny>, u64, bool)> {
        let access = self.contents()?.memory.access()?;
        let (address, is_writable) = (access.address(), access.is_writable());
        Ok((dlpack::export(py, access, array, is_versioned, is_copy)?, address, is_writable))
    }

    /// Keeps its memory until the work on a stream is done. `owner` keeps that stream alive.
    #[pyo3(name = "_use_on")]
    fn use_on(&self, stream: usize, owner: Py<PyAny>, is_named: bool) -> Result<()> {
        // SAFETY: the package passes only the handles of stream objects, with those objects.
        unsafe { self.contents()?.memory.use_on(stream, Arc::new(owner), is_named) }
    }

    /// Notes that a library has its address, and has asked for it on this stream if any is known.
    #[pyo3(name = "_export_to")]
    fn export_to(&self, stream: Option<usize>) -> Result<()> {
        // SAFETY: the package passes only the stream that a library is calling it on.
        unsafe { self.contents()?.memory.export_to(stream.unwrap_or(UNKNOWN_STREAM)) }
    }

    /// An instance of `cls` with a private copy of it.
    #[pyo3(name = "_copy")]
    fn copy<'py>(&self, cls: &Bound<'py, PyAny>, to_host: bool) -> Result<Bound<'py, Self>> {
        let source = self.contents()?;
        drop(source.memory.access()?);
        let device = if to_host { Device::host() } else { source.memory.device.clone() };
        let extent = lock(&source.extent).clone();
        let copy = Contents {
            memory: Memory::private(extent.1, device)?,
            kind: source.kind.clone_ref(cls.py()),
            header: lock(&source.header).clone().into(),
            extent: extent.into(),
        };
        copy.copy_from(cls.py(), source)?;
        copy.into_object(cls)
    }

    #[pyo3(name = "_fill_from_message")]
    fn fill_from_message(&self, py: Python<'_>, source: &Self) -> Result<()> {
        self.contents()?.copy_from(py, source.contents()?)
    }

    /// `source` is a buffer without gaps.
    #[pyo3(name = "_fill_from_buffer")]
    fn fill_from_buffer(&self, source: &Bound<'_, PyAny>) -> Result<()> {
        let (py, contents, mut buffer) = (source.py(), self.contents()?, ffi::Py_buffer::new());
        // SAFETY: the GIL is held. The buffer has its bytes in one piece until it is released.
        unsafe {
            if ffi::PyObject_GetBuffer(source.as_ptr(), &mut buffer, ffi::PyBUF_SIMPLE) != 0 {
                return Err(PyErr::fetch(py).into());
            }
            let from = buffer.buf.expose_provenance() as u64;
            let outcome = contents.write(py, from, None, buffer.len as usize);
            ffi::PyBuffer_Release(&mut buffer);
            outcome
        }
    }

    /// `source` is a DLPack capsule that was made for the default stream.
    #[pyo3(name = "_fill_from_capsule")]
    fn fill_from_capsule(&self, source: &Bound<'_, PyCapsule>) -> Result<()> {
        let foreign = Foreign::of(source)?;
        let gpu = foreign.gpu.map(device::cuda).transpose()?;
        // SAFETY: the capsule keeps its bytes, which `Foreign::of` has found to have no gaps.
        unsafe { self.contents()?.write(source.py(), foreign.address, gpu.as_ref(), foreign.len) }
    }

    /// # Safety
    ///
    /// As the buffer protocol says.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        buffer: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: the caller gives a buffer to fill, which must have no owner if that fails.
        unsafe { (*buffer).obj = ptr::null_mut() };
        let contents = this.get().contents()?;
        if !contents.memory.device.is_host() {
            return Err(not_on_host(&contents.memory.device));
        }
        contents.memory.note_buffer();
        if contents.kind.is_bytes || flags & ffi::PyBUF_ND == 0 {
            // SAFETY: the caller's promise is passed on.
            return unsafe {
                lend(&this, contents.memory.access()?, contents.len(), buffer, flags)
            };
        }
        // NumPy knows how to describe shapes and fields, so the buffer becomes an array's.
        let array = this.call_method0(intern!(this.py(), "_numpy"))?;
        // SAFETY: the GIL is held, and the caller gives a buffer to fill.
        match unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), buffer, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }

    /// # Safety
    ///
    /// As the buffer protocol says.
    unsafe fn __releasebuffer__(&self, buffer: *mut ffi::Py_buffer) {
        // SAFETY: only a buffer from `lend` has this object as its owner.
        unsafe { release(buffer) }
    }
}

/// A message's bytes, as the base of an array. It is writable until it is frozen, if they are.
#[pyclass(module = "hazcat._native", frozen)]
pub struct View {
    access: Mutex<Access>,
    len: usize,
}

#[pymethods]
impl View {
    fn freeze(&self) {
        lock(&self.access).freeze();
    }

    /// # Safety
    ///
    /// As the buffer protocol says.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        buffer: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let access = lock(&this.get().access).share();
        // SAFETY: the caller's promise is passed on.
        unsafe { lend(&this, access, this.get().len, buffer, flags) }
    }

    /// # Safety
    ///
    /// As the buffer protocol says.
    unsafe fn __releasebuffer__(&self, buffer: *mut ffi::Py_buffer) {
        // SAFETY: `lend` has filled it.
        unsafe { release(buffer) }
    }
}

/// Fills a buffer with the first `len` bytes of `access`, which are the CPU's, and gives it that.
///
/// # Safety
///
/// `buffer` is the argument of `owner`'s `__getbuffer__`, whose `__releasebuffer__` calls [`release`].
unsafe fn lend(
    owner: &Bound<'_, PyAny>,
    access: Access,
    len: usize,
    buffer: *mut ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    let start = ptr::with_exposed_provenance_mut(access.address() as usize);
    let read_only = c_int::from(!access.is_writable());
    // SAFETY: the GIL is held, and the buffer is ours to fill. Its `internal` keeps the bytes.
    unsafe {
        (*buffer).obj = ptr::null_mut();
        if ffi::PyBuffer_FillInfo(buffer, owner.as_ptr(), start, len as isize, read_only, flags)
            != 0
        {
            return Err(PyErr::fetch(owner.py()));
        }
        (*buffer).internal = Box::into_raw(Box::new(access)).cast();
    }
    Ok(())
}

/// # Safety
///
/// [`lend`] has filled the buffer, which is released only once.
unsafe fn release(buffer: *mut ffi::Py_buffer) {
    // SAFETY: it is the box that `lend` put there.
    drop(unsafe { Box::from_raw((*buffer).internal.cast::<Access>()) });
}

fn not_on_host(device: &Device) -> PyErr {
    PyBufferError::new_err(format!(
        "this message is on {}, where the CPU cannot reach it; use `.torch()`, DLPack or \
         `.copy(\"host\")`",
        device.name
    ))
}
