//! Services: a request and its response, both loans.
//!
//! A service is two kinds of topic. Every client publishes on `NAME/_request`, losslessly, to its
//! servers. A server answers each client on a topic of that client's own, and gives a response the
//! sequence number of its request. So a call is one message each way, and what keeps topics whole
//! through any death does the same for calls.

/// Gives a type the ways to loan that a publisher has, through its `loan_sized`.
macro_rules! loans {
    ([$($generics:tt)*] $single:ty, $slice:ty, $any:ty) => {
        impl<T: $crate::Message, $($generics)*> $single {
            /// As [`Publisher::loan`](crate::Publisher::loan).
            #[inline]
            pub fn loan(&self) -> $crate::Result<$crate::LoanMut<T, D>> {
                self.loan_sized((), 1)
            }
        }

        impl<T: $crate::Message, $($generics)*> $single
        where
            D: $crate::domain::CpuRead,
        {
            /// As [`Publisher::loan_zeroed`](crate::Publisher::loan_zeroed).
            #[inline]
            pub fn loan_zeroed(&self) -> $crate::Result<$crate::LoanMut<T, D>> {
                self.loan().map($crate::LoanMut::zeroed)
            }
        }

        impl<T: $crate::Message, $($generics)*> $slice {
            /// As [`Publisher::loan_slice`](crate::Publisher::loan_slice).
            #[inline]
            pub fn loan_slice(&self, len: usize) -> $crate::Result<$crate::LoanMut<[T], D>> {
                self.loan_sized((), len)
            }
        }

        impl<T: $crate::Kind + ?Sized, $($generics)*> $any {
            /// As [`Publisher::loan_with`](crate::Publisher::loan_with).
            #[inline]
            pub fn loan_with(&self, info: T::Info) -> $crate::Result<$crate::LoanMut<T, D>> {
                let len = T::len(&info)?;
                self.loan_sized(info, len)
            }
        }
    };
}

mod builder;
mod call;
mod calls;
mod client;
mod encoded;
mod reply;
mod server;
mod table;

pub use builder::{ClientBuilder, ServerBuilder};
pub use call::Call;
pub(crate) use call::Probe;
pub use client::{Client, descriptor_of};
pub(crate) use encoded::encoded;
pub use reply::Reply;
pub use server::Server;
