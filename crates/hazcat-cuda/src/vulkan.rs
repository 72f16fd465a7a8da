//! The little of Vulkan that it takes to get GPU memory that the CPU can map. CUDA has none.

use std::{
    mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    sync::{Mutex, PoisonError},
};

use ash::{Device, Entry, Instance, khr::external_memory_fd, vk};
use hazcat_core::{DomainId, Error, Result};
use rustix::io::{FdFlags, fcntl_setfd};

const OPAQUE: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

pub(crate) struct Vulkan {
    id: DomainId,
    device: Device,
    descriptors: external_memory_fd::Device,
    /// The index of the type of memory that is local to the device, and coherent for the host.
    kind: u32,
    _library: Library,
}

struct Library {
    instance: Instance,
    _entry: Entry,
}

impl Vulkan {
    /// The GPU that has the UUID of `id`.
    ///
    /// Each is opened once, and never closed. Memory is freed on a background thread, and closing
    /// would unload the driver there, under any other thread that is using it.
    pub(crate) fn get(id: DomainId) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&Vulkan>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = open.iter().find(|known| known.id == id) {
            return Ok(known);
        }
        let new = Box::leak(Box::new(Self::open(id)?));
        open.push(new);
        Ok(new)
    }

    fn open(id: DomainId) -> Result<Self> {
        let refuse = |reason: &str| Error::device(id, format!("{reason}; or use `Pinned`"));
        let failure = |error| refuse(&format!("Vulkan does not start ({error}); check its driver"));
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
        let settings = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: this is the system's Vulkan loader, which `Library` keeps for longer than all that
        // is made with it. Every struct that is passed outlives its call, and each handle comes from
        // the call before.
        unsafe {
            let entry =
                Entry::load().map_err(|_| refuse("libvulkan.so.1 was not found; install it"))?;
            let instance = entry.create_instance(&settings, None).map_err(failure)?;
            let library = Library { instance, _entry: entry };
            let instance = &library.instance;
            let mut all = instance.enumerate_physical_devices().map_err(failure)?.into_iter();
            let gpu = all.find(|&gpu| {
                let mut identity = vk::PhysicalDeviceIDProperties::default();
                let mut properties =
                    vk::PhysicalDeviceProperties2::default().push_next(&mut identity);
                instance.get_physical_device_properties2(gpu, &mut properties);
                identity.device_uuid == id.uuid()
            });
            let gpu =
                gpu.ok_or_else(|| refuse("Vulkan does not list this GPU; install its driver"))?;

            use vk::MemoryPropertyFlags as Flags;
            let wanted = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
            let memory = instance.get_physical_device_memory_properties(gpu);
            let kind = memory
                .memory_types_as_slice()
                .iter()
                .position(|it| it.property_flags.contains(wanted));
            let kind =
                kind.ok_or_else(|| refuse("the CPU can map none of this GPU's memory"))? as u32;

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[0.0])];
            let extensions = [external_memory_fd::NAME.as_ptr()];
            let settings = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions);
            let device = instance.create_device(gpu, &settings, None).map_err(failure)?;
            let descriptors = external_memory_fd::Device::new(instance, &device);
            Ok(Self { id, device, descriptors, kind, _library: library })
        }
    }

    fn error(&self, len: usize, error: vk::Result) -> Error {
        let cure = "a GPU may let the CPU map as little as 256 MiB";
        Error::device(self.id, format!("cannot map {len} bytes for the CPU: {error}; {cure}"))
    }

    /// New memory, and a descriptor of it.
    pub(crate) fn allocate(&'static self, len: usize) -> Result<(Allocation, OwnedFd)> {
        let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(OPAQUE);
        let new = self.allocate_with(len, &mut export)?.map(len)?;
        let which = vk::MemoryGetFdInfoKHR::default().memory(new.memory).handle_type(OPAQUE);
        // SAFETY: the memory was made for export, and the new descriptor is nobody else's.
        let fd =
            unsafe { self.descriptors.get_memory_fd(&which).map(|fd| OwnedFd::from_raw_fd(fd)) };
        let fd = fd.map_err(|error| self.error(len, error))?;
        // A program that this one starts must not keep the memory alive. It cannot fail on a good fd.
        let _ = fcntl_setfd(&fd, FdFlags::CLOEXEC);
        Ok((new, fd))
    }

    /// What `allocate` made in some process.
    pub(crate) fn import(&'static self, len: usize, fd: BorrowedFd<'_>) -> Result<Allocation> {
        let fd = fd.try_clone_to_owned().map_err(|error| Error::device(self.id, error))?;
        let mut import =
            vk::ImportMemoryFdInfoKHR::default().handle_type(OPAQUE).fd(fd.as_raw_fd());
        let new = self.allocate_with(len, &mut import)?;
        // Vulkan has taken it.
        mem::forget(fd);
        new.map(len)
    }

    fn allocate_with(
        &'static self,
        len: usize,
        more: &mut impl vk::ExtendsMemoryAllocateInfo,
    ) -> Result<Allocation> {
        let what = vk::MemoryAllocateInfo::default().allocation_size(len as u64);
        // SAFETY: the device has this type of memory, and the structs outlive the call.
        let memory = unsafe {
            self.device.allocate_memory(&what.memory_type_index(self.kind).push_next(more), None)
        };
        let memory = memory.map_err(|error| self.error(len, error))?;
        Ok(Allocation { vulkan: self, memory, start: 0 })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: it is dropped only if no device could be made.
        unsafe { self.instance.destroy_instance(None) };
    }
}

pub(crate) struct Allocation {
    vulkan: &'static Vulkan,
    memory: vk::DeviceMemory,
    start: usize,
}

impl Allocation {
    fn map(mut self, len: usize) -> Result<Self> {
        // SAFETY: the memory is visible to the host, has this length, and is not yet mapped.
        let start =
            unsafe { self.vulkan.device.map_memory(self.memory, 0, len as u64, <_>::default()) };
        self.start = start.map_err(|error| self.vulkan.error(len, error))?.expose_provenance();
        Ok(self)
    }

    /// Where the CPU has it.
    pub(crate) fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is not used again. Freeing it unmaps it.
        unsafe { self.vulkan.device.free_memory(self.memory, None) };
    }
}
