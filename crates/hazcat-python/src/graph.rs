//! Who is there, as the arguments of the classes in `hazcat._graph`.

use hazcat::{Change, EndpointStatus, NodeStatus, Role};
use pyo3::{
    prelude::*,
    types::{PyDict, PyList},
};

use crate::{error::Result, polled::Polled, slot::Slot};

macro_rules! dict {
    ($py:expr, $($key:ident: $value:expr),* $(,)?) => {{
        let dict = PyDict::new($py);
        $(dict.set_item(stringify!($key), $value)?;)*
        dict
    }};
}

pub fn endpoint_status<'py>(
    py: Python<'py>,
    status: &EndpointStatus,
) -> Result<Bound<'py, PyDict>> {
    let role = match status.role {
        _ if status.is_server() => "server",
        _ if status.is_client() => "client",
        Role::Publisher => "publisher",
        _ => "subscriber",
    };
    let refused = status.refused.iter().map(|it| format!("{}: {}", it.node, it.reason));
    Ok(dict!(py,
        id: status.id,
        topic: &status.topic,
        service: status.service(),
        role: role,
        type: status.message_type.as_ref().map(|it| it.name()),
        domain: status.domain.to_string(),
        depth: status.depth,
        messages: status.messages,
        missed: status.missed.total(),
        copies: status.copies.total(),
        uploads: status.copies.uploads,
        downloads: status.copies.downloads,
        holds: status.holds,
        pool_size: status.pool_size,
        pool_used: status.pool_used,
        refused: Vec::from_iter(refused),
    ))
}

pub fn node_status<'py>(py: Python<'py>, status: &NodeStatus) -> Result<Bound<'py, PyDict>> {
    let endpoints = status.endpoints.iter().map(|endpoint| endpoint_status(py, endpoint));
    Ok(dict!(py,
        id: status.id,
        name: &status.name,
        pid: status.pid,
        answered: status.answered,
        ros_domain: status.ros_domain,
        endpoints: PyList::new(py, endpoints.collect::<Result<Vec<_>>>()?)?,
    ))
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Watcher(pub Slot<Polled<hazcat::Watcher>>);

#[pymethods]
impl Watcher {
    /// The next node or endpoint that has come or gone.
    fn recv<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
    ) -> Result<Option<Bound<'py, PyDict>>> {
        let next = Polled::recv(&self.0, py, timeout, |watcher| {
            loop {
                match watcher.try_recv()? {
                    Some(Change::AttributeSet { .. }) => {}
                    other => return Ok(other),
                }
            }
        });
        Ok(match next? {
            Some(Change::NodeAdded { node, name, .. }) => Some(dict!(py, node: node, name: name)),
            Some(Change::NodeRemoved { node, .. }) => Some(dict!(py, node: node)),
            Some(Change::EndpointAdded { node, endpoint, .. }) => {
                Some(dict!(py, node: node, added: endpoint_status(py, &endpoint)?))
            }
            Some(Change::EndpointRemoved { node, endpoint, .. }) => {
                Some(dict!(py, node: node, removed: endpoint))
            }
            _ => None,
        })
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}
