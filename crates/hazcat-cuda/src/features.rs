//! What a GPU can do, less what the user has asked to hide.

use std::env;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use crate::driver::fetch;

const HIDE: &str = "HAZCAT_CUDA_HIDE";

/// What a GPU and its driver can do, from [`Cuda::features`](crate::Cuda::features).
///
/// The variable `HAZCAT_CUDA_HIDE` makes a GPU seem to lack `read-only-registration`, or not to be
/// `integrated`. It takes either, or both with a comma between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// Other processes can map its memory by descriptor.
    pub shares_memory: bool,
    /// Its kernels can use registered host memory in place.
    pub maps_host: bool,
    /// It can register host memory that is mapped read-only. If not, nothing keeps a kernel from
    /// writing to a message that it has received in [`Pinned`](crate::Pinned) memory.
    pub registers_read_only: bool,
    /// It has no memory but the host's.
    pub integrated: bool,
}

impl Features {
    /// It fails only for a mistake in the variable.
    pub(crate) fn of(device: sys::CUdevice) -> Result<Self, String> {
        let has = |attribute| {
            // SAFETY: the device is valid, and the call writes the value.
            Ok(1) == unsafe { fetch(|value| sys::cuDeviceGetAttribute(value, attribute, device)) }
        };
        let features = Self {
            shares_memory: has(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)
                && has(Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
            maps_host: has(Attribute::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)
                && has(Attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED),
            registers_read_only: has(
                Attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED,
            ),
            integrated: has(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED),
        };
        features.without(&env::var_os(HIDE).unwrap_or_default().to_string_lossy())
    }

    fn without(mut self, hidden: &str) -> Result<Self, String> {
        for name in hidden.split(',').map(str::trim) {
            match name {
                "" => {}
                "read-only-registration" => self.registers_read_only = false,
                "integrated" => self.integrated = false,
                _ => {
                    return Err(format!(
                        "{HIDE} has {name:?}; it takes `read-only-registration` and `integrated`"
                    ));
                }
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_are_hidden_by_name_and_a_wrong_name_is_refused() {
        let all = Features {
            shares_memory: true,
            maps_host: true,
            registers_read_only: true,
            integrated: true,
        };
        assert_eq!(all.without(""), Ok(all));
        assert_eq!(all.without("integrated"), Ok(Features { integrated: false, ..all }));
        assert_eq!(
            all.without(" read-only-registration, integrated,"),
            Ok(Features { integrated: false, registers_read_only: false, ..all })
        );
        assert!(all.without("1").unwrap_err().contains("has \"1\"; it takes `read-only-"));
    }
}
