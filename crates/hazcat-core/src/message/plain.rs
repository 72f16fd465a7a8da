//! Plain data: types that mean the same in every process.

use std::slice;

use serde::{Deserialize, Serialize};

/// A type whose bytes are the whole of its value, so that it can live in shared memory.
///
/// Derive it for a `#[repr(C)]` struct. Numbers and arrays have it already.
///
/// ```
/// use hazcat::Message;
///
/// #[derive(Message)]
/// #[message(name = "acme/Pose")]
/// #[repr(C)]
/// struct Pose { position: [f64; 3], yaw: f64 }
///
/// assert_eq!(Pose::name(), "acme/Pose");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Safety
///
/// Every pattern of bits is a valid value. The type has no padding, no pointers and no interior
/// mutability.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not plain data, so it cannot be in a Hazcat message",
    note = "use sized numbers, arrays and structs that derive `hazcat::Message`",
    note = "for an enum use `u8`, and for `usize` use `u64`",
    note = "for strings, vectors and bools, derive `hazcat::Record` instead"
)]
pub unsafe trait Message: Sized + Send + Sync + 'static {
    /// Its fields and their types, written as in Rust: `Pose { position: [f64; 3], yaw: f64 }`.
    /// With no padding, that fixes every offset.
    fn layout() -> String;

    /// The name by which programs know it.
    fn name() -> String {
        Self::layout()
    }
}

/// The bytes of some plain values. For one value, use [`slice::from_ref`].
#[inline]
pub fn as_bytes<T: Message>(values: &[T]) -> &[u8] {
    // SAFETY: a `Message` has no padding, so all its bytes are initialised, and no interior
    // mutability, so they stay as they are.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// The bytes of some plain values, to write.
#[inline]
pub fn as_bytes_mut<T: Message>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: as for `as_bytes`, and whatever is written there is a valid `Message`.
    unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

// SAFETY: an array has its elements' bytes and no others.
unsafe impl<T: Message, const N: usize> Message for [T; N] {
    fn layout() -> String {
        format!("[{}; {N}]", T::layout())
    }

    fn name() -> String {
        format!("[{}; {N}]", T::name())
    }
}

/// The type of a tensor's elements, or of a point's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum DataType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl DataType {
    /// The bytes in one value.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// The Rust type of a [`DataType`]. The 16-bit floats need the feature `half`.
pub trait Number: Message + Copy + sealed::FromBytes {
    /// Which it is.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait FromBytes {
        /// Reads the first bytes of `bytes`, at any alignment.
        fn from_bytes(bytes: &[u8], big_endian: bool) -> Self;
    }
}

macro_rules! numbers {
    ($($number:ident: $data_type:ident),*) => {$(
        // SAFETY: any bits are a number, and a number is nothing else.
        unsafe impl Message for $number {
            fn layout() -> String {
                stringify!($number).into()
            }
        }

        impl Number for $number {
            const DATA_TYPE: DataType = DataType::$data_type;
        }

        impl sealed::FromBytes for $number {
            #[inline]
            fn from_bytes(bytes: &[u8], big_endian: bool) -> Self {
                let bytes = *bytes.first_chunk().expect("the field was checked to fit");
                if big_endian { Self::from_be_bytes(bytes) } else { Self::from_le_bytes(bytes) }
            }
        }
    )*};
}

numbers!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64);
numbers!(f32: F32, f64: F64);
#[cfg(feature = "half")]
use half::{bf16, f16};
#[cfg(feature = "half")]
numbers!(f16: F16, bf16: Bf16);
