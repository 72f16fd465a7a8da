//! A node, and the making of its endpoints.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use hazcat::{Untyped, any::DomainName};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    device::{Device, SharedDevice},
    error::Result,
    exit::closed_at_exit,
    graph::{Watcher, node_status},
    kind::Kind,
    loans::{Inbox, Outbox},
    lock,
    polled::Polled,
    services::{Client, Server},
    slot::{LONGEST_SLEEP, Slot, duration},
    topics::{Publisher, Subscriber},
    waiting::Timer,
};

#[pyclass(module = "hazcat._native", frozen)]
pub struct Node {
    slot: Arc<Slot<hazcat::Node>>,
    /// It is locked only with the GIL, so never at a `fork`.
    devices: Mutex<Vec<(DomainName, SharedDevice)>>,
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    namespace: String,
}

/// The settings of an endpoint. Each kind has only some, and those left out keep their defaults.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    device: String,
    #[pyo3(default)]
    calls: Option<usize>,
    #[pyo3(default)]
    depth: Option<usize>,
    #[pyo3(default)]
    history: Option<usize>,
    #[pyo3(default)]
    hold_limit: Option<usize>,
    #[pyo3(default)]
    lifespan: Option<f64>,
    #[pyo3(default)]
    pool_limit: Option<usize>,
    #[pyo3(default)]
    reserve: Option<usize>,
    #[pyo3(default)]
    spin: f64,
}

/// Calls the builder's method of each name that has a value in the settings.
macro_rules! configured {
    ($builder:expr, $settings:expr, [$($name:ident),*]) => {{
        let builder = $builder;
        $(let builder = match $settings.$name {
            Some(value) => builder.$name(value),
            None => builder,
        };)*
        builder
    }};
}

impl Node {
    fn node(&self) -> Result<hazcat::Node> {
        self.slot.with(|node| Ok(node.clone()))
    }

    fn with_device(&self, name: &str) -> Result<(hazcat::Node, SharedDevice)> {
        let (node, name) = (self.node()?, name.parse()?);
        let mut devices = lock(&self.devices);
        if let Some((_, device)) = devices.iter().find(|(known, _)| *known == name) {
            return Ok((node, device.clone()));
        }
        let device = Device::open(&node, name)?;
        devices.push((name, device.clone()));
        Ok((node, device))
    }
}

#[pymethods]
impl Node {
    #[new]
    fn new(
        name: &str,
        directory: Option<PathBuf>,
        namespace: Option<&str>,
        remap: Vec<(String, String)>,
        ros_domain: Option<u32>,
        use_sim_time: Option<bool>,
    ) -> Result<Self> {
        struct Given<'a> {
            directory: Option<PathBuf>,
            namespace: Option<&'a str>,
            ros_domain: Option<u32>,
            use_sim_time: Option<bool>,
        }
        let given = Given { directory, namespace, ros_domain, use_sim_time };
        let builder = hazcat::Node::builder(name);
        let builder = configured!(builder, given, [directory, namespace, ros_domain, use_sim_time]);
        // With the GIL, so that no thread changes the environment while it is read.
        let node = remap.iter().fold(builder, |it, (from, to)| it.remap(from, to)).build()?;
        Ok(Self {
            name: node.name().into(),
            namespace: node.namespace().into(),
            devices: Mutex::default(),
            slot: closed_at_exit("node", node),
        })
    }

    fn publisher(
        &self,
        topic: &str,
        kind: &Bound<'_, PyAny>,
        settings: Settings,
        lossless: Option<f64>,
    ) -> Result<Publisher> {
        let (py, (kind, message_type)) = (kind.py(), Kind::of(kind)?);
        let (node, device) = self.with_device(&settings.device)?;
        let lossless = lossless.map(duration).transpose()?;
        let builder = node.publisher::<Untyped>(topic).message_type(message_type);
        let mut builder = configured!(builder, settings, [history, pool_limit, reserve]);
        if let Some(timeout) = lossless {
            builder = builder.lossless(timeout.min(LONGEST_SLEEP));
        }
        if let Some(seconds) = settings.lifespan {
            builder = builder.lifespan(duration(seconds)?);
        }
        let builder = builder.any_domain(&device.domain);
        let publisher = py.detach(|| builder.build())?;
        let (topic, outbox) = (publisher.topic().into(), Outbox { kind, device });
        Ok(Publisher { slot: closed_at_exit("publisher", publisher), outbox, lossless, topic })
    }

    fn subscriber(
        &self,
        py: Python<'_>,
        topic: &str,
        kind: Option<&Bound<'_, PyAny>>,
        settings: Settings,
        flags: (bool, bool, bool),
    ) -> Result<Subscriber> {
        let (is_lossless, skips_history, is_stream_ordered) = flags;
        let (kind, message_type) = kind.map(Kind::of).transpose()?.unzip();
        let (node, device) = self.with_device(&settings.device)?;
        let builder = node.subscriber::<Untyped>(topic).any_domain(&device.domain);
        let mut builder = configured!(builder, settings, [depth, hold_limit, pool_limit, reserve]);
        if let Some(message_type) = message_type {
            builder = builder.message_type(message_type);
        }
        if is_lossless {
            builder = builder.lossless();
        }
        if skips_history {
            builder = builder.skip_history();
        }
        // The simulated device's tensors are the CPU's, which no stream orders.
        if is_stream_ordered && device.gpu.is_some() {
            builder = builder.stream_ordered();
        }
        let spin = duration(settings.spin)?;
        let subscriber = py.detach(|| builder.build())?;
        let (topic, inbox) = (subscriber.topic().into(), Inbox::new(kind, device).into());
        Ok(Subscriber { slot: closed_at_exit("subscriber", subscriber), inbox, spin, topic })
    }

    fn server(
        &self,
        py: Python<'_>,
        service: &str,
        request: &Bound<'_, PyAny>,
        response: &Bound<'_, PyAny>,
        settings: Settings,
        is_shared: bool,
    ) -> Result<Server> {
        let [(request, request_type), (response, response_type)] =
            [Kind::of(request)?, Kind::of(response)?];
        let ((node, device), spin) =
            (self.with_device(&settings.device)?, duration(settings.spin)?);
        let builder = node.server(service).message_types(request_type, response_type);
        let builder = configured!(builder, settings, [depth, hold_limit, pool_limit, reserve]);
        let builder = if is_shared { builder.shared() } else { builder };
        let builder = builder.any_domain(&device.domain);
        let server = py.detach(|| builder.build())?;
        Ok(Server {
            service: server.service().into(),
            slot: closed_at_exit("server", server),
            requests: Inbox::new(Some(request), device.clone()),
            responses: Outbox { kind: response, device }.into(),
            spin,
        })
    }

    fn client(
        &self,
        py: Python<'_>,
        service: &str,
        request: &Bound<'_, PyAny>,
        response: &Bound<'_, PyAny>,
        settings: Settings,
    ) -> Result<Client> {
        let [(request, request_type), (response, response_type)] =
            [Kind::of(request)?, Kind::of(response)?];
        let ((node, device), spin) =
            (self.with_device(&settings.device)?, duration(settings.spin)?);
        let builder = node.client(service).message_types(request_type, response_type);
        let builder = configured!(builder, settings, [calls, hold_limit, pool_limit, reserve]);
        let builder = builder.any_domain(&device.domain);
        let client = py.detach(|| builder.build())?;
        Ok(Client {
            service: client.service().into(),
            slot: closed_at_exit("client", client),
            requests: Outbox { kind: request, device: device.clone() },
            responses: Inbox::new(Some(response), device).into(),
            spin,
        })
    }

    fn resolve(&self, topic: &str) -> Result<String> {
        self.slot.with(|node| node.resolve(topic))
    }

    fn now(&self) -> Result<i64> {
        self.slot.with(|node| Ok(node.clock().now()))
    }

    fn timer(&self, period: f64) -> Result<Timer> {
        Polled::slot("timer", self.node()?.clock().timer(duration(period)?)?).map(Timer)
    }

    fn survey<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyDict>>> {
        let node = self.node()?;
        let survey = py.detach(|| node.survey())?;
        survey.nodes.iter().map(|status| node_status(py, status)).collect()
    }

    fn watch(&self) -> Result<Watcher> {
        Polled::slot("watcher", self.node()?.watch()?).map(Watcher)
    }

    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
        lock(&self.devices).clear();
    }
}
