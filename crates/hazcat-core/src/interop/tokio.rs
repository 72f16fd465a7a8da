//! Receiving in async code, on tokio.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{Interest, unix::AsyncFd},
    task::coop,
};

use crate::{Kind, Loan, Result, Subscriber, error::During};

impl<T: Kind + ?Sized, D> Subscriber<T, D> {
    /// Waits for the next message without blocking the thread.
    ///
    /// It is cancel-safe: a future that is dropped, as by `select!`, has taken no message. The
    /// subscriber stays with the runtime on which it first waited, for as long as that lives.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
    /// # let mut out = node.publisher::<f32>("/speed").history(1).build()?;
    /// # let speed = out.loan()?;
    /// # out.publish(speed)?;
    /// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
    /// let mut speeds = node.subscriber::<f32>("/speed").build()?;
    /// println!("speed {}", *speeds.recv_async().await?);
    /// # Ok::<_, hazcat::Error>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    pub async fn recv_async(&mut self) -> Result<Loan<T, D>> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Loan<T, D>>> {
        // Without this, a topic that is never empty would starve the thread's other tasks.
        let budget = ready!(coop::poll_proceed(context));
        loop {
            self.receiver.origin.check()?;
            if let Some(found) = self.poll_for_descriptor().transpose() {
                budget.made_progress();
                return Poll::Ready(found.map(Loan::new));
            }
            let reactor = match &mut *self.reactor {
                Some(reactor) => reactor,
                none => {
                    let poller = self.receiver.links.poller.clone();
                    // SAFETY: the `Arc` keeps that very descriptor open for as long as it lives.
                    let joined =
                        unsafe { AsyncFd::register_with_interest(poller, Interest::READABLE) };
                    none.insert(joined.during("register with tokio")?)
                }
            };
            match ready!(reactor.poll_read_ready(context)) {
                Ok(mut readiness) => readiness.clear_ready(),
                // Its runtime has shut down, so register with the present one.
                Err(_) => *self.reactor = None,
            }
        }
    }
}

/// Nothing refers into a subscriber, so it can move while it is polled.
impl<T: Kind + ?Sized, D> Unpin for Subscriber<T, D> {}

/// The stream never ends, since publishers may always come back. It goes on after an error.
impl<T: Kind + ?Sized, D> futures_core::Stream for Subscriber<T, D> {
    type Item = Result<Loan<T, D>>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(context).map(Some)
    }
}
