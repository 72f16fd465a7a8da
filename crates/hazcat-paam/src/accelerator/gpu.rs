//! An NVIDIA GPU, with one context for all clients.

use std::{
    ffi::{CString, c_void},
    fmt,
    sync::Arc,
};

use hazcat_core::{Domain, Error, Result};
use hazcat_cuda::{
    Cuda,
    cudarc::driver::{CudaContext, DriverError, result, sys},
};

use super::{Accelerator, Operation, registered};
use crate::{Argument, Launch, LaunchConfig};

/// A GPU, with a level for each priority that its streams can have. It runs its clients' PTX.
///
/// ```no_run
/// use hazcat::paam::{Gpu, Server};
///
/// let gpu = Gpu::open(0)?.operation("gemm", |queue, launch| {
///     // Have cuBLAS work on `launch.arguments()`, on `queue.stream()`.
///     Ok(())
/// });
/// Server::builder(&hazcat::Node::new("server")?).accelerator("gpu", gpu).start()?.wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Gpu {
    device: Cuda,
    /// CUDA's stream priorities. A lower number is more urgent.
    priorities: std::ops::RangeInclusive<i32>,
    operations: Vec<(String, Operation<Cuda>)>,
}

fn failure(device: &Cuda, action: &str, error: DriverError) -> Error {
    Error::device(device.id(), format!("cannot {action}: {}", hazcat_cuda::raw::explain(error)))
}

impl Gpu {
    /// The primary context of the GPU with this ordinal.
    ///
    /// # Errors
    ///
    /// As for [`Cuda::open`].
    pub fn open(ordinal: usize) -> Result<Self> {
        let device = Cuda::open(ordinal)?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the context is current, and the call writes two numbers.
        let ask =
            |()| unsafe { sys::cuCtxGetStreamPriorityRange(&mut least, &mut greatest) }.result();
        let asked = device.stream().context().bind_to_thread().and_then(ask);
        asked.map_err(|error| failure(&device, "list the priorities", error))?;
        Ok(Self { device, priorities: greatest..=least, operations: Vec::new() })
    }

    /// Its context, for an operation to prepare its libraries in.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.device.stream().context()
    }

    /// Registers an [operation](Operation), which clients get by its name.
    #[must_use]
    pub fn operation(
        mut self,
        name: impl Into<String>,
        start: impl Fn(&Cuda, &Launch) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.operations.push((name.into(), Operation::new(start)));
        self
    }
}

impl Accelerator for Gpu {
    type Queue = Cuda;

    fn levels(&self) -> usize {
        self.priorities.clone().count()
    }

    fn queue(&self, level: usize) -> Result<Cuda> {
        let priority = self.priorities.clone().nth(level).unwrap_or(*self.priorities.end());
        let stream = self.context().new_stream_with_priority(priority);
        // Each `Cuda` domain has its own streams for copies, so one client's copies never wait
        // behind another's.
        Cuda::new(stream.map_err(|error| failure(&self.device, "make a stream", error))?)
    }

    fn load(&self, code: Option<&str>, name: &str) -> Result<Operation<Cuda>> {
        let Some(code) = code else { return registered(&self.operations, name) };
        let sizes = parameter_sizes(code, name).ok_or_else(|| {
            Error::invalid(format!(
                "the PTX has no entry {name:?}; declare the kernel `extern \"C\"`"
            ))
        })?;
        let [c_code, c_name] = [code, name].map(|text| CString::new(text.trim_end_matches('\0')));
        let (c_code, c_name) = (c_code.map_err(Error::invalid)?, c_name.map_err(Error::invalid)?);
        // SAFETY: the context is current, and the code is text that ends in NUL.
        let load = |()| unsafe {
            let module = result::module::load_data(c_code.as_ptr().cast())?;
            let mut kernel = Kernel {
                context: self.context().clone(),
                module,
                function: std::ptr::null_mut(),
                sizes,
            };
            kernel.function = result::module::get_function(module, c_name)?;
            Ok(kernel)
        };
        let kernel = self.context().bind_to_thread().and_then(load);
        let kernel =
            kernel.map_err(|error| failure(&self.device, &format!("load {name:?}"), error))?;
        Ok(Operation::new(move |queue, launch| kernel.launch(queue, launch)))
    }
}

struct Kernel {
    context: Arc<CudaContext>,
    module: sys::CUmodule,
    function: sys::CUfunction,
    /// The size of each parameter. The driver reads that many bytes of each argument without
    /// checking, so `launch` compares them first.
    sizes: Vec<usize>,
}

// SAFETY: a module and its functions belong to their context, which any thread may use.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    fn launch(&self, queue: &Cuda, launch: &Launch) -> Result<()> {
        let (sizes, mut pointers): (Vec<_>, Vec<*mut c_void>) = (launch.arguments().iter())
            .map(|argument| match argument {
                Argument::Loan { address, .. } => (8, (&raw const *address) as *mut c_void),
                Argument::Value(bytes) => (bytes.len(), bytes.as_ptr() as *mut c_void),
            })
            .unzip();
        if sizes != self.sizes {
            let wanted = &self.sizes;
            return Err(Error::invalid(format!(
                "the kernel takes arguments of {wanted:?} bytes, not {sizes:?}"
            )));
        }
        let LaunchConfig { grid_dim, block_dim, shared_mem_bytes } = launch.config();
        let stream = queue.stream().cu_stream();
        // SAFETY: each argument has its parameter's size, and is only read, during the call. What the
        // kernel does on the GPU is for the client to vouch for.
        let start = |()| unsafe {
            result::launch_kernel(
                self.function,
                grid_dim,
                block_dim,
                shared_mem_bytes,
                stream,
                &mut pointers,
            )
        };
        self.context
            .bind_to_thread()
            .and_then(start)
            .map_err(|error| failure(queue, "launch", error))
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the server keeps a kernel until its launches have ended.
        let _ = self
            .context
            .bind_to_thread()
            .and_then(|()| unsafe { result::module::unload(self.module) });
    }
}

/// Parses the size of each parameter of a kernel from its PTX, since drivers before 12.4 cannot
/// report them.
fn parameter_sizes(ptx: &str, name: &str) -> Option<Vec<usize>> {
    let mut code = String::new();
    let mut rest = ptx;
    while let Some(at) = rest.find('/') {
        code += &rest[..at];
        code.push(' ');
        let end = match rest.as_bytes().get(at + 1) {
            Some(b'/') => "\n",
            Some(b'*') => "*/",
            _ => "/",
        };
        rest = rest[at..].split_once(end).map_or("", |(_, after)| after);
    }
    code += rest;
    let mut entries =
        code.split(".entry").skip(1).filter_map(|it| it.trim_start().strip_prefix(name));
    let after = entries.find(|after| {
        after.starts_with(|next: char| next.is_whitespace() || "({".contains(next))
    })?;
    let Some(list) = after.trim_start().strip_prefix('(') else { return Some(Vec::new()) };
    let size = |parameter: &str| {
        let mut words = parameter.split(|c: char| c == '.' || c.is_whitespace());
        let bits: usize =
            words.find_map(|word| word.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok())?;
        let count = parameter
            .split_once('[')
            .map_or(Some(1usize), |(_, it)| it.split(']').next()?.trim().parse().ok());
        count?.checked_mul(bits / 8)
    };
    list.split_once(')')?.0.split(',').filter(|it| !it.trim().is_empty()).map(size).collect()
}

impl fmt::Debug for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Gpu").field(&self.device.id()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_from_ptx_as_compilers_and_people_write_it() {
        let ptx = "// .entry blur(.param .u8 x)\n.visible .entry blur2() { }\n.entry none { }\n\
            .visible .entry blur(\r\n\t.param .u64 .ptr .global .align 8 from, /* a, b */\n\
            .param .f32 u8, // (gain)\n.param .align 4 .b8 shape[12]\n)\n.maxntid 256, 1, 1 { }";
        let sizes = ["blur", "blur2", "none", "blu"].map(|name| parameter_sizes(ptx, name));
        assert_eq!(sizes, [Some(vec![8, 4, 12]), Some(vec![]), Some(vec![]), None]);
    }
}
