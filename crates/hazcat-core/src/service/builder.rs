//! The settings of servers and clients, and the topics that they share.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use super::{Client, Server, calls::Calls};
use crate::{
    AnyDomain, Domain, Error, Host, InfoOnly, Kind, MessageType, Node, Publisher, PublisherBuilder,
    Result, Subscriber, SubscriberBuilder, Tags, Untyped,
    api::{LinkSettings, ServiceSettings, link_settings},
    attributes, limits,
    marks::SHARED,
    node::listing::digest,
    os::event::{Event, Poller},
    tags::SERVER,
    wire::{Features, Peer},
};

/// The longest name that leaves room for the endings of its topics.
const LONGEST_STEM: usize = 224;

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
    /// What the names of its topics start with.
    stem: String,
    domain: Arc<dyn Domain>,
    pub(super) spin: Duration,
    holds: usize,
    pool_limit: usize,
    reserve: usize,
    /// A client's calls in flight, or a server's unread requests of each client.
    pub(super) calls: usize,
    is_shared: bool,
    tags: Tags,
    /// Those of the endpoint of requests.
    links: LinkSettings,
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
            stem: String::new(),
            domain: Arc::new(Host),
            spin: Duration::ZERO,
            holds: limits::DEFAULT_HOLDS,
            pool_limit: limits::DEFAULT_POOL,
            reserve: 0,
            calls: limits::CALLS,
            is_shared: false,
            tags: Tags::new(),
            links: LinkSettings::default(),
            request: None,
            response: None,
        }
    }

    /// Checks the name, and takes a place on a topic that carries nothing but the response's type.
    /// So a wrong one is refused now, as a wrong request's is, and not at the first call.
    fn join<R: Kind + ?Sized>(&mut self, poller: &Arc<Poller>) -> Result<Subscriber<R, InfoOnly>> {
        self.name = self.node.resolve_service(&self.name)?;
        self.stem.clone_from(&self.name);
        if self.name.len() > LONGEST_STEM {
            let ending = format!("h{:016x}", digest(self.name.as_bytes()));
            self.stem.replace_range(LONGEST_STEM - ending.len().., &ending);
            self.links.attributes.insert(attributes::SERVICE_NAME.into(), self.name.clone());
        }
        limits::check("a pool's limit", self.pool_limit, 1, limits::POOL)?;
        limits::check("the bytes reserved in a pool", self.reserve, 0, self.pool_limit)?;
        let marker = self.node.subscriber(&format!("{}/_response", self.stem)).info_only();
        let marker = marker.with_links(self.response_links());
        marker.for_service(sleeping_on(poller)).standing_for(self.response.as_ref()).build()
    }

    /// The settings of the endpoints that are not of requests.
    fn response_links(&self) -> LinkSettings {
        let mut links = LinkSettings { coexists: self.links.coexists, ..<_>::default() };
        if self.stem != self.name {
            links.attributes.insert(attributes::SERVICE_NAME.into(), self.name.clone());
        }
        links
    }

    fn requests(&self) -> String {
        format!("{}/_request", self.stem)
    }

    fn responses(&self, client: u64) -> String {
        format!("{}/_response/c{client:016x}", self.stem)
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
        // If the client has another type, this must fail, or its calls would never end.
        let links = LinkSettings { coexists: false, ..self.response_links() };
        let responses = responses.with_links(links);
        responses.for_service(service).standing_for(self.response.as_ref()).build()
    }

    /// Fails if the service has a living server other than `own`, unless both are shared.
    fn check_servers<Q: Kind + ?Sized>(&self, own: Option<u64>) -> Result<()> {
        let caller = self.node.publisher::<Q>(&self.requests()).standing_for(self.request.as_ref());
        // One of another type is found out, and named, when this server joins the topic.
        let ours = caller.announced_type()?;
        let mut servers = self.node.router().subscribers(&self.requests())?;
        servers.retain(|it| {
            it.tags.has(SERVER) && (it.message_type.is_none() || it.message_type == ours)
        });
        if servers.iter().any(|it| Some(it.id) != own && !(self.is_shared && it.tags.has(SHARED))) {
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

            /// Like [`domain`](Self::domain), for one that is chosen at run time.
            pub fn any_domain(self, domain: &AnyDomain) -> $builder<Q, R, AnyDomain> {
                $builder(Settings { domain: domain.0.clone(), ..self.0 }, PhantomData)
            }

            link_settings!(0.links);

            /// Marks it, and chooses its peers by their marks, as on a [topic](Tags).
            pub fn tags(mut self, tags: Tags) -> Self {
                self.0.tags = tags;
                self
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
    /// Lets the service have several servers, if all of them agree to that. Each gets every
    /// request, and a call takes the first response. One that stops reading holds up a client once
    /// its [depth](Self::depth) is full. The default is that a second server is refused.
    pub fn shared(mut self) -> Self {
        self.0.is_shared = true;
        self
    }

    /// How many unread requests of each client it keeps. One more fails in the client's `send`.
    /// The default is [`limits::CALLS`].
    pub fn depth(mut self, requests: usize) -> Self {
        self.0.calls = requests;
        self
    }

    /// Starts to take calls.
    ///
    /// # Errors
    ///
    /// If the name or a setting is not valid, or the service has other types or a living server.
    pub fn build(self) -> Result<Server<Q, R, D>> {
        let Self(mut settings, _) = self;
        limits::check("a server's depth", settings.calls, 1, limits::DEPTH)?;
        let poller = Poller::new()?;
        let type_marker = settings.join(&poller)?;
        settings.check_servers::<Q>(None)?;
        let tags = settings.tags.clone().with(SERVER);
        let tags = if settings.is_shared { tags.with(SHARED) } else { tags };
        let requests = settings.subscriber(&settings.requests()).with_links(settings.links.clone());
        let service = ServiceSettings { calls: settings.calls, ..sleeping_on(&poller) };
        let requests = requests.standing_for(settings.request.as_ref()).for_service(service);
        let requests = requests.tags(tags).lossless().depth(settings.calls).build()?;
        // Of two that start together, at least one sees the other here.
        settings.check_servers::<Q>(Some(requests.id()))?;
        Ok(Server::new(requests, type_marker, settings))
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D: 'static> ClientBuilder<Q, R, D> {
    /// How many calls it may have in flight, up to [`limits::MOST_CALLS`]. The default is
    /// [`limits::CALLS`]. Of those, a server keeps as many unread as its
    /// [depth](ServerBuilder::depth).
    pub fn calls(mut self, calls: usize) -> Self {
        self.0.calls = calls;
        self
    }

    /// Joins the service, whether or not it has a server yet.
    ///
    /// # Errors
    ///
    /// If the name or a setting is not valid, or the service is full, or has other types.
    pub fn build(self) -> Result<Client<Q, R, D>> {
        let Self(mut settings, _) = self;
        limits::check("a client's calls in flight", settings.calls, 1, limits::MOST_CALLS)?;
        // One poller wakes it for responses, and for the server's coming and going.
        let event = Event::new()?;
        let poller = Poller::for_many_waiters(event.clone())?;
        let type_marker = settings.join(&poller)?;

        let service = ServiceSettings {
            event: Some(event),
            most_publishers: Some(limits::CLIENTS),
            ..<_>::default()
        };
        let requests = settings.publisher(&settings.requests()).for_service(service);
        let requests =
            requests.standing_for(settings.request.as_ref()).with_links(settings.links.clone());
        let requests = requests
            .tags(settings.tags.clone().require(SERVER))
            .lossless(Duration::ZERO)
            .build()?;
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
            calls: settings.calls,
            ..sleeping_on(&poller)
        };
        let responses =
            settings.subscriber(&settings.responses(sender.owner.id)).for_service(service);
        let responses = responses
            .standing_for(settings.response.as_ref())
            .with_links(settings.response_links());
        // Beside the calls in flight, there may be late responses to those that were given up.
        let holds = settings.holds.saturating_add(settings.calls);
        let depth = (2 * settings.calls).max(4 * limits::CALLS);
        let responses = responses.depth(depth).hold_limit(holds).build()?;
        let requests = Arc::new(requests);
        let shared = Calls::new(&settings, (sender, requests.clone()), (responses, type_marker));
        Ok(Client::new(requests, shared))
    }
}
