//! Which topics and services the user wants bridged, and how.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobMatcher};
use hazcat::limits;
use r2r::QosProfile;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Direction {
    /// From ROS to Hazcat.
    In,
    Out,
    Both,
}

/// A rule as the user wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub(super) name: String,
    pub(super) direction: Direction,
    pub(super) rate: Option<f64>,
    pub(super) depth: Option<usize>,
    #[serde(default)]
    pub(super) best_effort: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    topic: Vec<Rule>,
    #[serde(default)]
    service: Vec<ServiceRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceRule {
    name: String,
    direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sort {
    Topic,
    Service,
}

/// What a rule comes to.
#[derive(Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) qos: QosProfile,
    pub(super) period: Duration,
    /// Whether its name has no leading slash, and so lies in the bridge's namespace in ROS.
    pub(super) is_relative: bool,
}

#[derive(Default)]
pub(super) struct Rules(Vec<(GlobMatcher, Sort, Direction, Settings)>);

impl Rules {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add_service(&mut self, name: String, direction: Direction) -> Result<()> {
        self.add(
            Sort::Service,
            Rule { name, direction, rate: None, depth: None, best_effort: false },
        )
    }

    pub(super) fn add(&mut self, sort: Sort, rule: Rule) -> Result<()> {
        let Rule { name, direction, rate, depth, best_effort } = rule;
        let pattern = format!("/{}", name.strip_prefix('/').unwrap_or(&name));
        ensure!(
            pattern.chars().all(|letter| letter.is_ascii_alphanumeric() || "_/*".contains(letter))
                && !pattern[1..].split('/').any(str::is_empty),
            "{name:?} can fit no topic: use ASCII letters, digits, `_` and `*`, \
             with single slashes between the parts"
        );
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?;
        ensure!(
            rate.is_none_or(|rate| rate >= 1e-6),
            "the rate of {name:?} must be above zero; leave it out for no limit"
        );
        let depth = depth.unwrap_or(10);
        ensure!(
            (1..=limits::DEPTH).contains(&depth),
            "the depth of {name:?} must be from 1 to {}",
            limits::DEPTH
        );
        let qos = QosProfile::default().keep_last(depth);
        let settings = Settings {
            qos: if best_effort { qos.best_effort() } else { qos.reliable() },
            period: rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip())),
            is_relative: !name.starts_with('/'),
        };
        self.0.push((glob.compile_matcher(), sort, direction, settings));
        Ok(())
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<()> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        self.parse(&text).with_context(|| format!("in {path:?}"))
    }

    fn parse(&mut self, text: &str) -> Result<()> {
        let File { topic, service } = toml::from_str(text)?;
        topic.into_iter().try_for_each(|rule| self.add(Sort::Topic, rule))?;
        service.into_iter().try_for_each(|rule| self.add_service(rule.name, rule.direction))
    }

    /// How to carry a topic or a service in or out, if at all. As in ROS, a part that begins with `_` hides it
    /// from patterns.
    pub(super) fn find(&self, sort: Sort, topic: &str, way: Direction) -> Option<&Settings> {
        let fits = |glob: &GlobMatcher| {
            glob.is_match(topic) && (!topic.contains("/_") || glob.glob().glob().contains("/_"))
        };
        let mut rules = self.0.iter();
        let rule = rules.find(|(glob, its, direction, _)| {
            *its == sort && [way, Direction::Both].contains(direction) && fits(glob)
        });
        rule.map(|(.., settings)| settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"
[[topic]]
name = "camera/*"
direction = "out"
rate = 4
best_effort = true

[[topic]]
name = "/**"
direction = "both"
depth = 3
"#;

    fn parse(text: &str) -> Result<Rules> {
        let mut rules = Rules::default();
        rules.parse(text).map(|()| rules)
    }

    #[test]
    fn the_first_rule_that_fits_decides_however_the_file_was_saved() {
        let qos = QosProfile::default();
        let camera = Settings {
            qos: qos.clone().best_effort(),
            period: Duration::from_millis(250),
            is_relative: true,
        };
        let rest = Settings { qos: qos.keep_last(3), period: Duration::ZERO, is_relative: false };
        for text in [FILE.into(), format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
            let rules = parse(&text).unwrap();
            assert_eq!(rules.find(Sort::Topic, "/camera/left", Direction::Out), Some(&camera));
            assert_eq!(rules.find(Sort::Topic, "/camera/left", Direction::In), Some(&rest));
            assert_eq!(rules.find(Sort::Topic, "/camera/left/raw", Direction::Out), Some(&rest));
            assert_eq!(rules.find(Sort::Topic, "/_hidden/topic", Direction::Out), None);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            ("rate = 4", "rat = 4", "unknown field `rat`"),
            ("rate = 4", "rate = 0", "must be above zero"),
            ("rate = 4", "rate = nan", "must be above zero"),
            ("depth = 3", "depth = 5000", "from 1 to 4096"),
            ("\"out\"", "\"outward\"", "expected one of `in`, `out`, `both`"),
            ("camera/*", "camera/.*", "can fit no topic"),
            ("camera/*", "camera/", "can fit no topic"),
            ("[[topic]]\nname = \"/**\"", "[[topics]]\nname = \"/**\"", "expected `topic`"),
        ];
        for (right, wrong, words) in cases {
            let error = parse(&FILE.replace(right, wrong)).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
