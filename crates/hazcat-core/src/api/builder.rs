//! The settings of publishers and subscribers.

use std::{
    any::{Any, TypeId},
    fmt,
    marker::PhantomData,
    mem,
    sync::Arc,
    time::Duration,
};

use super::{
    AnyDomain, DmaBufPublisher, LinkSettings, Publisher, Subscriber, link_settings,
    receiver::Receiver,
};
use crate::{
    Allocator, Domain, DomainId, Error, Host, Kind, MessageType, Node, Result, Role, Tags, Untyped,
    counters::Counters,
    domain::{Access, PoolSpec},
    limits,
    link_events::Reporter,
    node::{Endpoint, PEER_TIMEOUT},
    os::{
        self,
        event::{Deadline, Event, Poller},
    },
    pool::Strategy,
    recv::{Links, LinksSettings, PeerFilter},
    schema::Schema,
    send::{CustomAllocator, Eviction, Sender, SenderSettings},
    upload::Uploader,
    wire::{Features, Registration, RegistrationExtensions},
};

/// Settings for a [`Publisher`], from [`Node::publisher`].
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// // A latched map, in a pool that never has to grow.
/// let map = node.publisher::<[i8]>("/map").history(1).reserve(8 << 20).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct PublisherBuilder<T: ?Sized, D = Host> {
    settings: Settings,
    lossless: Option<Duration>,
    _types: PhantomData<fn(&T, D)>,
}

/// Settings for a [`Subscriber`], from [`Node::subscriber`].
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// // Always the newest, and polled for a while before sleeping.
/// let spin = std::time::Duration::from_micros(50);
/// let speed = node.subscriber::<f32>("/speed").depth(1).spin(spin).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct SubscriberBuilder<T: ?Sized, D = Host> {
    settings: Settings,
    spin: Duration,
    patience: Duration,
    link_timeout: Duration,
    _types: PhantomData<fn(&T, D)>,
}

/// In place of a domain: the subscriber gets headers and info, and no bodies.
#[derive(Debug)]
pub enum InfoOnly {}

/// What both kinds of endpoint have. The registration gets its identities in `build`.
struct Settings {
    node: Node,
    registration: Registration,
    domain: Arc<dyn Domain>,
    pool_limit: usize,
    reserve: usize,
    strategy: Strategy,
    custom_allocator: Option<Box<dyn Allocator>>,
    is_lendable: bool,
    is_sealed: bool,
    is_stream_ordered: bool,
    release_event: Option<Event>,
    links: LinkSettings,
    service: ServiceSettings,
}

/// What only the endpoints of a service set.
#[derive(Default)]
pub(crate) struct ServiceSettings {
    /// A publisher's: it is notified when subscribers come, go or make room.
    pub(crate) event: Option<Event>,
    pub(crate) most_publishers: Option<usize>,
    pub(crate) never_evicts: bool,
    /// A subscriber's.
    pub(crate) poller: Option<Arc<Poller>>,
    pub(crate) required_tag: Option<String>,
    pub(crate) accepts: Option<PeerFilter>,
    pub(crate) calls: usize,
}

impl Node {
    /// Settings for a publisher of `T` on a topic. Its name is [resolved](Node::resolve).
    pub fn publisher<T: Kind + ?Sized>(&self, topic: &str) -> PublisherBuilder<T> {
        let settings = Settings::new::<T>(self, topic, Role::Publisher, 0);
        PublisherBuilder { settings, lossless: None, _types: PhantomData }
    }

    /// Settings for a subscriber to `T` on a topic. Its name is [resolved](Node::resolve).
    pub fn subscriber<T: Kind + ?Sized>(&self, topic: &str) -> SubscriberBuilder<T> {
        SubscriberBuilder {
            settings: Settings::new::<T>(self, topic, Role::Subscriber, limits::DEFAULT_DEPTH),
            spin: Duration::ZERO,
            patience: Duration::from_millis(250),
            link_timeout: PEER_TIMEOUT,
            _types: PhantomData,
        }
    }
}

impl Settings {
    fn new<T: Kind + ?Sized>(node: &Node, topic: &str, role: Role, depth: usize) -> Self {
        let registration = Registration {
            id: 0,
            node: 0,
            node_name: node.name().into(),
            topic: topic.into(),
            role,
            message_type: (TypeId::of::<T>() != TypeId::of::<Untyped>()).then(T::message_type),
            domain: Host.id(),
            reach: Vec::new(),
            depth,
            lossless: false,
            holds: limits::DEFAULT_HOLDS,
            wants_history: true,
            wants_bodies: true,
            tags: Tags::new(),
            extensions: RegistrationExtensions::default(),
        };
        let (node, domain) = (node.clone(), Arc::new(Host));
        Self {
            node,
            registration,
            domain,
            pool_limit: limits::DEFAULT_POOL,
            reserve: 0,
            strategy: Strategy::default(),
            custom_allocator: None,
            is_lendable: false,
            is_sealed: false,
            is_stream_ordered: false,
            release_event: None,
            links: LinkSettings::default(),
            service: ServiceSettings::default(),
        }
    }

    fn stand_for(&mut self, message_type: Option<&MessageType>) {
        if let Some(message_type) = message_type {
            self.registration.message_type = Some(message_type.clone());
        }
    }

    fn in_domain(mut self, domain: Arc<dyn Domain>) -> Self {
        (self.registration.domain, self.registration.reach) = (domain.id(), domain.reach());
        Self { domain, ..self }
    }

    fn features(&self) -> Features {
        let Self { registration, domain, .. } = self;
        let takes_dma_bufs = match registration.access(DomainId::HOST) {
            Some(Access::Copy) => domain.uploads_from_any_memory(),
            _ => (&**domain as &dyn Any).is::<Host>() || !registration.wants_bodies,
        };
        let is_reader = registration.role == Role::Subscriber;
        Features::ALL.with(if is_reader && takes_dma_bufs {
            Features::DMA_BUFS
        } else {
            Features::NONE
        })
    }

    fn register<T: Kind + ?Sized>(&self) -> Result<Arc<Registration>> {
        // Loans are aligned as the announced type says, and then seen as the kind's elements.
        let (size, align) = (size_of::<T::Element>(), align_of::<T::Element>());
        let announced = self.registration.message_type.as_ref();
        if announced
            .is_some_and(|t| size == 0 || t.element_size() % size != 0 || t.element_align() < align)
        {
            return Err(Error::invalid("a kind's `message_type` must be that of its own elements"));
        }
        let record = announced.filter(|it| it.is_record());
        record.and_then(Schema::of).transpose()?;
        let registration = Registration {
            id: os::random_id()?,
            node: self.node.0.origin.check().map(|()| self.node.id())?,
            topic: self.node.resolve(&self.registration.topic)?,
            extensions: RegistrationExtensions {
                features: self.features(),
                ros_domain: self.node.ros_domain(),
                required_tag: self.service.required_tag.clone(),
                is_record: record.is_some(),
                attributes: self.links.attributes.clone(),
                requirements: self.links.requirements.clone(),
            },
            ..self.registration.clone()
        };
        registration.validate().map(|()| Arc::new(registration))
    }

    /// An endpoint that has neither sender nor links yet.
    fn endpoint<T: Kind + ?Sized>(&self) -> Result<Endpoint> {
        let registration = self.register::<T>()?;
        let link_events = Reporter::new(self.links.events.clone(), registration.id);
        let counters = Arc::new(Counters { link_events, ..<_>::default() });
        let mut endpoint = Endpoint::new(registration, counters);
        endpoint.coexists = self.links.coexists;
        endpoint.most_publishers = self.service.most_publishers.unwrap_or(limits::ENDPOINTS);
        Ok(endpoint)
    }

    fn sender(
        &mut self,
        (owner, counters): (&Arc<Registration>, &Arc<Counters>),
        history: usize,
        lossless: Option<Duration>,
    ) -> Result<Arc<Sender>> {
        let event = || self.service.event.clone().map_or_else(Event::new, Ok);
        let settings = SenderSettings {
            lossless: lossless.map(|wait| event().map(|event| (wait, event))).transpose()?,
            domain: self.domain.clone(),
            device: self.node.device(&self.domain)?,
            history,
            pool: PoolSpec {
                memory: owner.domain,
                len: self.pool_limit,
                writable: self.is_lendable,
                is_sealed: self.is_sealed,
            },
            strategy: mem::take(&mut self.strategy),
            reserve: self.reserve,
            eviction: match (self.service.never_evicts, self.reserve) {
                (true, _) => Eviction::Never,
                (false, 1..) if owner.role == Role::Publisher => Eviction::RatherThanWait,
                (false, _) => Eviction::AtLimit,
            },
            release_event: self.release_event.take(),
            node: Arc::downgrade(&self.node.node_thread()),
            sleep_pages: self.node.0.sleep_pages.clone(),
        };
        Sender::new(owner.clone(), counters.clone(), settings)
    }
}

impl<T: Kind + ?Sized, D> PublisherBuilder<T, D> {
    /// Where its loans are. The default is [`Host`].
    pub fn domain<E: Domain + Clone>(self, domain: &E) -> PublisherBuilder<T, E> {
        self.erased_domain(&(Arc::new(domain.clone()) as _))
    }

    /// Like [`domain`](Self::domain), for one that is chosen at run time.
    pub fn any_domain(self, domain: &AnyDomain) -> PublisherBuilder<T, AnyDomain> {
        self.erased_domain(&domain.0)
    }

    /// Keeps the last so many messages for subscribers that come later. The default is none.
    pub fn history(mut self, messages: usize) -> Self {
        self.settings.registration.depth = messages;
        self
    }

    /// Agrees to wait for subscribers that ask for [lossless](SubscriberBuilder::lossless)
    /// delivery. `publish` then waits up to `timeout` for their queues to have room.
    pub fn lossless(mut self, timeout: Duration) -> Self {
        self.settings.registration.lossless = true;
        self.lossless = Some(timeout);
        self
    }

    /// Which subscribers it links with. The default is all that accept it.
    pub fn tags(mut self, tags: Tags) -> Self {
        self.settings.registration.tags = tags;
        self
    }

    /// The most memory that its bodies may take, rounded up to the domain's granularity. The
    /// default is 4 GiB. Memory is taken only as messages need it.
    pub fn pool_limit(mut self, bytes: usize) -> Self {
        self.settings.pool_limit = bytes;
        self
    }

    /// Takes so much memory in `build`, and keeps it, so that no loan has to wait for the pool to
    /// grow.
    ///
    /// The pool still grows in the background when it runs low. If it fills before that is done, a
    /// loan evicts the oldest unread messages of lossy subscribers, which count as missed.
    pub fn reserve(mut self, bytes: usize) -> Self {
        self.settings.reserve = bytes;
        self
    }

    /// How the pool is divided. The default is a [`TlsfAllocator`](crate::TlsfAllocator).
    ///
    /// The allocator must be new: one that was [given segments](Allocator::add) makes `build` fail.
    /// A pool with an allocator of your own never shrinks.
    pub fn allocator(mut self, allocator: impl Allocator) -> Self {
        (self.settings.strategy, self.settings.custom_allocator) = Strategy::of(allocator);
        self
    }

    /// Lets its loans be [lent](crate::Lender) to workers. Peers then get descriptors of its
    /// memory that can write, and it cannot be [sealed](Self::sealed).
    pub fn lendable(mut self) -> Self {
        self.settings.is_lendable = true;
        self
    }

    /// Has subscribers pass over a message, and count it as missed, once it is so old. That holds for
    /// its history too. Subscribers of the first release take it at any age.
    pub fn lifespan(self, duration: Duration) -> Self {
        self.attribute(crate::marks::LIFESPAN, duration.as_nanos())
    }

    /// Has the kernel keep its host memory even from a peer that sets out to write it. By default
    /// peers get it read-only, which stops any mistake, but can open it anew.
    ///
    /// A GPU that cannot register read-only memory needs to do that. It uploads from a sealed
    /// publisher several times more slowly, and cannot use its messages in place.
    pub fn sealed(mut self) -> Self {
        self.settings.is_sealed = true;
        self
    }

    link_settings!(settings.links);

    pub(crate) fn for_service(mut self, service: ServiceSettings) -> Self {
        self.settings.service = service;
        self
    }

    pub(crate) fn with_links(mut self, links: LinkSettings) -> Self {
        self.settings.links = links;
        self
    }

    /// Only an untyped one may be given a type.
    pub(crate) fn standing_for(mut self, message_type: Option<&MessageType>) -> Self {
        self.settings.stand_for(message_type);
        self
    }

    pub(crate) fn erased_domain<E>(self, domain: &Arc<dyn Domain>) -> PublisherBuilder<T, E> {
        let settings = self.settings.in_domain(domain.clone());
        PublisherBuilder { settings, lossless: self.lossless, _types: PhantomData }
    }

    /// The type that it would announce.
    pub(crate) fn announced_type(&self) -> Result<Option<MessageType>> {
        Ok(self.settings.register::<T>()?.message_type.clone())
    }

    /// A sender that is on no topic, for loans that are never published.
    pub(crate) fn build_sender(mut self) -> Result<Arc<Sender>> {
        let registration = self.settings.register::<T>()?;
        self.settings.sender((&registration, &Arc::default()), 0, None)
    }

    /// Joins the topic. Every subscriber whose own `build` has returned is linked when this does,
    /// even one that is stopped. Only if 64 other nodes have come to a stopped one since it last
    /// ran is it given a second, listed as [refused](crate::EndpointStatus::refused), and linked
    /// when it runs again. So are those whose links would wait in a process that has over half its
    /// descriptors in use, though they are not listed.
    ///
    /// # Errors
    ///
    /// If the name or a setting is not valid, or the topic is full, or has another type.
    pub fn build(mut self) -> Result<Publisher<T, D>> {
        let mut custom = self.settings.custom_allocator.take().map(CustomAllocator::new);
        if self.settings.strategy.has_segments()
            || custom.as_mut().is_some_and(|it| it.has_segments())
        {
            return Err(Error::invalid("this allocator has segments already; give a new one"));
        }
        if self.settings.is_lendable && self.settings.is_sealed {
            return Err(Error::invalid("workers write a lendable pool, so it cannot be `sealed`"));
        }
        let mut endpoint = self.settings.endpoint::<T>()?;
        let Endpoint { registration, counters, .. } = &endpoint;
        let sender =
            self.settings.sender((registration, counters), registration.depth, self.lossless)?;
        endpoint.sender = Some(sender.clone());
        let registered = self.settings.node.join(endpoint, Deadline::after(PEER_TIMEOUT))?;
        Ok(Publisher::new(registered, sender, custom))
    }
}

impl<T: Kind + ?Sized> PublisherBuilder<T> {
    /// Like [`build`](Self::build), for a publisher that can also send the buffers of a driver.
    ///
    /// # Errors
    ///
    /// As for `build`, and if it has a history.
    pub fn build_for_dma_bufs(mut self) -> Result<DmaBufPublisher<T>> {
        if self.settings.registration.depth > 0 {
            return Err(Error::invalid(
                "a history would keep dma-bufs from their driver; set none",
            ));
        }
        let event = self.settings.release_event.insert(Event::new()?).clone();
        Ok(DmaBufPublisher::new(self.build()?, event))
    }
}

impl<D> PublisherBuilder<Untyped, D> {
    /// The type that this publisher stands for, as another endpoint announced it.
    pub fn message_type(self, message_type: MessageType) -> Self {
        self.standing_for(Some(&message_type))
    }
}

impl<D> SubscriberBuilder<Untyped, D> {
    /// Insists on this type, as a typed subscriber does. The default is to take any.
    pub fn message_type(self, message_type: MessageType) -> Self {
        self.standing_for(Some(&message_type))
    }
}

impl<T: Kind + ?Sized, D> SubscriberBuilder<T, D> {
    /// Only an untyped one may be given a type.
    pub(crate) fn standing_for(mut self, message_type: Option<&MessageType>) -> Self {
        self.settings.stand_for(message_type);
        self
    }

    /// Where it wants its loans. The default is [`Host`]. Messages from another domain are copied,
    /// once for all subscribers in this one.
    pub fn domain<E: Domain + Clone>(self, domain: &E) -> SubscriberBuilder<T, E> {
        self.with(Arc::new(domain.clone()), true)
    }

    /// Like [`domain`](Self::domain), for one that is chosen at run time.
    pub fn any_domain(self, domain: &AnyDomain) -> SubscriberBuilder<T, AnyDomain> {
        self.with(domain.0.clone(), true)
    }

    /// Takes headers and info alone, which causes no copy wherever the bodies are.
    pub fn info_only(self) -> SubscriberBuilder<T, InfoOnly> {
        self.with(Arc::new(Host), false)
    }

    link_settings!(settings.links);

    pub(crate) fn for_service(mut self, service: ServiceSettings) -> Self {
        self.settings.service = service;
        self
    }

    pub(crate) fn with_links(mut self, links: LinkSettings) -> Self {
        self.settings.links = links;
        self
    }

    pub(crate) fn with<E>(
        self,
        domain: Arc<dyn Domain>,
        wants_bodies: bool,
    ) -> SubscriberBuilder<T, E> {
        let Self { settings, spin, patience, link_timeout, .. } = self;
        let mut settings = settings.in_domain(domain);
        settings.registration.wants_bodies = wants_bodies;
        SubscriberBuilder { settings, spin, patience, link_timeout, _types: PhantomData }
    }

    /// How many unread messages of each publisher are kept for it. Older ones are
    /// [missed](Subscriber::missed). The default is 10; with 1, it always gets the newest.
    pub fn depth(mut self, messages: usize) -> Self {
        self.settings.registration.depth = messages;
        self
    }

    /// Asks publishers to wait rather than overtake it. Only those that
    /// [agreed](PublisherBuilder::lossless) do.
    pub fn lossless(mut self) -> Self {
        self.settings.registration.lossless = true;
        self
    }

    /// Starts with the next message, without the publishers' [history](PublisherBuilder::history).
    pub fn skip_history(mut self) -> Self {
        self.settings.registration.wants_history = false;
        self
    }

    /// Which publishers it links with. The default is all that accept it.
    pub fn tags(mut self, tags: Tags) -> Self {
        self.settings.registration.tags = tags;
        self
    }

    /// How many messages it may hold at once. Clones of a loan count as one, and loans from a
    /// publisher that has ended do not count. The default is 64.
    pub fn hold_limit(mut self, loans: usize) -> Self {
        self.settings.registration.holds = loans;
        self
    }

    /// Makes `recv` poll for so long before it sleeps, which trades a core for latency.
    /// `Duration::MAX` never sleeps. The default is to sleep at once.
    pub fn spin(mut self, duration: Duration) -> Self {
        self.spin = duration;
        self
    }

    /// The most device memory that its copies from other domains may take. The default is 4 GiB.
    pub fn pool_limit(mut self, bytes: usize) -> Self {
        self.settings.pool_limit = bytes;
        self
    }

    /// Takes so much device memory for such copies in `build`. A host subscriber needs none.
    pub fn reserve(mut self, bytes: usize) -> Self {
        self.settings.reserve = bytes;
        self
    }

    /// Gives it a message as soon as its own copy of that is queued, with the domain's later work
    /// ordered behind the copy. Its kernels then follow the copy without a gap.
    ///
    /// Every way to use a loan that names a stream keeps that order. A raw address that is passed to
    /// some other stream does not. If the copy fails, so does all that later work, and no message that
    /// waits for it appears. A copy that another subscriber makes is still waited for.
    pub fn stream_ordered(mut self) -> Self {
        self.settings.is_stream_ordered = true;
        self
    }

    /// How long it waits for a copy that another subscriber in its domain has begun, and may have
    /// been stopped in, before it makes its own. The default is 250 ms.
    pub fn patience(mut self, duration: Duration) -> Self {
        self.patience = duration;
        self
    }

    /// How long `build` waits for publishers that do not answer, as stopped ones do not. They link
    /// when they can. The default is a second.
    pub fn link_timeout(mut self, duration: Duration) -> Self {
        self.link_timeout = duration;
        self
    }

    /// Joins the topic. Every publisher whose own `build` has returned is linked when this does,
    /// unless it takes longer than the [`link_timeout`](Self::link_timeout).
    ///
    /// # Errors
    ///
    /// If the name or a setting is not valid, or the topic is full, or has another type.
    pub fn build(mut self) -> Result<Subscriber<T, D>> {
        let mut endpoint = self.settings.endpoint::<T>()?;
        let Endpoint { registration, counters, .. } = &endpoint;
        // Offers stay in the ring until they are withdrawn, which is what its history is for.
        let offers = || self.settings.sender((registration, counters), limits::DEPTH, None);
        let sender = registration.uploads().then(offers).transpose()?;
        let Settings { node, domain, service, is_stream_ordered, .. } = self.settings;
        let settings = LinksSettings {
            device: node.device(&domain)?,
            domain,
            node: node.node_thread(),
            poller: service.poller.map_or_else(Poller::new, Ok)?,
            accepts: service.accepts,
            spare_descriptors: service.calls.max(limits::CALLS),
        };
        let links = Links::new(registration.clone(), counters.clone(), settings);
        let uploader =
            sender.clone().map(|sender| Uploader::new(sender, self.patience, is_stream_ordered));
        (endpoint.sender, endpoint.links) = (sender, Some(links.clone()));
        let deadline = Deadline::after(self.link_timeout);
        let registered = node.join(endpoint, deadline)?;
        links.await_links(deadline)?;
        Ok(Subscriber::new(Receiver::new(registered, links, uploader), self.spin))
    }
}

impl<T: ?Sized, D> fmt::Debug for PublisherBuilder<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("PublisherBuilder").field(&self.settings.registration).finish()
    }
}

impl<T: ?Sized, D> fmt::Debug for SubscriberBuilder<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("SubscriberBuilder").field(&self.settings.registration).finish()
    }
}
