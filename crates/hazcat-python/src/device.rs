//! The domains that `device=` names.

use std::{
    collections::BTreeMap,
    ptr,
    sync::{Arc, Mutex},
};

use hazcat::{
    __internal::PrivatePool,
    AnyDomain, Error, Host, Node,
    any::DomainName,
    cuda::{Cuda, raw},
    domain::CpuWrite,
    sim::Sim,
};

use crate::{
    error::Result,
    fork::{Local, Origin},
    lock,
};

pub type SharedDevice = Arc<Local<Device>>;

pub struct Device {
    /// `host`, `cuda:N` or `sim:N`.
    pub name: String,
    pub domain: AnyDomain,
    pub gpu: Option<Gpu>,
}

pub struct Gpu {
    pub cuda: Cuda,
    pub ordinal: usize,
    /// Where copies of messages lie.
    pub copies: PrivatePool,
}

impl Device {
    pub fn host() -> SharedDevice {
        Arc::new(Local::new(Self { name: "host".into(), domain: AnyDomain::new(Host), gpu: None }))
    }

    pub fn open(node: &Node, name: DomainName) -> Result<SharedDevice> {
        let (domain, gpu) = match name.cuda_ordinal() {
            None => (name.open()?, None),
            Some(ordinal) => {
                let cuda = cuda(ordinal)?;
                let domain = AnyDomain::new(cuda.clone());
                let copies = PrivatePool::new(node, "~/copies", &domain)?;
                (domain, Some(Gpu { cuda, ordinal, copies }))
            }
        };
        Ok(Arc::new(Local::new(Self { name: name.to_string(), domain, gpu })))
    }

    /// The CPU's pointer for an address of this device, unless it is a GPU.
    pub fn pointer(&self, address: u64) -> Option<*mut u8> {
        match self.gpu {
            Some(_) => None,
            None if self.is_host() => Some(ptr::with_exposed_provenance_mut(address as usize)),
            None => Some(Sim::pointer(address)),
        }
    }

    pub fn is_host(&self) -> bool {
        self.domain.downcast_ref::<Host>().is_some()
    }
}

/// A GPU with its legacy default stream, which is PyTorch's and CuPy's too. It stays open for good,
/// since closing it would change the context of whichever thread let go of it last.
pub fn cuda(ordinal: usize) -> Result<Cuda> {
    /// It is locked only with the GIL, so never at a `fork`.
    static OPEN: Mutex<BTreeMap<usize, (Origin, Cuda)>> = Mutex::new(BTreeMap::new());
    let mut open = lock(&OPEN);
    if open.values().any(|(origin, _)| origin.is_inherited()) {
        return Err(forked_gpu().into());
    } else if let Some((_, cuda)) = open.get(&ordinal) {
        return Ok(cuda.clone());
    }
    let cuda = raw::open_default_stream(ordinal)?;
    open.insert(ordinal, (Origin::here(), cuda.clone()));
    Ok(cuda)
}

pub fn forked_gpu() -> Error {
    let reason = "CUDA does not work in a child of `fork` whose parent has used it; \
                  start processes with `multiprocessing.get_context(\"spawn\")`";
    Error::device("cuda", reason)
}
