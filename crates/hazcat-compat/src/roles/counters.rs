//! An endpoint's status, in a form that both builds encode alike.

use hazcat::{EndpointStatus, Node, Role};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub id: u64,
    pub topic: String,
    pub is_publisher: bool,
    /// The name of the type, and the layouts of its info and its elements.
    pub message_type: Option<[String; 3]>,
    pub domain: String,
    pub depth: usize,
    pub lossless: bool,
    pub messages: u64,
    pub overtaken: u64,
    pub missed: u64,
    pub uploads: u64,
    pub upload_bytes: u64,
    pub downloads: u64,
    pub download_bytes: u64,
    pub holds: usize,
    pub hold_limit: usize,
    pub pool_size: u64,
}

impl From<&EndpointStatus> for Counters {
    fn from(status: &EndpointStatus) -> Self {
        assert_eq!(status.refused, [], "an endpoint has refused a peer");
        let message_type = status.message_type.as_ref();
        Self {
            id: status.id,
            topic: status.topic.clone(),
            is_publisher: status.role == Role::Publisher,
            message_type: message_type
                .map(|it| [it.name(), it.info_layout(), it.element_layout()].map(String::from)),
            domain: status.domain.to_string(),
            depth: status.depth,
            lossless: status.lossless,
            messages: status.messages,
            overtaken: status.missed.overtaken,
            missed: status.missed.total(),
            uploads: status.copies.uploads,
            upload_bytes: status.copies.upload_bytes,
            downloads: status.copies.downloads,
            download_bytes: status.copies.download_bytes,
            holds: status.holds,
            hold_limit: status.hold_limit,
            pool_size: status.pool_size,
        }
    }
}

/// The endpoints of the nodes called `name` that answer a survey.
pub fn survey(node: &Node, name: &str) -> Vec<Counters> {
    let survey = node.survey().unwrap();
    let nodes = survey.nodes.iter().filter(|it| it.name == name && it.answered);
    nodes.flat_map(|it| &it.endpoints).map(Counters::from).collect()
}
