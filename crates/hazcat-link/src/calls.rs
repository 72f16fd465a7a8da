//! Calls between this machine and one other.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use anyhow::{Context as _, Result, ensure};
use hazcat::{Call, Client, LoanMut, Node, Reply, Server, Untyped};

use crate::{
    context::{Context, Key},
    export::carrier_tags,
    lane::{CONTROL, Job},
    settings::CALLS,
    wire::{Endpoint, Frame, Lane, Role, Target},
};

type AnyClient = Client<Untyped, Untyped>;

/// Calls that local clients have made to the far machine's servers.
pub(crate) struct Outbound {
    /// Dropping one tells its client that no response will come.
    replies: HashMap<u64, Pending>,
    /// It starts at random, so that no late response to an earlier run is taken for one of ours.
    next: u64,
}

pub(crate) struct Pending {
    server: u64,
    pub(crate) service: Arc<str>,
    pub(crate) reply: Reply<Untyped>,
}

impl Default for Outbound {
    fn default() -> Self {
        Self { replies: HashMap::new(), next: fastrand::u64(..) >> 1 }
    }
}

impl Outbound {
    /// Sends on what the mirror of a server has been asked. Returns false if it could not take that.
    pub(crate) fn forward(
        &mut self,
        (id, mirror): (u64, &mut Server<Untyped, Untyped>),
        context: &mut Context,
    ) -> bool {
        let service = Arc::<str>::from(mirror.service());
        for _ in 0..CALLS {
            let (request, reply) = match mirror.try_recv() {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(error) => {
                    context.report(&service, format_args!("cannot take a request: {error}"));
                    return false;
                }
            };
            if self.replies.len() >= CALLS {
                self.replies.retain(|_, it| it.reply.has_client());
            }
            if request.len() > context.settings.max_size {
                context.report_too_large(&service, request.len() as u64);
            } else if self.replies.len() >= CALLS {
                context.report(&service, format_args!("{CALLS} calls are in flight, so more fail"));
            } else {
                self.next += 1;
                self.replies
                    .insert(self.next, Pending { server: id, service: service.clone(), reply });
                let (lane, target) =
                    (Lane::of(&request), Target::Request { server: id, call: self.next });
                context.lane(lane).push(CONTROL, Job::Message(target, request));
            }
        }
        true
    }

    /// Whether this far server has a call to answer.
    pub(crate) fn awaits(&self, server: u64) -> bool {
        self.replies.values().any(|it| it.server == server)
    }

    pub(crate) fn reply(&self, call: u64) -> Option<&Pending> {
        self.replies.get(&call)
    }

    pub(crate) fn end(&mut self, call: u64) -> Option<Reply<Untyped>> {
        self.replies.remove(&call).map(|it| it.reply)
    }
}

/// Calls that the far machine has made to local servers.
#[derive(Default)]
pub(crate) struct Inbound {
    /// By the ids of those servers.
    clients: HashMap<u64, Caller>,
    /// One for each ROS domain, so that a request reaches no namesake in another.
    nodes: HashMap<Option<u32>, Node>,
}

struct Caller {
    client: AnyClient,
    /// By their own ids, each with the far machine's number.
    calls: HashMap<u64, (Call<Untyped>, u64)>,
}

impl Inbound {
    pub(crate) fn client(
        &mut self,
        server: &Endpoint,
        context: &mut Context,
    ) -> Result<&AnyClient> {
        let in_flight: usize = self.clients.values().map(|it| it.calls.len()).sum();
        ensure!(in_flight < CALLS, "{CALLS} calls are in flight, so more fail");
        if !self.clients.contains_key(&server.id) {
            let Role::Server { request, response, .. } = server.role.clone() else {
                anyhow::bail!("it is no service; see that all links run one release");
            };
            let domain = server.node.ros_domain;
            let node = match self.nodes.entry(domain) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(context.new_node(context.node.name(), domain)?)
                }
            };
            let builder = node.client(&server.name).message_types(request, response);
            let client =
                builder.tags(carrier_tags()).coexist().calls(CALLS).hold_limit(CALLS).build()?;
            context.selector.add(Key::Client(server.id), &client)?;
            self.clients.insert(server.id, Caller { client, calls: HashMap::new() });
        }
        Ok(&self.clients[&server.id].client)
    }

    pub(crate) fn send(
        &mut self,
        server: u64,
        number: u64,
        request: LoanMut<Untyped>,
    ) -> Result<()> {
        let caller = self.clients.get_mut(&server).context("its server has gone")?;
        let call = caller.client.send(request).map_err(hazcat::Error::from)?;
        caller.calls.insert(call.id(), (call, number));
        Ok(())
    }

    /// Sends on the responses that a client has. Returns false if it could not take them.
    pub(crate) fn respond(&mut self, server: u64, context: &mut Context) -> bool {
        let Some(Caller { client, calls }) = self.clients.get_mut(&server) else { return true };
        loop {
            let (mut call, number) = match client.ready_call() {
                Ok(ready) => match ready.and_then(|id| calls.remove(&id)) {
                    Some(ready) => ready,
                    None => return true,
                },
                Err(error) => {
                    context
                        .report(client.service(), format_args!("cannot take a response: {error}"));
                    return false;
                }
            };
            match call.try_recv() {
                Ok(Some(response)) if response.len() <= context.settings.max_size => {
                    let (lane, target) = (Lane::of(&response), Target::Response { call: number });
                    context.lane(lane).push(CONTROL, Job::Message(target, response));
                    continue;
                }
                Ok(Some(response)) => {
                    context.report_too_large(client.service(), response.len() as u64)
                }
                Ok(None) => {
                    calls.insert(call.id(), (call, number));
                    return true;
                }
                Err(_) => {}
            }
            context.tell(Frame::Unanswered { call: number });
        }
    }

    /// Lets go of the clients whose servers are gone, once their calls have ended.
    pub(crate) fn keep(&mut self, is_there: impl Fn(u64) -> bool) {
        self.clients.retain(|&server, caller| is_there(server) || !caller.calls.is_empty());
    }
}
