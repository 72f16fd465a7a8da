//! A service of records, between Hazcat and ROS. A plan's type is that of its requests.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use hazcat::{Call, Client, MessageType, Reply, Selector, Server, Untyped};
use hazcat_cdr::Mapping;

use super::{Carrier, Plan, drain};
use crate::{
    Error, Result,
    bell::Bell,
    codec::{Codec, Typing},
    rcl::{
        Buffer,
        service::{self, RequestId},
    },
};

/// The most calls in flight.
const CALLS: usize = 2048;
/// The longest that DDS takes to pair with a server that it has announced.
const PAIRING: Duration = Duration::from_secs(2);

/// A type of service, as ROS has installed it.
struct ServiceType {
    name: String,
    request: Codec,
    response: Codec,
}

impl ServiceType {
    fn of(plan: &Plan) -> Result<Self> {
        let request = match &plan.typing {
            Typing::Hazcat(request) => Some(request),
            _ => None,
        };
        let name = request.and_then(|it| it.name().strip_suffix("_Request"));
        let (Some(request), Some(name)) = (request, name) else {
            let cure = "give it the request and the response of a .srv file";
            return Err(Error::ros("offer a service that has no ROS type", cure));
        };
        Ok(Self {
            name: name.into(),
            request: Codec::installed(Mapping::of_hazcat(request)?)?,
            response: Codec::installed(Mapping::of_ros(&format!("{name}_Response")))?,
        })
    }

    fn message_types(&self) -> [MessageType; 2] {
        [&self.request, &self.response].map(|codec| codec.message_type().clone())
    }
}

/// Copies a serialised message into the loan that `lend` gives.
fn fill(
    codec: &Codec,
    cdr: &Buffer,
    lend: impl FnOnce(Vec<u8>, usize) -> hazcat::Result<hazcat::LoanMut<Untyped>>,
) -> hazcat::Result<hazcat::LoanMut<Untyped>> {
    let mut loan = lend(Vec::new(), cdr.bytes().len())?;
    loan.data_mut().copy_from_slice(cdr.bytes());
    if let Codec::Mapped(mapping) = codec {
        *loan.header_mut() = mapping.read(cdr.bytes())?.header;
    }
    Ok(loan)
}

/// A ROS service for Hazcat's clients. It has a Hazcat server exactly while ROS has one.
pub(crate) struct Importer {
    client: service::Client,
    server: Option<Server<Untyped, Untyped>>,
    /// By the numbers of their requests in ROS.
    replies: BTreeMap<i64, Reply<Untyped>>,
    /// Since when ROS has had a server with which the client is not paired.
    unpaired: Option<Instant>,
    of: ServiceType,
    buffer: Buffer,
    bell: Arc<Bell>,
    plan: Plan,
}

impl Importer {
    pub(crate) fn new(plan: Plan, bell: &Arc<Bell>) -> Result<Self> {
        let of = ServiceType::of(&plan)?;
        let client = service::Client::new(&plan.gateway.ros, &plan.ros_topic, &of.name, bell)?;
        let (server, replies, unpaired) = <_>::default();
        Ok(Self {
            client,
            server,
            replies,
            unpaired,
            of,
            buffer: Buffer::new(),
            bell: bell.clone(),
            plan,
        })
    }

    /// Passes a response on, and returns whether there was one.
    fn respond(&mut self) -> Result<bool> {
        let Some(number) = self.client.take(&mut self.buffer)? else { return Ok(false) };
        if let Some(reply) = self.replies.remove(&number) {
            let loan =
                fill(&self.of.response, &self.buffer, |info, len| reply.loan_sized(info, len))?;
            reply.send(loan).map_err(hazcat::Error::from)?;
        }
        Ok(true)
    }
}

impl Carrier for Importer {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn follow_graph(&mut self) -> Result<()> {
        let Plan { gateway, topic, ros_topic, .. } = &self.plan;
        let unpaired = self.unpaired.take();
        if self.client.has_server()? {
            if self.server.is_none() {
                let [request, response] = self.of.message_types();
                self.server =
                    Some(gateway.hazcat.server(topic).message_types(request, response).build()?);
            }
        } else if gateway.ros.has_server(ros_topic)? {
            if self.unpaired.insert(unpaired.unwrap_or_else(Instant::now)).elapsed() > PAIRING {
                let cure = "give it the default QoS of services";
                return Err(Error::ros("pair with its ROS server", cure));
            }
            // DDS has yet to pair them, which the graph will not tell.
            thread::sleep(Duration::from_millis(10));
            self.bell.ring_for_graph();
        } else {
            while self.respond()? {}
            (self.server, self.replies) = <_>::default();
        }
        Ok(())
    }

    fn carry(&mut self) -> Result<Option<bool>> {
        if self.respond()? {
            return Ok(Some(true));
        }
        let request = self.server.as_mut().map(Server::try_recv).transpose()?;
        let Some((request, reply)) = request.flatten() else { return Ok(None) };
        self.replies.insert(self.client.send(request.data())?, reply);
        // ROS never tells of a request that will not be answered. The oldest client is told so.
        if self.replies.len() > CALLS {
            self.replies.pop_first();
            self.plan.gateway.count_losses(
                &self.plan.ros_topic,
                1,
                Some("its server does not answer"),
            );
        }
        Ok(Some(true))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.server.as_ref().map(AsFd::as_fd)
    }

    fn finish(mut self) {
        while self.respond().unwrap_or(false) {}
    }
}

/// A Hazcat service for ROS's clients.
pub(crate) struct Exporter {
    server: service::Server,
    client: Client<Untyped, Untyped>,
    /// Readable when the client may have a response.
    selector: Selector<()>,
    calls: HashMap<u64, (Call<Untyped>, RequestId)>,
    of: ServiceType,
    buffer: Buffer,
    bell: Arc<Bell>,
    plan: Plan,
}

impl Exporter {
    pub(crate) fn new(plan: Plan, bell: &Arc<Bell>) -> Result<Self> {
        let (of, mut selector) = (ServiceType::of(&plan)?, Selector::new()?);
        let [request, response] = of.message_types();
        let client = plan.gateway.hazcat.client(&plan.topic).message_types(request, response);
        let client = client.calls(CALLS).build()?;
        selector.add((), &client)?;
        let server = service::Server::new(&plan.gateway.ros, &plan.ros_topic, &of.name, bell)?;
        Ok(Self {
            server,
            client,
            selector,
            calls: HashMap::new(),
            of,
            buffer: Buffer::new(),
            bell: bell.clone(),
            plan,
        })
    }
}

impl Carrier for Exporter {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn follow_graph(&mut self) -> Result<()> {
        Ok(())
    }

    /// ROS has no response for failure, so its client goes on waiting after an error here.
    fn carry(&mut self) -> Result<Option<bool>> {
        self.selector.wait(Some(Duration::ZERO))?;
        if let Some((mut call, id)) =
            self.client.ready_call()?.and_then(|it| self.calls.remove(&it))
        {
            match call.try_recv()? {
                Some(response) => self.server.respond(id, response.data())?,
                None => _ = self.calls.insert(call.id(), (call, id)),
            }
            return Ok(Some(true));
        }
        let request = (self.calls.len() < CALLS).then(|| self.server.take(&mut self.buffer));
        let Some(id) = request.transpose()?.flatten() else { return Ok(None) };
        let mut loan =
            fill(&self.of.request, &self.buffer, |info, len| self.client.loan_sized(info, len))?;
        let call = loop {
            match self.client.send(loan) {
                Ok(call) => break call,
                // The server's queue is full, and nothing tells when it has room.
                Err(full)
                    if matches!(full.error(), hazcat::Error::Backpressure { .. })
                        && !self.bell.is_stopped() =>
                {
                    loan = full.into_loan();
                    thread::sleep(Duration::from_millis(1));
                }
                Err(failure) => return Err(hazcat::Error::from(failure).into()),
            }
        };
        self.calls.insert(call.id(), (call, id));
        Ok(Some(true))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.selector.as_fd())
    }

    fn finish(mut self) {
        drain(&mut self);
    }
}
