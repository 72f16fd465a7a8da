//! DLPack's capsules, in the form of its version 1.0 and in the older one, which has no flags.

use std::{
    ffi::{CStr, c_void},
    ptr, slice,
};

use pyo3::{exceptions::PyBufferError, ffi, prelude::*, types::PyCapsule};

use crate::{error::Result, memory::Access};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed {
    /// The name of a capsule that has one, until a consumer takes it.
    const NAME: &CStr;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

/// A managed tensor of ours, with all that it points to.
#[repr(C)]
struct Export<M> {
    managed: M,
    array: Array,
    access: Access,
}

/// DLPack's code and bits of an element, the shape, the strides in elements, and the first byte.
#[derive(FromPyObject)]
pub struct Array(u8, u8, Vec<i64>, Vec<i64>, u64);

impl Array {
    /// The end of its last element, which is 0 if it has none. `None` if it makes no sense.
    fn end(&self) -> Option<u64> {
        let Self(_, bits, shape, strides, offset) = self;
        let is_sound = shape.len() == strides.len() && shape.iter().chain(strides).all(|n| *n >= 0);
        if !is_sound || shape.contains(&0) {
            return is_sound.then_some(0);
        }
        let add = |all: i64, (size, stride): (&i64, &i64)| {
            all.checked_add((size - 1).checked_mul(*stride)?)
        };
        let elements = shape.iter().zip(strides).try_fold(1, add)?;
        (elements as u64).checked_mul(bits.div_ceil(8).into())?.checked_add(*offset)
    }
}

/// A capsule with an array in the bytes of `access`, which it keeps until its consumer is done.
pub fn export(
    py: Python<'_>,
    access: Access,
    array: Array,
    is_versioned: bool,
    is_copy: bool,
) -> Result<Bound<'_, PyAny>> {
    let end = array.end().filter(|end| *end <= access.memory.capacity as u64);
    let end = end.ok_or_else(|| PyBufferError::new_err("the array does not fit its message"))?;
    let Array(code, bits, shape, strides, offset) = &array;
    let gpu = access.memory.device.gpu.as_ref();
    // An empty array's address names no memory, and consumers ask the driver about any but null.
    let address = if end == 0 { 0 } else { access.address() + offset };
    let tensor = Tensor {
        data: ptr::with_exposed_provenance_mut(address as usize),
        device_type: if gpu.is_some() { CUDA } else { CPU },
        device_id: gpu.map_or(0, |gpu| gpu.ordinal as i32),
        rank: shape.len() as i32,
        code: *code,
        bits: *bits,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let context = ptr::null_mut();
    if !is_versioned {
        let managed = Unversioned { tensor, context, deleter: delete };
        return capsule(py, Export { managed, array, access });
    }
    let flags = READ_ONLY * u64::from(!access.is_writable()) + IS_COPIED * u64::from(is_copy);
    let managed = Versioned { version: [1, 0], context, deleter: delete, flags, tensor };
    capsule(py, Export { managed, array, access })
}

fn capsule<M: Managed>(py: Python<'_>, export: Export<M>) -> Result<Bound<'_, PyAny>> {
    let managed = Box::into_raw(Box::new(export)).cast::<M>();
    // SAFETY: the GIL is held, and the name is static. The box is the capsule's if that is made.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(destroy::<M>));
        Ok(Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))?)
    }
}

/// JAX calls this on a thread of its own, so it must not need the GIL.
///
/// # Safety
///
/// `managed` is from [`capsule`], and is not used again.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: it is the first field of a boxed `Export`.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// Deletes the tensor of a capsule, unless a consumer has taken it and so renamed the capsule.
///
/// # Safety
///
/// Python calls it, once, for a capsule from [`capsule`].
unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: the GIL is held. Under this name, the pointer is still the capsule's.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast::<M>());
        }
    }
}

/// Another library's array without gaps, which lives as long as its capsule.
pub struct Foreign {
    pub address: u64,
    pub len: usize,
    /// The ordinal of the GPU that it is on.
    pub gpu: Option<usize>,
    element: (u8, u8),
    shape: Vec<i64>,
}

impl Foreign {
    /// Reads a capsule of the older form, and leaves the tensor in it.
    pub fn of(capsule: &Bound<'_, PyCapsule>) -> Result<Self> {
        let managed = capsule.pointer_checked(Some(Unversioned::NAME))?;
        // SAFETY: a capsule of this name starts with a tensor, which has `rank` sizes, and as many
        // strides unless that pointer is null.
        let (tensor, [shape, strides]) = unsafe {
            let tensor = managed.cast::<Tensor>().as_ref();
            let list = |start: *const i64| match start.is_null() {
                true => &[][..],
                false => slice::from_raw_parts(start, tensor.rank as usize),
            };
            (tensor, [tensor.shape, tensor.strides].map(list))
        };
        let elements = |shape: &[i64]| shape.iter().fold(1, |all, size| size.saturating_mul(all));
        let is_packed = |(axis, stride): (usize, &i64)| {
            shape[axis] == 1 || *stride == elements(&shape[axis + 1..])
        };
        let refusal = if ![CPU, CUDA].contains(&tensor.device_type) {
            "this array is on a device that Hazcat does not know; move it to the CPU or to CUDA"
        } else if tensor.lanes != 1 || tensor.bits % 8 != 0 {
            "this array's elements are not whole bytes; convert it to another type"
        } else if elements(shape) > 0 && !strides.iter().enumerate().all(is_packed) {
            "this array has gaps, or is not in row-major order; make it contiguous first"
        } else {
            return Ok(Self {
                address: tensor.data.expose_provenance() as u64 + tensor.byte_offset,
                len: (elements(shape) as usize).saturating_mul(usize::from(tensor.bits / 8)),
                gpu: (tensor.device_type == CUDA).then_some(tensor.device_id as usize),
                element: (tensor.code, tensor.bits),
                shape: shape.into(),
            });
        };
        Err(PyBufferError::new_err(refusal).into())
    }
}

/// DLPack's code and bits of a capsule's elements, and its shape.
#[pyfunction]
pub fn describe_capsule(capsule: &Bound<'_, PyCapsule>) -> Result<((u8, u8), Vec<i64>)> {
    Foreign::of(capsule).map(|foreign| (foreign.element, foreign.shape))
}
