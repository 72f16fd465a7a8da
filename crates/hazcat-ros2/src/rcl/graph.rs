//! Who else is on a topic, and when that changes.

use std::{
    ptr, slice,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use r2r::QosProfile;
use r2r_rcl::*;

use super::{Node, allocator, c_string, check, text};
use crate::{Error, Result};

/// The GUID of a DDS reader or writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Gid(pub(crate) [u8; 16]);

/// What the GUIDs of one context begin with (DDSI-RTPS 2.5, section 9.3.1). rmw_hazcat has
/// eight bytes for that, which are here followed by zeros.
pub(crate) type Participant = [u8; 12];

impl Gid {
    /// ROS's identifiers have 16 bytes or, in older releases, 24 that end in zeros.
    pub(super) fn new(bytes: &[u8; RMW_GID_STORAGE_SIZE as usize]) -> Self {
        Self(std::array::from_fn(|index| bytes[index]))
    }

    pub(crate) fn participant(self) -> Participant {
        let len = if super::is_on_hazcat() { 8 } else { 12 };
        std::array::from_fn(|index| if index < len { self.0[index] } else { 0 })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Publishers,
    Subscriptions,
}

/// A ROS publisher or subscription.
pub(crate) struct Peer {
    pub(crate) gid: Gid,
    pub(crate) ros_type: String,
    /// Without history and depth, which discovery does not report.
    pub(crate) qos: QosProfile,
}

impl Node {
    pub(crate) fn peers(&self, topic: &str, side: Side) -> Result<Vec<Peer>> {
        self.endpoints(topic, side, false)
    }

    /// With `is_of_dds`, the topic has the name that it has in DDS.
    fn endpoints(&self, topic: &str, side: Side, is_of_dds: bool) -> Result<Vec<Peer>> {
        let list = match side {
            Side::Publishers => rcl_get_publishers_info_by_topic,
            Side::Subscriptions => rcl_get_subscriptions_info_by_topic,
        };
        let name = c_string(topic)?;
        // SAFETY: the array is zeroed, and then has `size` entries until it is freed here.
        unsafe {
            let mut found = rmw_get_zero_initialized_topic_endpoint_info_array();
            let listed =
                list(&**self.lock(), &mut allocator(), name.as_ptr(), is_of_dds, &mut found);
            check(listed, || "read the ROS graph".into())?;
            if found.size == 0 {
                return Ok(Vec::new());
            }
            let peers =
                slice::from_raw_parts(found.info_array, found.size).iter().map(|info| Peer {
                    gid: Gid::new(&info.endpoint_gid),
                    ros_type: text(info.topic_type),
                    qos: profile(info.qos_profile),
                });
            let peers = peers.collect();
            rmw_topic_endpoint_info_array_fini(&mut found, &mut allocator());
            Ok(peers)
        }
    }
}

#[cfg(feature = "bridge")]
impl Node {
    /// Whether the graph has a server of this service, which reads its topic of requests.
    pub(crate) fn has_server(&self, service: &str) -> Result<bool> {
        Ok(!self.endpoints(&format!("rq{service}Request"), Side::Subscriptions, true)?.is_empty())
    }

    /// Every topic, or every service, with the first of its types.
    pub(crate) fn names(&self, of_services: bool) -> Result<Vec<(String, String)>> {
        // SAFETY: the lists are zeroed, and then have `names.size` entries until they are freed here.
        unsafe {
            let (mut found, node) = (rmw_get_zero_initialized_names_and_types(), self.lock());
            let listed = match of_services {
                true => rcl_get_service_names_and_types(&**node, &mut allocator(), &mut found),
                false => {
                    rcl_get_topic_names_and_types(&**node, &mut allocator(), false, &mut found)
                }
            };
            check(listed, || "read the ROS graph".into())?;
            let entry = |at: usize| {
                let types = &*found.types.add(at);
                (types.size > 0).then(|| (text(*found.names.data.add(at)), text(*types.data)))
            };
            let names = (0..found.names.size).filter_map(entry).collect();
            rcl_names_and_types_fini(&mut found);
            Ok(names)
        }
    }
}

/// Discovery gives a duration that was not set as infinite, which ROS's own check would take for a
/// demand. r2r panics on a second's worth of nanoseconds.
fn profile(mut qos: rmw_qos_profile_t) -> QosProfile {
    for time in [&mut qos.deadline, &mut qos.lifespan, &mut qos.liveliness_lease_duration] {
        let is_infinite = time.sec >= i32::MAX as u64;
        (time.sec, time.nsec) =
            if is_infinite { (0, 0) } else { (time.sec, time.nsec.min(999_999_999)) };
    }
    qos.into()
}

/// Why no message would pass from such a publisher to such a subscription, in ROS's words.
pub(crate) fn qos_conflict(publisher: &QosProfile, subscription: &QosProfile) -> Option<String> {
    let (publisher, subscription) = (publisher.clone().into(), subscription.clone().into());
    let mut verdict = rmw_qos_compatibility_type_t::RMW_QOS_COMPATIBILITY_OK;
    let mut reason = [0; 1024];
    // SAFETY: it writes the verdict, and a string that ends within the length given.
    let reason = unsafe {
        let (to, len) = (reason.as_mut_ptr(), reason.len());
        rmw_qos_profile_check_compatible(publisher, subscription, &mut verdict, to, len);
        text(reason.as_ptr())
    };
    (verdict == rmw_qos_compatibility_type_t::RMW_QOS_COMPATIBILITY_ERROR)
        .then(|| reason.replace("ERROR: ", " ").trim_matches([' ', ';']).to_lowercase())
}

/// A thread that sleeps until the graph changes. It ends when this is dropped.
pub(crate) struct GraphWatch {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
}

struct Stop {
    /// From a `Box`, and initialised.
    condition: *mut rcl_guard_condition_t,
    /// Fast DDS can lose a trigger that comes as a wait ends. SeqCst: it is set before the trigger,
    /// and read after the wait.
    is_asked: AtomicBool,
    node: Arc<Node>,
}

// SAFETY: a guard condition exists to be triggered on one thread while another waits for it.
unsafe impl Send for Stop {}
// SAFETY: as above.
unsafe impl Sync for Stop {}

impl GraphWatch {
    /// `changed` is given any error that ends the watch.
    pub(crate) fn start(
        node: &Arc<Node>,
        changed: impl Fn(Result<()>) + Send + 'static,
    ) -> Result<Self> {
        // SAFETY: the condition is zeroed, and keeps its context alive through `node`.
        let condition = unsafe {
            let mut condition = Box::new(rcl_get_zero_initialized_guard_condition());
            let options = rcl_guard_condition_get_default_options();
            check(rcl_guard_condition_init(&mut *condition, node.context.0, options), watching)?;
            Box::into_raw(condition)
        };
        let stop = Arc::new(Stop { condition, is_asked: false.into(), node: node.clone() });
        let theirs = stop.clone();
        let thread = thread::Builder::new().name("hazcat-graph".into()).spawn(move || {
            if let Err(error) = theirs.watch(|| changed(Ok(()))) {
                changed(Err(error));
            }
        });
        Ok(Self { stop, thread: Some(thread.map_err(|error| Error::ros(watching(), error))?) })
    }
}

fn watching() -> String {
    "watch the ROS graph".into()
}

impl Stop {
    fn watch(&self, changed: impl Fn()) -> Result<()> {
        // SAFETY: the set is zeroed, has room for the two conditions, which `self` keeps alive, and
        // is used by this thread alone.
        unsafe {
            let graph = rcl_node_get_graph_guard_condition(&**self.node.lock());
            let (mut set, context) = (rcl_get_zero_initialized_wait_set(), self.node.context.0);
            check(rcl_wait_set_init(&mut set, 0, 2, 0, 0, 0, 0, context, allocator()), watching)?;
            let outcome = loop {
                rcl_wait_set_clear(&mut set);
                for condition in [self.condition, graph] {
                    rcl_wait_set_add_guard_condition(&mut set, condition, ptr::null_mut());
                }
                let woken = rcl_wait(&mut set, -1);
                if woken != RCL_RET_TIMEOUT as rcl_ret_t {
                    match check(woken, watching) {
                        Ok(()) if !self.is_asked.load(SeqCst) => changed(),
                        ended => break ended,
                    }
                }
            };
            rcl_wait_set_fini(&mut set);
            outcome
        }
    }
}

impl Drop for GraphWatch {
    fn drop(&mut self) {
        self.stop.is_asked.store(true, SeqCst);
        // SAFETY: the condition is alive, and any thread may trigger it.
        unsafe { rcl_trigger_guard_condition(self.stop.condition) };
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        // SAFETY: nothing waits for it any more, and it came from a `Box`.
        unsafe { rcl_guard_condition_fini(&mut *Box::from_raw(self.condition)) };
    }
}
