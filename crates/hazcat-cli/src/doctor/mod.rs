//! `hazcat doctor`.

mod elsewhere;
mod machine;
mod peers;
mod ros_domains;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::{
    options,
    output::{self, escape},
};

/// Check the set-up, and explain why a topic is silent
///
/// It exits with 1 if it finds a problem. Warnings do not count.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat doctor
  hazcat doctor /camera/image")]
pub struct Args {
    /// The topic to explain. Without one it checks them all, and the GPUs
    #[arg(value_parser = options::topic)]
    topic: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    /// A word for programs to match.
    check: &'static str,
    message: String,
    cure: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    findings: Vec<Finding>,
}

impl Report {
    fn ok(&mut self, check: &'static str, message: String) {
        self.findings.push(Finding { level: Level::Ok, check, message, cure: None });
    }

    fn add(&mut self, level: Level, check: &'static str, message: String, cure: impl Into<String>) {
        // Both ends of a link may tell the same.
        if !self.findings.iter().any(|known| known.message == message) {
            self.findings.push(Finding { level, check, message, cure: Some(cure.into()) });
        }
    }

    /// The library's errors give the cure after a semicolon.
    fn add_error(&mut self, level: Level, check: &'static str, error: &hazcat::Error, or: &str) {
        let text = error.to_string();
        let (message, cure) = text.split_once("; ").unwrap_or((&text, or));
        self.add(level, check, message.into(), cure);
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for Finding { level, message, cure, .. } in &self.findings {
            let mut label = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            for line in message.split('\n') {
                lines.push(format!("{:9}{}", std::mem::take(&mut label), escape(line)));
            }
            lines.extend(cure.iter().map(|cure| format!("{:9}cure: {}", "", escape(cure))));
        }
        lines.join("\n")
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (mut report, topic) = (Report::default(), self.topic.as_deref());
        machine::limits(&mut report);
        let mut wants_gpus = topic.is_none();
        match crate::node("hazcat_doctor").and_then(|node| Ok((node.survey()?, node))) {
            Ok((survey, node)) => {
                machine::directory(node.directory(), &mut report)?;
                peers::check(&survey, topic, &mut report);
                ros_domains::check(&survey, topic, node.ros_domain(), &mut report);
                elsewhere::check(node.directory(), &survey, topic, &mut report);
                let mut endpoints = survey.endpoints(topic.unwrap_or_default());
                wants_gpus |= endpoints.any(|(_, it)| it.domain.family() == "cuda");
            }
            Err(error @ hazcat::Error::Invalid { .. }) => {
                report.add_error(Level::Problem, "ros-domain", &error, "unset ROS_DOMAIN_ID");
            }
            Err(error) => {
                let cure = "set HAZCAT_DIR to a directory that this user can write";
                report.add_error(Level::Problem, "directory", &error, cure);
            }
        }
        if wants_gpus {
            machine::gpus(&mut report);
        }
        if self.json { output::print_json(&report) } else { output::print(report.text()) }?;
        let problems = report.findings.iter().filter(|it| it.level == Level::Problem).count();
        ensure!(problems == 0, "found {}", output::plural(problems as u64, "problem"));
        Ok(())
    }
}
