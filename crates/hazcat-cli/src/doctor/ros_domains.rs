//! Endpoints of one topic that `ROS_DOMAIN_ID` keeps apart.

use std::collections::BTreeSet;

use hazcat::Survey;

use super::{Level, Report};
use crate::topics::{Topic, meet, topics};

/// `ours` is the ROS domain of this command, and so of others in the same shell.
pub fn check(survey: &Survey, wanted: Option<&str>, ours: Option<u32>, report: &mut Report) {
    let level = if wanted.is_some() { Level::Problem } else { Level::Warning };
    let cure = "give both the same ROS_DOMAIN_ID; a ROS node without one is in domain 0";
    for Topic { name, publishers, subscribers } in topics(survey, wanted.is_some()) {
        if wanted.is_some_and(|wanted| wanted != name) || publishers.is_empty() {
            continue;
        }
        let domains: BTreeSet<_> = publishers.iter().map(|(node, _)| node.ros_domain).collect();
        let listed = Vec::from_iter(domains.iter().flatten().map(u32::to_string)).join(" and ");
        let mut explain = |level, who: &str, domain: Option<u32>| {
            if let Some(id) = domain.filter(|_| !domains.iter().any(|&theirs| meet(domain, theirs)))
            {
                let message = format!(
                    "{who} is in ROS domain {id}, and {name} is published only in ROS domain {listed}"
                );
                report.add(level, "ros-domain", message, cure);
            }
        };
        for (node, _) in &subscribers {
            explain(level, &format!("node {:?}", node.name), node.ros_domain);
        }
        if wanted.is_some() {
            explain(Level::Warning, "this shell", ours);
        }
    }
}
