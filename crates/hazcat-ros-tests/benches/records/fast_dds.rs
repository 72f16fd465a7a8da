//! The C++ type support that rclcpp uses with Fast DDS, called directly.
//!
//! That leaves out all of the middleware, and one buffer and one `Cdr` object serve every call.

use std::{
    ffi::{c_char, c_void},
    mem::ManuallyDrop,
};

use anyhow::{Context, Result, ensure};
use libloading::Library;

type Pointer = *mut c_void;

/// The start of `rosidl_message_type_support_t`.
#[repr(C)]
struct Support<T> {
    identifier: *const c_char,
    data: *const T,
}

/// The start of `message_type_support_callbacks_t`.
#[repr(C)]
struct Callbacks {
    names: [*const c_char; 2],
    serialize: unsafe extern "C" fn(Pointer, Pointer) -> bool,
    deserialize: unsafe extern "C" fn(Pointer, Pointer) -> bool,
    size: unsafe extern "C" fn(Pointer) -> u32,
}

/// The start of Jazzy's `rosidl_typesupport_introspection_cpp::MessageMembers`.
#[repr(C)]
struct Members {
    names: [*const c_char; 2],
    count: u32,
    size: usize,
    has_key: bool,
    members: *const c_void,
    init: unsafe extern "C" fn(Pointer, u32),
}

/// A C++ message, and a buffer with its CDR. Both last until the process ends.
pub struct Message {
    message: Pointer,
    bytes: *mut [u8],
    cdr: Pointer,
    callbacks: &'static Callbacks,
    /// Methods of `Cdr`.
    reset: unsafe extern "C" fn(Pointer),
    write_preamble: unsafe extern "C" fn(Pointer) -> Pointer,
    read_preamble: unsafe extern "C" fn(Pointer) -> Pointer,
}

/// Zeroed room for a C++ object.
fn room(bytes: usize) -> Pointer {
    vec![0u128; bytes.div_ceil(16)].leak().as_mut_ptr().cast()
}

/// # Safety
///
/// `F` is the type of that function.
unsafe fn function<F: Copy>(library: &str, symbol: &str) -> Result<F> {
    // SAFETY: these are ROS's own libraries, which are never unloaded. The caller knows the type.
    unsafe {
        let library =
            ManuallyDrop::new(Library::new(library).context("run it with `scripts/ros`")?);
        Ok(*library.get::<F>(symbol)?)
    }
}

/// # Safety
///
/// `T` is the start of the data of this kind of type support.
unsafe fn support<T>(kind: &str, name: &str) -> Result<&'static T> {
    let package = name.split('/').next().unwrap_or_default();
    let symbol = format!("{kind}__get_message_type_support_handle__{}", name.replace('/', "__"));
    type Get<T> = unsafe extern "C" fn() -> *const Support<T>;
    // SAFETY: ROS generates that function with this type, and it returns constant data.
    unsafe { Ok(&*(*function::<Get<T>>(&format!("lib{package}__{kind}.so"), &symbol)?()).data) }
}

impl Message {
    /// The message of the type `name` that has this CDR.
    pub fn new(name: &str, cdr: &[u8]) -> Result<Self> {
        const LIBRARY: &str = "libfastcdr.so.2";
        let method = |name: &str| format!("_ZN8eprosima7fastcdr{name}");
        type NewBuffer = unsafe extern "C" fn(Pointer, *mut u8, usize);
        type NewCdr = unsafe extern "C" fn(Pointer, Pointer, u8, u32);
        let bytes: *mut [u8] = cdr.to_vec().leak();
        // SAFETY: the types follow the headers of Jazzy and Fast CDR 2, whose two classes are far
        // smaller than their room. The `Cdr` is little-endian XCDRv1, as rmw_fastrtps makes it.
        let mut new = unsafe {
            let members: &Members = support("rosidl_typesupport_introspection_cpp", name)?;
            let (message, buffer, object) = (room(members.size), room(1024), room(1024));
            (members.init)(message, 0);
            function::<NewBuffer>(LIBRARY, &method("10FastBufferC1EPcm"))?(
                buffer,
                bytes.cast(),
                cdr.len(),
            );
            let new_cdr = method("3CdrC1ERNS0_10FastBufferENS1_10EndiannessENS0_10CdrVersionE");
            function::<NewCdr>(LIBRARY, &new_cdr)?(object, buffer, 1, 2);
            Self {
                message,
                bytes,
                cdr: object,
                callbacks: support("rosidl_typesupport_fastrtps_cpp", name)?,
                reset: function(LIBRARY, &method("3Cdr5resetEv"))?,
                write_preamble: function(LIBRARY, &method("3Cdr23serialize_encapsulationEv"))?,
                read_preamble: function(LIBRARY, &method("3Cdr18read_encapsulationEv"))?,
            }
        };
        new.read()?;
        // So that `bytes` shows what Fast DDS itself writes.
        // SAFETY: the buffer is never freed, and nothing else uses it now.
        unsafe { (*new.bytes).fill(0) };
        new.write().map(|()| new)
    }

    /// Measures the message and serialises it, as a publisher does.
    pub fn write(&mut self) -> Result<()> {
        // SAFETY: both objects are constructed, and the buffer has had this very message.
        let is_written = unsafe {
            let size = (self.callbacks.size)(self.message) as usize;
            (self.reset)(self.cdr);
            (self.write_preamble)(self.cdr);
            4 + size <= self.bytes.len() && (self.callbacks.serialize)(self.message, self.cdr)
        };
        ensure!(is_written, "Fast DDS did not serialise it");
        Ok(())
    }

    /// Deserialises the buffer over the old message.
    pub fn read(&mut self) -> Result<()> {
        // SAFETY: both objects are constructed, and the buffer has a whole message.
        let is_read = unsafe {
            (self.reset)(self.cdr);
            (self.read_preamble)(self.cdr);
            (self.callbacks.deserialize)(self.cdr, self.message)
        };
        ensure!(is_read, "Fast DDS did not deserialise it");
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it is never freed, and only `write` changes it.
        unsafe { &*self.bytes }
    }
}
