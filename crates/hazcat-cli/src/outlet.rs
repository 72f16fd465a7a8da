//! A publisher in the domain that the user names.

use std::{
    collections::BTreeSet,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use hazcat::{
    AnyDomain, EndpointStatus, Error, Header, InfoOnly, MessageType, Node, Publisher, Role,
    Subscriber, Survey, Untyped, Watcher,
    any::{self, DomainName},
    ros::rosgraph_msgs::Clock,
};

use crate::{
    interrupt::Interrupt,
    topics::{MONITOR, OFFERED},
};

/// How long a wait goes on before it looks for Ctrl-C, or for a link that makes no sound.
const BEAT: Duration = Duration::from_millis(20);

/// The options of `pub` and `play`.
#[derive(clap::Args)]
pub struct Options {
    /// Where to put the bodies: host, cuda[:N] or sim[:N]
    #[arg(long, default_value = "host")]
    domain: DomainName,
    /// Start when each topic has a subscriber
    #[arg(short, long)]
    wait_for_subscribers: bool,
}

/// A node, and an open domain.
pub struct Stage {
    node: Node,
    domain: AnyDomain,
    /// Whether the user asked to wait for subscribers.
    pub waits: bool,
}

pub struct Outlet(Publisher<Untyped, AnyDomain>);

impl Options {
    pub fn open(&self, node: &str) -> Result<Stage> {
        let domain = self.domain.open()?;
        Ok(Stage { node: crate::node(node)?, domain, waits: self.wait_for_subscribers })
    }
}

impl Stage {
    /// The endpoints that are there now. No node is asked, so a stopped one causes no wait.
    pub fn survey(&self) -> hazcat::Result<Survey> {
        self.node.watch()?.survey()
    }

    /// Whether a topic can have this very name.
    pub fn accepts(&self, topic: &str) -> bool {
        self.node.resolve(topic).is_ok_and(|full| full == topic)
    }

    /// It waits for subscribers that ask for lossless delivery.
    pub fn outlet(&self, topic: &str, of: &MessageType, history: usize) -> hazcat::Result<Outlet> {
        let builder = self.node.publisher(topic).message_type(of.clone()).lossless(BEAT);
        builder.history(history).any_domain(&self.domain).build().map(Outlet)
    }

    /// A publisher of `/clock`, on the host.
    pub fn clock(&self) -> hazcat::Result<Publisher<Clock>> {
        self.node.publisher("/clock").history(1).build()
    }

    /// Returns when each outlet has a subscriber, if the user asked for that.
    pub fn await_subscribers(
        &self,
        mut outlets: Vec<&Outlet>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if !self.waits {
            return Ok(());
        }
        self.await_topics(interrupt, |watcher| {
            outlets = unheard(std::mem::take(&mut outlets), watcher)?;
            Ok(outlets.iter().map(|outlet| outlet.audience().0.to_owned()).collect())
        })
    }

    /// Returns when each topic has a subscriber, without giving any topic a type. The result is the
    /// untyped endpoints by which a recorder finds the topics meanwhile.
    pub fn await_choice(
        &self,
        topics: &BTreeSet<String>,
        interrupt: &Interrupt,
    ) -> Result<Vec<Subscriber<Untyped, InfoOnly>>> {
        // A topic with a bad name is reported when it gets its outlet.
        let join = |topic: &String| self.node.subscriber(topic).info_only().build().ok();
        let placeholders: Vec<_> = topics.iter().filter_map(join).collect();
        self.await_topics(interrupt, |watcher| {
            let survey = watcher.survey()?;
            let listens = |it: &EndpointStatus| {
                it.role == Role::Subscriber
                    && !it.tags.has(MONITOR)
                    && !it.tags.has(hazcat::__internal::marks::SIGN)
                    && !it.attributes.contains_key(OFFERED)
            };
            let is_alone =
                |topic: &&str| survey.endpoints(topic).filter(|(_, it)| listens(it)).count() < 2;
            Ok(placeholders
                .iter()
                .map(Subscriber::topic)
                .filter(is_alone)
                .map(String::from)
                .collect())
        })?;
        Ok(placeholders)
    }

    /// Waits until `lacking` names no topic.
    fn await_topics(
        &self,
        interrupt: &Interrupt,
        mut lacking: impl FnMut(&mut Watcher) -> Result<Vec<String>>,
    ) -> Result<()> {
        let (mut watcher, mut notice_at) =
            (self.node.watch()?, Some(Instant::now() + Duration::from_secs(1)));
        loop {
            let topics = lacking(&mut watcher)?;
            if topics.is_empty() {
                return Ok(());
            }
            if notice_at.take_if(|at| *at < Instant::now()).is_some() {
                crate::output::notice(format!("waiting for subscribers to {}", topics.join(", ")));
            }
            interrupt.wait([watcher.as_fd()], Some(Instant::now() + BEAT))?;
            interrupt.check()?;
        }
    }
}

fn unheard<'a>(outlets: Vec<&'a Outlet>, watcher: &mut Watcher) -> Result<Vec<&'a Outlet>> {
    // Counted before the survey, which therefore lists every monitor that is among them.
    let linked: Vec<_> = outlets.into_iter().map(|outlet| (outlet, outlet.audience())).collect();
    let survey = watcher.survey()?;
    let monitors = |topic| survey.endpoints(topic).filter(|(_, it)| it.tags.has(MONITOR)).count();
    let unheard = linked.into_iter().filter(|&(_, (topic, count))| count <= monitors(topic));
    Ok(unheard.map(|(outlet, _)| outlet).collect())
}

impl Outlet {
    /// Its topic, and how many subscribers are linked.
    fn audience(&self) -> (&str, usize) {
        (self.0.topic(), self.0.subscriber_count())
    }

    pub fn send(
        &mut self,
        (header, info, body): (Header, Vec<u8>, &[u8]),
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut loan = any::fill(self.0.loan_sized(info, body.len())?, body)?;
        *loan.header_mut() = header;
        while let Err(failure) = self.0.publish(loan) {
            if !matches!(failure.error(), Error::Backpressure { .. }) {
                return Err(Error::from(failure).into());
            }
            interrupt.check()?;
            loan = failure.into_loan();
        }
        // So that no backlog builds up on a device, and topics keep their order.
        Ok(self.0.flush()?)
    }
}
