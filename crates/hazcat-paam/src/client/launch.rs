//! Kernels and their launches.

use std::{
    fmt, slice,
    sync::{Arc, MutexGuard},
    thread,
};

use hazcat_core::{Error, Kind, Loan, LoanMut, Message, Result, as_bytes, domain::Body};

use super::{Inner, Served, Stream, connection::RETRY_INTERVAL, pending::PendingRequest};
use crate::{
    Argument, LaunchConfig, lock,
    protocol::{MAX_QUEUED_LAUNCHES, Request, SetupRequest},
};

/// A kernel or a registered operation, which the server keeps for as long as its client is there.
#[derive(Clone, Debug)]
pub struct Kernel {
    served: Served,
    number: usize,
}

/// A launch whose arguments are being given, from [`Served::launch_builder`].
#[must_use]
pub struct LaunchBuilder<'a> {
    served: &'a Served,
    kernel: usize,
    arguments: Vec<Argument>,
    /// Whether the kernel and all the loans are this client's.
    is_own: bool,
}

/// A loan as an argument: `&` for the kernel to read, and `&mut` to write.
pub trait KernelArg<'a>: sealed::KernelArg {}

mod sealed {
    pub trait KernelArg {
        /// Its domain, its body, and whether it is written.
        fn parts(&self) -> (&super::Served, &super::Body, bool);
    }
}

macro_rules! arguments {
    ($($reference:ty: $writable:literal),*) => {$(
        impl<'a, T: Kind + ?Sized> KernelArg<'a> for $reference {}

        impl<'a, T: Kind + ?Sized> sealed::KernelArg for $reference {
            fn parts(&self) -> (&Served, &Body, bool) {
                (self.domain(), self.body(), $writable)
            }
        }
    )*};
}

arguments!(&'a Loan<T, Served>: false, &'a LoanMut<T, Served>: false, &'a mut LoanMut<T, Served>: true);

impl Served {
    /// Has the server load the kernel with this name from PTX.
    ///
    /// # Errors
    ///
    /// If the code is not valid or lacks that kernel, or the server is gone.
    pub fn load(&self, ptx: &str, name: &str) -> Result<Kernel> {
        self.kernel(Some(ptx.into()), name)
    }

    /// An operation that the server's own program has registered.
    ///
    /// # Errors
    ///
    /// If there is none of that name, or the server is gone.
    pub fn operation(&self, name: &str) -> Result<Kernel> {
        self.kernel(None, name)
    }

    fn kernel(&self, code: Option<String>, name: &str) -> Result<Kernel> {
        let number = self.0.connection.call(SetupRequest::Load { code, name: name.into() })?;
        Ok(Kernel { served: self.clone(), number })
    }

    /// Begins a launch.
    pub fn launch_builder<'a>(&'a self, kernel: &Kernel) -> LaunchBuilder<'a> {
        let is_own = Arc::ptr_eq(&self.0, &kernel.served.0);
        LaunchBuilder { served: self, kernel: kernel.number, arguments: Vec::new(), is_own }
    }
}

impl<'a> LaunchBuilder<'a> {
    /// Adds a loan, which a kernel gets as a pointer.
    pub fn arg(mut self, loan: impl KernelArg<'a>) -> Self {
        let (domain, body, writable) = loan.parts();
        self.is_own &= Arc::ptr_eq(&self.served.0, &domain.0);
        self.arguments.push(Argument::Loan { address: body.address(), len: body.size(), writable });
        self
    }

    /// Adds a number or a plain struct.
    pub fn value<T: Message>(mut self, value: &T) -> Self {
        let bytes = as_bytes(slice::from_ref(value));
        self.arguments.push(Argument::Value(bytes.into()));
        self
    }

    /// Queues the launch. It waits only if 32 earlier ones have not ended, or while the server has
    /// 64 of this client's requests yet to read.
    ///
    /// # Safety
    ///
    /// The kernel touches only its loans, and writes only those given as `&mut`. It shares its
    /// address space with the kernels and loans of every other client.
    ///
    /// # Errors
    ///
    /// If a loan or the kernel is another client's, or an earlier launch is known to have failed and
    /// [`synchronize`](Served::synchronize) has not reported that. What the server refuses, such as
    /// the wrong arguments, fails later: a message that waits for it is missed, and not seen.
    pub unsafe fn launch(self, config: LaunchConfig) -> Result<()> {
        let Self { served: Served(inner), kernel, arguments, is_own, .. } = self;
        if !is_own {
            return Err(Error::invalid(
                "a launch takes only the kernels and loans of its own `Served`",
            ));
        }
        let mut request =
            Request::Launch { kernel, config, arguments, released: None, resumes: false };
        loop {
            let mut stream = inner.stream_with_room()?;
            if let Request::Launch { released, resumes, .. } = &mut request {
                (*released, *resumes) = (stream.released, stream.resumes);
            }
            if let Some(pending) = PendingRequest::try_start(&inner.connection, &request)? {
                stream.launches.push_back(Arc::new(pending));
                stream.resumes = false;
                return Ok(());
            }
            // Unlock before sleeping, since publishing and dropping loans need this lock.
            drop(stream);
            thread::sleep(RETRY_INTERVAL);
        }
    }
}

impl Inner {
    /// Waits until fewer than `MAX_QUEUED_LAUNCHES` launches are unfinished.
    fn stream_with_room(&self) -> Result<MutexGuard<'_, Stream>> {
        let mut stream = lock(&self.stream);
        while let Some(oldest) = stream.launches.front().cloned() {
            if oldest.poll()? {
                stream.launches.pop_front();
            } else if stream.launches.len() < MAX_QUEUED_LAUNCHES {
                break;
            } else {
                drop(stream);
                oldest.wait()?;
                stream = lock(&self.stream);
            }
        }
        Ok(stream)
    }
}

impl fmt::Debug for LaunchBuilder<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("LaunchBuilder").field(&self.arguments).finish()
    }
}
