//! `hazcat type`.

use anyhow::Result;
use hazcat::schema::{Schema, full_name};
use hazcat_cdr::{Catalog, type_hash};
use serde_json::json;

use crate::{output, topics};

/// Print the definition of a record, with those of the records within it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat type geometry_msgs/msg/Twist
  hazcat type std_srvs/srv/SetBool")]
pub struct Args {
    /// A type that a node here uses, a sourced ROS has, or that is standard
    name: String,
    /// Print it as JSON, with its type hash
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let name = full_name(&self.name)?;
        // `std_srvs/SetBool` can only mean the service.
        let service = self.name.replacen('/', "/srv/", 1);
        let has = |name: &str| Catalog::installed().schema(name).is_ok();
        let name = if !has(&name) && has(&format!("{service}_Request")) { service } else { name };
        let is_service =
            name.contains("/srv/") && !name.rsplit('/').next().unwrap_or("").contains('_');
        let halves: &[_] = if is_service { &["_Request", "_Response"] } else { &[""] };
        let survey = topics::survey(&crate::node("hazcat_type")?)?;
        let endpoints = survey.nodes.iter().flat_map(|node| &node.endpoints);
        let in_use = endpoints.filter_map(|endpoint| endpoint.message_type.as_ref());
        let in_use: Vec<_> = in_use.filter_map(|it| Schema::of(it)?.ok()).collect();
        let find = |half: &&str| {
            let name = format!("{name}{half}");
            match in_use.iter().find(|schema| schema.get(&name).is_some()) {
                Some(user) => Schema::resolve(&name, |part| {
                    Ok(user.get(part).expect("it has all that it uses").clone())
                }),
                None => Catalog::installed().schema(&name),
            }
        };
        let schemas = halves.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        if self.json {
            return schemas.iter().try_for_each(|schema| {
                let (name, definition) = (&schema.root().name, schema.to_string());
                output::print_json(
                    &json!({ "name": name, "hash": type_hash(schema), "definition": definition }),
                )
            });
        }
        let text = schemas.iter().map(Schema::to_string).collect::<Vec<_>>().join("---\n");
        output::print(text.lines().map(output::escape).collect::<Vec<_>>().join("\n"))
    }
}
