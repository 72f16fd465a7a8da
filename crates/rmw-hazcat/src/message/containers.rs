//! The strings and sequences within messages of C and of C++.

use std::{ffi::c_void, mem, ptr, slice};

use crate::{
    error::{Result, failure, no_memory},
    ros::{self, Member},
};

type Getter = unsafe extern "C" fn(*const c_void, usize) -> *const c_void;
type Resizer = unsafe extern "C" fn(*mut c_void, usize);

unsafe extern "C" {
    fn hazcat_string_contents(string: *const u8, is_wide: bool, len: &mut usize) -> *const u8;
    safe fn hazcat_string_size(is_wide: bool) -> usize;
    fn hazcat_assign_string(string: *mut u8, from: *const u8, len: usize) -> bool;
    fn hazcat_assign_wide_string(string: *mut u8, from: *const u16, len: usize) -> bool;
    fn hazcat_assign_bytes(vector: *mut u8, from: *const u8, len: usize) -> bool;
    fn hazcat_resize(resize: Resizer, vector: *mut u8, len: usize) -> bool;
    fn hazcat_first(get: Getter, vector: *const u8) -> *const u8;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    C,
    Cpp,
}

fn allocated(has_succeeded: bool) -> Result {
    if has_succeeded { Ok(()) } else { Err(no_memory()) }
}

/// # Safety
///
/// Unless `len` is zero, `start` is null or has so many values, which do not change during `'a`.
pub(super) unsafe fn values<'a, T>(start: *const u8, len: usize) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(failure("a string or sequence has no data in host memory")),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(start.cast(), len) }),
    }
}

impl Language {
    pub(super) fn string_size(self, is_wide: bool) -> usize {
        if self == Self::C { size_of::<ros::Sequence>() } else { hazcat_string_size(is_wide) }
    }

    /// # Safety
    ///
    /// `string` is one of this language, of bytes or of `u16` as `T` is, and is not changed in `'a`.
    pub(super) unsafe fn text<'a, T>(self, string: *const u8) -> Result<&'a [T]> {
        let mut len = 0;
        // SAFETY: the caller's promise. Such a string has so many units at that address.
        unsafe {
            let start = match self {
                Self::Cpp => hazcat_string_contents(string, size_of::<T>() == 2, &mut len),
                Self::C => {
                    let string = &*string.cast::<ros::Sequence>();
                    len = string.size;
                    string.data
                }
            };
            values(start, len)
        }
    }

    /// # Safety
    ///
    /// `string` is a string of bytes of this language, which nothing else uses meanwhile.
    pub(super) unsafe fn set_text(self, string: *mut u8, text: &[u8]) -> Result {
        // SAFETY: the caller's promise. A C string's capacity counts its final zero.
        allocated(unsafe {
            match self {
                Self::Cpp => hazcat_assign_string(string, text.as_ptr(), text.len()),
                Self::C => match &mut *string.cast::<ros::Sequence>() {
                    roomy if roomy.capacity > text.len() => {
                        ptr::copy_nonoverlapping(text.as_ptr(), roomy.data, text.len());
                        roomy.data.add(text.len()).write(0);
                        roomy.size = text.len();
                        true
                    }
                    short => {
                        ros::rosidl_runtime_c__String__assignn(short, text.as_ptr(), text.len())
                    }
                },
            }
        })
    }

    /// # Safety
    ///
    /// As for `set_text`, with a wide string.
    pub(super) unsafe fn set_wide_text(self, string: *mut u8, text: &[u16]) -> Result {
        let (from, len) = (text.as_ptr(), text.len());
        // SAFETY: the caller's promise.
        allocated(unsafe {
            match self {
                Self::Cpp => hazcat_assign_wide_string(string, from, len),
                Self::C => ros::rosidl_runtime_c__U16String__assignn(string.cast(), from, len),
            }
        })
    }
}

/// The ways into one member that is a sequence.
///
/// Each method's `sequence` must be that member of an initialised message. Those that change it need
/// it to themselves, and the others need it not to change while their result is used.
#[derive(Clone)]
pub(super) struct Sequence {
    language: Language,
    member: Member,
}

// SAFETY: a member is constant data of a type support, and its functions keep no state.
unsafe impl Send for Sequence {}
// SAFETY: as above.
unsafe impl Sync for Sequence {}

fn provided<F>(function: Option<F>) -> Result<F> {
    function.ok_or_else(|| failure("the type support lacks a function; rebuild its package"))
}

impl Sequence {
    pub(super) fn new(language: Language, member: &Member) -> Self {
        Self { language, member: *member }
    }

    pub(super) fn bound(&self) -> usize {
        if self.member.is_upper_bound_ { self.member.array_size_ } else { usize::MAX }
    }

    /// Whether it is a `std::vector<bool>`, whose elements have no addresses.
    pub(super) fn is_packed(&self) -> bool {
        self.language == Language::Cpp && self.member.type_id_ == super::plan::BOOL
    }

    /// Whether its elements are numbers, and not structs of numbers.
    pub(super) fn is_of_numbers(&self) -> bool {
        self.member.type_id_ != super::plan::MESSAGE
    }

    /// Whether it is a `rosidl::Buffer`, which only its own functions may touch.
    fn is_buffer(&self) -> bool {
        #[cfg(ros = "lyrical")]
        return self.member.is_rosidl_buffer_;
        #[cfg(not(ros = "lyrical"))]
        false
    }

    fn is_plain_c(&self) -> bool {
        self.language == Language::C && !self.is_buffer()
    }

    pub(super) unsafe fn len(&self, sequence: *const u8) -> Result<usize> {
        // SAFETY: see the type.
        unsafe {
            match self.is_plain_c() {
                true => Ok((*sequence.cast::<ros::Sequence>()).size),
                false => Ok(provided(self.member.size_function)?(sequence.cast())),
            }
        }
    }

    /// Its elements, which are not packed, and of which it has at least one.
    pub(super) unsafe fn first(&self, sequence: *const u8) -> Result<*mut u8> {
        // SAFETY: see the type.
        let first = unsafe {
            match self.is_plain_c() {
                true => (*sequence.cast::<ros::Sequence>()).data,
                false => {
                    hazcat_first(provided(self.member.get_const_function)?, sequence).cast_mut()
                }
            }
        };
        if first.is_null() {
            Err(failure("a sequence has no data in host memory"))
        } else {
            Ok(first)
        }
    }

    pub(super) unsafe fn bytes<'a>(&self, sequence: *const u8) -> Result<&'a [u8]> {
        // SAFETY: see the type. It is a sequence of bytes.
        unsafe {
            match self.len(sequence)? {
                0 => Ok(&[]),
                len => values(self.first(sequence)?, len),
            }
        }
    }

    /// Afterwards it has so many valid elements, with any values.
    pub(super) unsafe fn resize(&self, sequence: *mut u8, len: usize) -> Result {
        // SAFETY: see the type. A C sequence's elements are initialised up to its capacity, and its
        // own function would free them all first. That of C++ really returns nothing.
        allocated(unsafe {
            if self.is_plain_c() && (*sequence.cast::<ros::Sequence>()).capacity >= len {
                (*sequence.cast::<ros::Sequence>()).size = len;
                return Ok(());
            }
            let resize = provided(self.member.resize_function)?;
            match self.language {
                Language::C => resize(sequence.cast(), len),
                Language::Cpp => {
                    type Declared = unsafe extern "C" fn(*mut c_void, usize) -> bool;
                    hazcat_resize(mem::transmute::<Declared, Resizer>(resize), sequence, len)
                }
            }
        })
    }

    /// For a sequence of bytes.
    pub(super) unsafe fn set_bytes(&self, sequence: *mut u8, bytes: &[u8]) -> Result {
        let is_vector = !self.member.is_upper_bound_ && !self.is_buffer();
        // SAFETY: see the type. Every unbounded vector of one-byte numbers has the same layout.
        unsafe {
            if self.language == Language::Cpp && is_vector {
                return allocated(hazcat_assign_bytes(sequence, bytes.as_ptr(), bytes.len()));
            }
            self.resize(sequence, bytes.len())?;
            if !bytes.is_empty() {
                ptr::copy_nonoverlapping(bytes.as_ptr(), self.first(sequence)?, bytes.len());
            }
        }
        Ok(())
    }

    /// For a packed sequence, which has this index.
    pub(super) unsafe fn bit(&self, sequence: *const u8, index: usize) -> Result<bool> {
        let mut bit = false;
        // SAFETY: see the type. It writes one `bool`.
        unsafe {
            provided(self.member.fetch_function)?(sequence.cast(), index, (&raw mut bit).cast())
        };
        Ok(bit)
    }

    /// For a packed sequence, which has this index.
    pub(super) unsafe fn set_bit(&self, sequence: *mut u8, index: usize, bit: bool) -> Result {
        // SAFETY: see the type. It reads one `bool`.
        unsafe {
            provided(self.member.assign_function)?(sequence.cast(), index, (&raw const bit).cast())
        };
        Ok(())
    }
}
