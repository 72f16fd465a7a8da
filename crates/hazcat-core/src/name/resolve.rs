//! A node's namespace and remappings, by the rules of ROS 2.

use super::{check_name, topic_name};
use crate::{Error, Result};

/// `from:=to`, as the user wrote it.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) from: String,
    pub(crate) to: String,
}

/// What a name is for. A rule may be for one of these alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NameOf {
    Topic,
    Service,
}

#[derive(Debug)]
pub(crate) struct Names {
    /// The node's own name: as it was given, or within its namespace if it has one.
    pub(crate) node: String,
    /// Empty for the root, and else with a leading slash.
    namespace: String,
    /// Each with its two names expanded.
    rules: Vec<(Option<NameOf>, String, String)>,
}

impl Rule {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (from, to) = text.split_once(":=")?;
        (!from.is_empty() && !to.is_empty()).then(|| Self { from: from.into(), to: to.into() })
    }

    /// The one node that it is for, if its left side begins with that and a colon.
    fn node(&self) -> Option<&str> {
        self.from.split_once(':').filter(|(_, rest)| !rest.starts_with("//")).map(|(node, _)| node)
    }

    /// The rest of its left side, unless it is for another node.
    fn left_for(&self, node: &str) -> Option<&str> {
        match self.node() {
            Some(only) => (only == last_part(node)).then(|| &self.from[only.len() + 1..]),
            None => Some(&self.from),
        }
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

impl Names {
    pub(crate) fn new(node: &str, namespace: &str, rules: &[Rule]) -> Result<Self> {
        const NODE: [&str; 2] = ["__node", "__name"];
        const NAMESPACE: [&str; 1] = ["__ns"];
        let setting = |node: &str, keys: &[&str]| {
            let sets = |rule: &&Rule| rule.left_for(node).is_some_and(|it| keys.contains(&it));
            rules.iter().find(sets).map(|rule| &*rule.to)
        };
        check_name(node)?;
        if let Some(Rule { from, .. }) =
            rules.iter().find(|it| it.node().is_some_and(|it| it.contains('/')))
        {
            let rule = "before the colon, give only the last part of a node's name";
            return Err(Error::Name { name: from.clone(), rule });
        }
        // A name may come with a namespace of its own, which stays unless another is set.
        let own_namespace = &node[..node.len() - last_part(node).len()];
        let node = setting(node, &NODE).unwrap_or(last_part(node));
        let namespace = match setting(node, &NAMESPACE).unwrap_or(namespace) {
            "" | "/" => String::new(),
            other => topic_name(other)?,
        };
        let full = match &*namespace {
            "" => format!("{own_namespace}{node}"),
            namespace => format!("{namespace}/{node}"),
        };
        check_name(&full)?;

        let mut names = Self { node: full, namespace, rules: Vec::new() };
        for (from, Rule { to, .. }) in rules.iter().filter_map(|it| Some((it.left_for(node)?, it)))
        {
            let (only, from) = match from.split_once("://") {
                _ if NODE.contains(&from) || NAMESPACE.contains(&from) => continue,
                Some(("rostopic", name)) => (Some(NameOf::Topic), name),
                Some(("rosservice", name)) => (Some(NameOf::Service), name),
                _ => (None, from),
            };
            names.rules.push((only, names.expand(from)?, names.expand(to)?));
        }
        Ok(names)
    }

    pub(crate) fn namespace(&self) -> &str {
        if self.namespace.is_empty() { "/" } else { &self.namespace }
    }

    /// The full name that `name` stands for. A rule's result is not remapped again.
    pub(crate) fn resolve(&self, name: &str, of: NameOf) -> Result<String> {
        let full = self.expand(name)?;
        let fits = |(only, from, _): &&(Option<NameOf>, String, String)| {
            *from == full && only.is_none_or(|only| only == of)
        };
        Ok(self.rules.iter().find(fits).map(|(_, _, to)| to.clone()).unwrap_or(full))
    }

    fn expand(&self, name: &str) -> Result<String> {
        let name = name.replace("{node}", last_part(&self.node));
        let name = name.replace("{namespace}", self.namespace()).replace("{ns}", self.namespace());
        match name.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                topic_name(&format!("{}{rest}", self.node))
            }
            Some(_) => Err(Error::Name { name, rule: "put `/` after `~`" }),
            None if name.starts_with('/') => topic_name(&name),
            // As it was written first, for the error to show that.
            None => {
                check_name(&name).and_then(|()| topic_name(&format!("{}/{name}", self.namespace)))
            }
        }
    }
}
