//! The settings of servers and clients, and the topics that they share.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use super::{Client, Server, calls::Calls};
use crate::{
    Domain, Error, Host, InfoOnly, Kind, MessageType, Node, Publisher, PublisherBuilder, Result,
    Subscriber, SubscriberBuilder, Tags, Untyped,
    api::ServiceSettings,
    limits,
    os::event::{Event, Poller},
    wire::{Features, Peer},
};

/// Marks a server's endpoints, so that a tool that listens is not taken for one.
const SERVER: &str = "server";
/// The topic of requests keeps two places: for the server, and for the publisher by which a server
/// of the first release looks for another.
const CLIENTS: usize = limits::ENDPOINTS - 2;

/// Settings for a [`Server`], from [`Node::server`].
#[must_use]
pub struct ServerBuilder<Q: ?Sized, R: ?Sized, D = Host>(Settings, PhantomData<fn(&Q, &R, D)>);

/// Settings for a [`Client`], from [`Node::client`].
#[must_use]
pub struct ClientBuilder<Q: ?Sized, R: ?Sized, D = Host>(Settings, PhantomData<fn(&Q, &R, D)>);

#[derive(Clone)]
pub(super) struct Settings {
    node: Node,
    pub(super) name: String,
    domain: Arc<dyn Domain>,
    pub(super) spin: Duration,
    holds: usize,
    pool_limit: usize,
    reserve: usize,
    /// What untyped requests and responses stand for.
    request: Option<MessageType>,
    response: Option<MessageType>,
}

impl Node {
    /// Settings for the server that answers requests of the kind `Q` with responses of the kind `R`.
    pub fn server<Q: Kind + ?Sized, R: Kind + ?Sized>(&self, service: &str) -> ServerBuilder<Q, R> {
        ServerBuilder(Settings::new(self, service), PhantomData)
    }

    /// Settings for a client that sends requests of the kind `Q`, for responses of the kind `R`.
    pub fn client<Q: Kind + ?Sized, R: Kind + ?Sized>(&self, service: &str) -> ClientBuilder<Q, R> {
        ClientBuilder(Settings::new(self, service), PhantomData)
    }
}

impl Settings {
    fn new(node: &Node, name: &str) -> Self {
        Self {
            node: node.clone(),
            name: name.into(),
            domain: Arc::new(Host),
            spin: Duration::ZERO,
            holds: limits::DEFAULT_HOLDS,
            pool_limit: limits::DEFAULT_POOL,
            reserve: 0,
            request: None,
            response: None,
        }
    }

    /// Checks the name, and takes a place on a topic that carries nothing but the response's type.
    /// So a wrong one is refused now, as a wrong request's is, and not at the first call.
    fn join<R: Kind + ?Sized>(&mut self, poller: &Arc<Poller>) -> Result<Subscriber<R, InfoOnly>> {
        self.name = self.node.resolve_service(&self.name)?;
        limits::check("the bytes of a service's name", self.name.len(), 1, limits::SERVICE_NAME)?;
        limits::check("a pool's limit", self.pool_limit, 1, limits::POOL)?;
        limits::check("the bytes reserved in a pool", self.reserve, 0, self.pool_limit)?;
        let marker = self.node.subscriber(&format!("{}/_response", self.name)).info_only();
        marker.for_service(sleeping_on(poller)).standing_for(self.response.as_ref()).build()
    }

    fn requests(&self) -> String {
        format!("{}/_request", self.name)
    }

    fn responses(&self, client: u64) -> String {
        format!("{}/_response/c{client:016x}", self.name)
    }

    fn publisher<T: Kind + ?Sized, D>(&self, topic: &str) -> PublisherBuilder<T, D> {
        let builder = self.node.publisher(topic).erased_domain(&self.domain);
        builder.pool_limit(self.pool_limit).reserve(self.reserve)
    }

    fn subscriber<T: Kind + ?Sized, D>(&self, topic: &str) -> SubscriberBuilder<T, D> {
        let builder = self.node.subscriber(topic).with(self.domain.clone(), true);
        builder.pool_limit(self.pool_limit).hold_limit(self.holds).spin(self.spin)
    }

    /// A server's way to the client whose requests have this publisher.
    pub(super) fn responder<R: Kind + ?Sized, D>(&self, client: u64) -> Result<Publisher<R, D>> {
        let responses = self.publisher(&self.responses(client)).tags(Tags::new().with(SERVER));
        let service = ServiceSettings { never_evicts: true, ..<_>::default() };
        responses.for_service(service).standing_for(self.response.as_ref()).build()
    }

    /// Fails if the service has more than so many living servers.
    fn expect_servers<Q: Kind + ?Sized>(&self, most: usize) -> Result<()> {
        let caller = self.node.publisher::<Q>(&self.requests()).standing_for(self.request.as_ref());
        // One of another type is found out, and named, when this server joins the topic.
        let ours = caller.announced_type()?;
        let mut servers = self.node.router().subscribers(&self.requests())?;
        servers.retain(|it| {
            it.tags.has(SERVER) && (it.message_type.is_none() || it.message_type == ours)
        });
        if servers.len() > most {
            return Err(Error::Taken { service: self.name.clone() });
        }
        Ok(())
    }
}

fn sleeping_on(poller: &Arc<Poller>) -> ServiceSettings {
    ServiceSettings { poller: Some(poller.clone()), ..<_>::default() }
}

macro_rules! settings {
    ($builder:ident, $sent:literal, $received:literal) => {
        impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> $builder<Q, R, D> {
            /// Where its requests and responses are. The default is [`Host`]. The other side may
            /// choose another, and each message is then copied once.
            pub fn domain<E: Domain + Clone>(self, domain: &E) -> $builder<Q, R, E> {
                $builder(Settings { domain: Arc::new(domain.clone()), ..self.0 }, PhantomData)
            }

            /// Makes a wait poll for so long before it sleeps, which trades a core for latency.
            /// `Duration::MAX` never sleeps. The default is to sleep at once.
            pub fn spin(mut self, duration: Duration) -> Self {
                self.0.spin = duration;
                self
            }

            #[doc = concat!("How many ", $received, " it may hold at once. The default is 64.")]
            pub fn hold_limit(mut self, loans: usize) -> Self {
                self.0.holds = loans;
                self
            }

            #[doc = concat!("The most memory that ", $sent, " may take. The default is 4 GiB.")]
            pub fn pool_limit(mut self, bytes: usize) -> Self {
                self.0.pool_limit = bytes;
                self
            }

            #[doc = concat!("Takes so much memory for ", $sent, " ahead of the first loan.")]
            pub fn reserve(mut self, bytes: usize) -> Self {
                self.0.reserve = bytes;
                self
            }
        }

        impl<D> $builder<Untyped, Untyped, D> {
            /// The types that its requests and responses stand for, which it must be given.
            pub fn message_types(mut self, request: MessageType, response: MessageType) -> Self {
                (self.0.request, self.0.response) = (Some(request), Some(response));
                self
            }
        }

        impl<Q: ?Sized, R: ?Sized, D> fmt::Debug for $builder<Q, R, D> {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_tuple(stringify!($builder)).field(&self.0.name).finish()
            }
        }
    };
}

settings!(ServerBuilder, "the responses to each client", "requests");
settings!(ClientBuilder, "its requests", "responses");

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> ServerBuilder<Q, R, D> {
    /// Starts to take calls.
    ///
    /// # Errors
    ///
    /// If the name or a setting is not valid, or the service has other types or a living server.
    pub fn build(self) -> Result<Server<Q, R, D>> {
        let Self(mut settings, _) = self;
        let poller = Poller::new()?;
        let type_marker = settings.join(&poller)?;
        settings.expect_servers::<Q>(0)?;
        let requests = settings.subscriber(&settings.requests()).tags(Tags::new().with(SERVER));
        let requests =
            requests.standing_for(settings.request.as_ref()).for_service(sleeping_on(&poller));
        let requests = requests.lossless().depth(limits::CALLS).build()?;
        // Of two that start together, at least one sees the other here.
        settings.expect_servers::<Q>(1)?;
        Ok(Server::new(requests, type_marker, settings))
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D: 'static> ClientBuilder<Q, R, D> {
    /// Joins the service, whether or not it has a server yet.
    ///
    /// # Errors
    ///
    /// If the name or a setting is not valid, or the service is full, or has other types.
    pub fn build(self) -> Result<Client<Q, R, D>> {
        let Self(mut settings, _) = self;
        // One poller wakes it for responses, and for the server's coming and going.
        let event = Event::new()?;
        let poller = Poller::for_many_waiters(event.clone())?;
        let type_marker = settings.join(&poller)?;

        let service = ServiceSettings {
            event: Some(event),
            most_publishers: Some(CLIENTS),
            ..<_>::default()
        };
        let requests = settings.publisher(&settings.requests()).for_service(service);
        let requests = requests.standing_for(settings.request.as_ref());
        let requests =
            requests.tags(Tags::new().require(SERVER)).lossless(Duration::ZERO).build()?;
        let sender = requests.sender().clone();

        // A server of the first release does not tag its responses. It is known by its having been
        // sent requests.
        let weak = Arc::downgrade(&sender);
        let is_server = move |peer: &Peer| {
            peer.features.contains(Features::TAGGED_RESPONSES)
                || weak.upgrade().is_some_and(|sender| sender.was_linked_to(peer.node))
        };
        let service = ServiceSettings {
            required_tag: Some(SERVER.into()),
            accepts: Some(Box::new(is_server)),
            ..sleeping_on(&poller)
        };
        let responses =
            settings.subscriber(&settings.responses(sender.owner.id)).for_service(service);
        let responses = responses.standing_for(settings.response.as_ref());
        // Beside the calls in flight, there may be late responses to those that were given up.
        let holds = settings.holds.saturating_add(limits::CALLS);
        let responses = responses.depth(4 * limits::CALLS).hold_limit(holds).build()?;
        let requests = Arc::new(requests);
        let shared = Calls::new(&settings, (sender, requests.clone()), (responses, type_marker));
        Ok(Client::new(requests, shared))
    }
}
