//! What a viewer asks for: subscriptions and, where that is allowed, publishing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use foxglove::websocket::{
    ChannelView, Client, ClientChannel, ClientChannelId, ServerListener, Status,
};
use hazcat::{Guard, Node, Publisher, Untyped};
use hazcat_cdr::{Catalog, DynamicType, Mapping, Value};

use crate::{options, pattern::Pattern, topics};

/// The most topics that one viewer publishes on.
const OUTLETS: usize = 64;

pub struct Listener {
    node: Node,
    writable: Vec<Pattern>,
    /// Is raised when subscriptions change.
    bell: Guard,
    unsubscribed: Mutex<BTreeSet<String>>,
    outlets: Mutex<HashMap<ClientChannelId, (Publisher<Untyped>, DynamicType)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Listener {
    pub fn new(node: Node, writable: Vec<Pattern>, bell: Guard) -> Self {
        Self { node, writable, bell, unsubscribed: Mutex::default(), outlets: Mutex::default() }
    }

    /// The topics that the viewer has unsubscribed from since this was last called.
    pub fn take_unsubscribed(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.unsubscribed))
    }

    fn advertise(&self, channel: &ClientChannel) -> Result<()> {
        let Ok(topic) = options::topic(&channel.topic);
        let is_writable = self.writable.iter().any(|pattern| pattern.selects(&topic));
        ensure!(is_writable, "viewers may not publish there; pass --allow-publish {topic}");
        ensure!(lock(&self.outlets).len() < OUTLETS, "a viewer may publish on {OUTLETS} topics");
        let in_use = topics::type_of(&self.node.watch()?.survey()?, &topic);
        let of = match in_use.filter(|it| it.name() == channel.schema_name && it.schema().is_some())
        {
            Some(known) => DynamicType::new(&known)?,
            None => DynamicType::of_ros(Catalog::installed().schema(&channel.schema_name)?),
        };
        let publisher =
            self.node.publisher(&topic).message_type(of.message_type().clone()).build()?;
        lock(&self.outlets).insert(channel.id, (publisher, of));
        Ok(())
    }

    fn publish(&self, channel: &ClientChannel, payload: &[u8]) -> Result<()> {
        let mut outlets = lock(&self.outlets);
        let (publisher, of) = outlets.get_mut(&channel.id).context("it was refused")?;
        let parts = match &*channel.encoding {
            "json" => of.encode(&serde_json::from_slice::<Value<'_>>(payload)?)?,
            _ => Mapping::of_hazcat(of.message_type())?.read(payload)?,
        };
        if of.message_type().schema().is_some() {
            of.decode(&parts.body)?;
        }
        let loan = parts.into_loan(publisher)?;
        Ok(publisher.publish(loan).map_err(hazcat::Error::from)?)
    }
}

fn report(client: &Client, channel: &ClientChannel, outcome: Result<()>) {
    if let Err(error) = outcome {
        client
            .send_status(Status::error(format!("cannot publish on {}: {error:#}", channel.topic)));
    }
}

impl ServerListener for Listener {
    fn on_subscribe(&self, _client: Client, _channel: ChannelView) {
        self.bell.trigger();
    }

    fn on_unsubscribe(&self, _client: Client, channel: ChannelView) {
        lock(&self.unsubscribed).insert(channel.topic().into());
        self.bell.trigger();
    }

    fn on_client_advertise(&self, client: Client, channel: &ClientChannel) {
        report(&client, channel, self.advertise(channel));
    }

    fn on_client_unadvertise(&self, _client: Client, channel: &ClientChannel) {
        lock(&self.outlets).remove(&channel.id);
    }

    fn on_message_data(&self, client: Client, channel: &ClientChannel, payload: &[u8]) {
        report(&client, channel, self.publish(channel, payload));
    }
}
