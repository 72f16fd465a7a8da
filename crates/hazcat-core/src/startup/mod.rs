//! A node's settings, from its builder and from the environment.

mod ros_domain;
mod sim_time;

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{
    Clock, Error, Node, Result,
    name::{Names, Rule},
    node::directory::Directory,
};

/// Settings for a [`Node`].
///
/// ```
/// let directory = tempfile::tempdir()?;
/// let builder = hazcat::Node::builder("camera").directory(&directory);
/// let node = builder.namespace("/left").remap("info", "/calibration").build()?;
/// assert_eq!(node.name(), "/left/camera");
/// assert_eq!(node.resolve("image")?, "/left/image");
/// assert_eq!(node.resolve("~/gain")?, "/left/camera/gain");
/// assert_eq!(node.resolve("info")?, "/calibration");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeBuilder {
    name: String,
    directory: Option<PathBuf>,
    /// The outer `None` leaves it to the environment, as it does for those below.
    ros_domain: Option<Option<u32>>,
    namespace: Option<String>,
    time: Option<Time>,
    rules: Vec<Rule>,
    is_global: bool,
}

#[derive(Clone, Debug)]
enum Time {
    Simulated,
    Given(Clock),
}

impl Node {
    /// Starts a node in the default directory. See [`NodeBuilder::build`].
    pub fn new(name: &str) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Settings for a node. The name is for people to read, and need not be unique.
    pub fn builder(name: &str) -> NodeBuilder {
        let (directory, ros_domain, namespace, time, rules) = <_>::default();
        NodeBuilder {
            name: name.into(),
            directory,
            ros_domain,
            namespace,
            time,
            rules,
            is_global: true,
        }
    }
}

impl NodeBuilder {
    /// Where nodes meet. The default is `$HAZCAT_DIR`, or else `/tmp/hazcat-<uid>`.
    ///
    /// It is made if it is missing, for this user alone. To share it between users, make it first,
    /// with a group that has them all and mode 2770.
    pub fn directory(mut self, path: impl AsRef<Path>) -> Self {
        self.directory = Some(path.as_ref().into());
        self
    }

    /// Its ROS domain, or `None` to be in all of them. Nodes of different ROS domains neither meet
    /// nor conflict. The default is `$ROS_DOMAIN_ID`, or `None` if that is not set.
    pub fn ros_domain(mut self, id: impl Into<Option<u32>>) -> Self {
        self.ros_domain = Some(id.into());
        self
    }

    /// What comes before each of its names that does not start with `/`. The default is
    /// `$HAZCAT_NAMESPACE`, or else `/`.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Has the topic or service `from` mean `to`, as `from:=to` does in ROS 2.
    ///
    /// The first rule that fits a name decides. Those of `$HAZCAT_REMAP`, which has spaces between
    /// them, come after these.
    pub fn remap(mut self, from: &str, to: &str) -> Self {
        self.rules.push(Rule { from: from.into(), to: to.into() });
        self
    }

    /// Whether its [clock](Node::clock) follows the topic `/clock`, as a simulator publishes that.
    /// The default is `$HAZCAT_USE_SIM_TIME`, or else not.
    pub fn use_sim_time(mut self, is_simulated: bool) -> Self {
        self.time = Some(if is_simulated { Time::Simulated } else { Time::Given(Clock::REAL) });
        self
    }

    /// Gives it another node's clock, or that of a [`ManualClock`](crate::ManualClock).
    pub fn clock(mut self, clock: Clock) -> Self {
        self.time = Some(Time::Given(clock));
        self
    }

    /// With `false`, it ignores `$HAZCAT_NAMESPACE`, `$HAZCAT_REMAP` and `$HAZCAT_USE_SIM_TIME`. That
    /// is for a tool or a bridge, whose names are full ones already.
    pub fn use_global_settings(mut self, is_global: bool) -> Self {
        self.is_global = is_global;
        self
    }

    /// Starts the node.
    ///
    /// # Errors
    ///
    /// If a name breaks ROS 2's rules, the directory cannot be used, or one of the variables above
    /// makes no sense.
    pub fn build(mut self) -> Result<Node> {
        let global = |name| if self.is_global { variable(name) } else { String::new() };
        let time = self.time.map_or_else(|| parse_time(&global("HAZCAT_USE_SIM_TIME")), Ok)?;
        let namespace = parse_namespace(global("HAZCAT_NAMESPACE"))?;
        self.rules.extend(parse_rules(&global("HAZCAT_REMAP"))?);
        let names = Names::new(&self.name, &self.namespace.unwrap_or(namespace), &self.rules)?;
        let ros_domain = self.ros_domain.map_or_else(ros_domain::from_environment, Ok)?;
        let node = Node::start(names, ros_domain, Directory::choose(self.directory)?)?;
        let clock = match time {
            Time::Simulated => sim_time::follow(&node)?,
            Time::Given(clock) => clock,
        };
        Ok(node.with_clock(clock))
    }
}

/// One that is not set is empty.
fn variable(name: &str) -> String {
    env::var_os(name).unwrap_or_default().to_string_lossy().trim().into()
}

fn blame(variable: &str, error: Error) -> Error {
    Error::invalid(format!("in {variable}, {error}"))
}

/// This and the rules are tried on a made-up node, so that an error names the variable at fault.
fn parse_namespace(text: String) -> Result<String> {
    Names::new("node", &text, &[]).map_err(|error| blame("HAZCAT_NAMESPACE", error))?;
    Ok(text)
}

fn parse_rules(text: &str) -> Result<Vec<Rule>> {
    let parse = |rule| {
        Rule::parse(rule).ok_or_else(|| {
            Error::invalid(format!(
                "HAZCAT_REMAP has {rule:?}; write each rule as from:=to, with spaces only between rules"
            ))
        })
    };
    let rules = text.split_whitespace().map(parse).collect::<Result<Vec<_>>>()?;
    Names::new("node", "/n", &rules).map_err(|error| blame("HAZCAT_REMAP", error))?;
    Ok(rules)
}

fn parse_time(text: &str) -> Result<Time> {
    match &*text.to_lowercase() {
        "1" | "true" => Ok(Time::Simulated),
        "" | "0" | "false" => Ok(Time::Given(Clock::REAL)),
        other => Err(Error::invalid(format!(
            "HAZCAT_USE_SIM_TIME is {other:?}; set it to true or false"
        ))),
    }
}
