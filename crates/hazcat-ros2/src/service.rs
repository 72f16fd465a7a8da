//! Hazcat's services for ROS clients, and ROS services for Hazcat's clients.
//!
//! Each function joins an r2r endpoint to a Hazcat one, in any domain, with two closures that
//! convert. Run it on any executor, and spin the r2r node as usual. Calls overlap, and are answered
//! as they finish. Neither kind of service has a reply for failure, so the closure that makes the
//! response is given the error, to say as the type allows.

use std::{
    os::fd::AsFd,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use async_io::{Async, Timer};
use futures_util::{
    Stream, StreamExt,
    future::{Either, select},
    stream,
};
use hazcat::{Client, Kind, Loan, LoanMut, Reply, Server};
use r2r::{ServiceRequest, WrappedServiceTypeSupport};

use crate::{Error, Result};

/// Keeps an error that lasts from filling the log, or a core.
const AFTER_ERROR: Duration = Duration::from_millis(100);

/// Answers `requests`, from r2r's `create_service`, by calling a Hazcat service. It ends with them.
///
/// A call fails at once if the server is gone, or [`hazcat::limits::CALLS`] are in flight, and
/// otherwise after `timeout`.
///
/// ```no_run
/// # #[cfg(not(feature = "doc-only"))]
/// # async fn run(mut node: r2r::Node) -> Result<(), Box<dyn std::error::Error>> {
/// # use std::time::Duration;
/// use r2r::{QosProfile, std_srvs::srv::Trigger};
///
/// hazcat_ros2::service::offer(
///     node.create_service::<Trigger::Service>("count", QosProfile::services_default())?,
///     hazcat::Node::new("door")?.client::<u8, u64>("/count").build()?,
///     Duration::from_secs(1),
///     |_request, client| Ok(client.loan()?),
///     |count| Trigger::Response {
///         success: count.is_ok(),
///         message: count.map_or_else(|error| error.to_string(), |count| count.to_string()),
///     },
/// )
/// .await;
/// # Ok(()) }
/// ```
pub async fn offer<S, Q, R, D>(
    requests: impl Stream<Item = ServiceRequest<S>>,
    client: Client<Q, R, D>,
    timeout: Duration,
    make_request: impl Fn(&S::Request, &Client<Q, R, D>) -> Result<LoanMut<Q, D>>,
    make_response: impl Fn(Result<Loan<R, D>>) -> S::Response,
) where
    S: WrappedServiceTypeSupport + 'static,
    Q: Kind + ?Sized,
    R: Kind + ?Sized,
    D: 'static,
{
    let (client, make_request, make_response) = (&client, &make_request, &make_response);
    let answer = |request: ServiceRequest<S>| async move {
        let call = make_request(&request.message, client)
            .and_then(|loan| Ok(client.send(loan).map_err(hazcat::Error::from)?));
        let outcome = async {
            let mut call = call?;
            // A call's own way to wait asynchronously needs tokio.
            Ok(blocking::unblock(move || call.wait(timeout)).await?)
        };
        let response = make_response(outcome.await);
        if let Err(error) = request.respond(response) {
            warn(client.service(), error);
        }
    };
    requests.for_each_concurrent(None, answer).await;
}

/// Answers a Hazcat server's requests by calling a ROS service, from r2r's `create_client`, for as
/// long as it is polled.
///
/// ROS does not tell of a server's death, so a call fails after `timeout`, which includes any wait
/// for the service to appear. If `make_response` fails, that is logged, and the client waits until
/// its own time-out.
///
/// # Errors
///
/// Only if it cannot wait on the server's descriptor.
pub async fn forward<S, Q, R, D>(
    server: Server<Q, R, D>,
    client: r2r::Client<S>,
    timeout: Duration,
    make_request: impl Fn(Loan<Q, D>) -> Result<S::Request>,
    make_response: impl Fn(Result<S::Response>, &Reply<R, D>) -> Result<LoanMut<R, D>>,
) -> Result<()>
where
    S: WrappedServiceTypeSupport + 'static,
    Q: Kind + ?Sized,
    R: Kind + ?Sized,
    D: 'static,
{
    let name = &server.service().to_owned();
    let bell = server.as_fd().try_clone_to_owned().and_then(Async::new);
    let bell = &bell.map_err(|error| Error::ros("wait for a request", error))?;
    let requests = stream::unfold(server, |mut server| async move {
        loop {
            let failure = match server.try_recv() {
                Ok(Some(request)) => return Some((request, server)),
                Ok(None) => bell.readable().await.err().map(|error| error.to_string()),
                Err(error) => Some(error.to_string()),
            };
            if let Some(failure) = failure {
                warn(name, failure);
                Timer::after(AFTER_ERROR).await;
            }
        }
    });

    let remote = &Remote { client, timeout, is_known: false.into() };
    let (make_request, make_response) = (&make_request, &make_response);
    let answer = |(request, reply): (Loan<Q, D>, Reply<R, D>)| async move {
        let outcome = async { remote.call(make_request(request)?).await }.await;
        let sent = make_response(outcome, &reply)
            .and_then(|loan| Ok(reply.send(loan).map_err(hazcat::Error::from)?));
        if let Err(error) = sent {
            warn(name, error);
        }
    };
    requests.for_each_concurrent(None, answer).await;
    Ok(())
}

/// A ROS service.
struct Remote<S: WrappedServiceTypeSupport> {
    client: r2r::Client<S>,
    timeout: Duration,
    /// Whether it answered the last call. Relaxed: it is only a hint.
    is_known: AtomicBool,
}

impl<S: WrappedServiceTypeSupport + 'static> Remote<S> {
    async fn call(&self, request: S::Request) -> Result<S::Response> {
        let call = async move {
            // A request that is sent before discovery is lost, but asking costs a spin of the node.
            if !self.is_known.load(Relaxed) {
                let available = r2r::Node::is_available(&self.client)?;
                available.await?;
            }
            let response = self.client.request(&request)?;
            response.await
        };
        let outcome = match select(pin!(call), Timer::after(self.timeout)).await {
            Either::Left((outcome, _)) => outcome.map_err(|error| error.to_string()),
            Either::Right(_) => Err(format!(
                "it did not answer within {:?}; see that it runs, and that this node is spun",
                self.timeout
            )),
        };
        self.is_known.store(outcome.is_ok(), Relaxed);
        outcome.map_err(|reason| Error::ros("call a ROS service", reason))
    }
}

fn warn(service: &str, error: impl std::fmt::Display) {
    r2r::log_warn!("hazcat_ros2", "a call of {service} was not answered: {error}");
}
