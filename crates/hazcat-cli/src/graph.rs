//! `hazcat graph`.

use std::ptr;

use anyhow::Result;
use hazcat::{DomainId, Role, Survey};
use serde::Serialize;

use crate::{output, topics::topics};

/// The first is the host's. They are light, to go behind black text.
const COLOURS: [&str; 6] = ["#cfe2f3", "#b6e3a8", "#ffd9a0", "#e0c8f0", "#fff2a8", "#a8e6e2"];
const COPY_COLOUR: &str = "#d62728";

/// Draw the nodes and topics, coloured by domain, with each copy marked
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat graph | dot -Tsvg > graph.svg
  hazcat graph --format mermaid")]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Format::Dot)]
    format: Format,
    /// Include hidden topics
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Dot,
    Mermaid,
}

#[derive(Default, Serialize)]
struct Graph {
    vertices: Vec<Vertex>,
    edges: Vec<Edge>,
}

#[derive(Serialize)]
struct Vertex {
    id: String,
    is_topic: bool,
    name: String,
    /// A topic's publishers', or a node's: its device's, if it uses one.
    domain: String,
    #[serde(skip)]
    colour: &'static str,
}

#[derive(Serialize)]
struct Edge {
    from: String,
    to: String,
    /// From where to where, if it costs one.
    copy: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let graph = Graph::of(&crate::topics::survey(&crate::node("hazcat_graph")?)?, self.all);
        match self.format {
            _ if self.json => output::print_json(&graph),
            Format::Dot => output::print(graph.dot()),
            Format::Mermaid => output::print(graph.mermaid()),
        }
    }
}

impl Graph {
    fn of(survey: &Survey, all: bool) -> Self {
        let (mut graph, topics) = (Self::default(), topics(survey, all));
        let mut domains = vec![DomainId::HOST];
        let mut vertex = |id, is_topic, name: &str, domain| {
            if !domains.contains(&domain) {
                domains.push(domain);
            }
            let colour = match domains.iter().position(|&known| known == domain) {
                Some(index @ 1..) => COLOURS[1 + (index - 1) % (COLOURS.len() - 1)],
                _ => COLOURS[0],
            };
            Vertex { id, is_topic, name: name.into(), domain: output::domain(domain), colour }
        };
        for (index, node) in survey.nodes.iter().enumerate() {
            let (id, mut domain) = (format!("n{index}"), None);
            for (number, topic) in topics.iter().enumerate() {
                for (_, endpoint) in topic.peers().filter(|(its, _)| ptr::eq(*its, node)) {
                    domain = domain.filter(|it: &DomainId| !it.is_host()).or(Some(endpoint.domain));
                    let (ours, theirs) = (id.clone(), format!("t{number}"));
                    if endpoint.role == Role::Publisher {
                        graph.edges.push(Edge { from: ours, to: theirs, copy: None });
                        continue;
                    }
                    let sources: Vec<_> =
                        topic.copied_from(endpoint).into_iter().map(output::domain).collect();
                    let copy = (!sources.is_empty()).then(|| {
                        format!("{} to {}", sources.join(", "), output::domain(endpoint.domain))
                    });
                    graph.edges.push(Edge { from: theirs, to: ours, copy });
                }
            }
            graph.vertices.extend(domain.map(|domain| vertex(id, false, &node.name, domain)));
        }
        for (number, topic) in topics.iter().enumerate() {
            let domain = topic.domains().first().copied().unwrap_or(DomainId::HOST);
            graph.vertices.push(vertex(format!("t{number}"), true, topic.name, domain));
        }
        graph
    }

    fn dot(&self) -> String {
        let quote = |text: &str| {
            output::escape(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
        };
        let mut text = "digraph hazcat {\n  rankdir=LR;\n  node [style=filled];\n".to_owned();
        for Vertex { id, is_topic, name, domain, colour } in &self.vertices {
            let shape = if *is_topic { "box" } else { "ellipse" };
            let label = format!("{}\\n{}", quote(name), quote(domain));
            text +=
                &format!("  {id} [label=\"{label}\", shape={shape}, fillcolor=\"{colour}\"];\n");
        }
        for Edge { from, to, copy } in &self.edges {
            let mark = copy.as_deref().map(quote).map(|copy| {
                format!(" [label=\"copy: {copy}\", style=bold, color=\"{COPY_COLOUR}\"]")
            });
            text += &format!("  {from} -> {to}{};\n", mark.unwrap_or_default());
        }
        text + "}"
    }

    fn mermaid(&self) -> String {
        // An underscore could start Markdown's emphasis, so it too is written as an entity.
        let quote = |text: &str| -> String {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "/:, ".contains(c);
            let each = |c| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) };
            output::escape(text).chars().map(each).collect()
        };
        let mut text = "flowchart LR".to_owned();
        for Vertex { id, is_topic, name, domain, colour } in &self.vertices {
            let (open, close) = if *is_topic { ("[", "]") } else { ("([", "])") };
            text += &format!("\n  {id}{open}\"{}<br>{}\"{close}", quote(name), quote(domain));
            text += &format!("\n  style {id} fill:{colour},color:#000");
        }
        for (index, Edge { from, to, copy }) in self.edges.iter().enumerate() {
            text += &match copy.as_deref().map(quote) {
                Some(copy) => format!(
                    "\n  {from} ==>|\"copy: {copy}\"| {to}\n  linkStyle {index} stroke:{COPY_COLOUR}"
                ),
                None => format!("\n  {from} --> {to}"),
            };
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_within_its_label() {
        let (name, domain) = ("a\"]\n<b>\\".into(), "host".into());
        let vertex = Vertex { id: "n0".into(), is_topic: false, name, domain, colour: "#fff" };
        let graph = Graph { vertices: vec![vertex], edges: Vec::new() };
        assert!(graph.dot().contains(r#"n0 [label="a\"]\\n<b>\\\nhost", shape"#));
        assert!(graph.mermaid().contains(r#"n0(["a#34;#93;#92;n#60;b#62;#92;<br>host"])"#));
    }
}
