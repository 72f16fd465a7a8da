//! `hazcat call`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hazcat::{MessageType, Node, Untyped};

use crate::{
    echo::text::{Printer, SHOWN},
    options, output, topics, values,
};

/// Call a service once, and print its response
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat call /reset
  hazcat call /lamp --value '{data: true}' --json")]
pub struct Args {
    #[arg(value_parser = options::topic)]
    service: String,
    /// The request's fields. Those that are left out get their defaults
    #[arg(long, value_name = "YAML", default_value = "{}", allow_hyphen_values = true)]
    value: String,
    /// How long to wait for the server and its response
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = options::interval)]
    timeout: Duration,
    /// Print long lists in full
    #[arg(long)]
    full: bool,
    /// Print the response as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (value, end) = (values::parse(&self.value)?, Instant::now() + self.timeout);
        let node = crate::node("hazcat_call")?;
        let [request, response] = self.types(&node, end)?;
        let parts = values::encode(&values::of(&request)?, &value)?;
        let answer = values::of(&response)?;

        let client =
            node.client::<Untyped, Untyped>(&self.service).message_types(request, response);
        let client = client.build()?;
        client.wait_for_server(end - Instant::now())?;
        let mut loan = client.loan_sized(parts.info, parts.body.len())?;
        loan.data_mut().copy_from_slice(&parts.body);
        *loan.header_mut() = parts.header;
        let response = client.call(loan, end - Instant::now())?;
        let value = answer.decode(response.data()).context("the response is damaged")?;
        match self.json {
            true => output::print_json(&value),
            false => {
                output::print(Printer::lines(&value, if self.full { usize::MAX } else { SHOWN }))
            }
        }
    }

    /// The types of the request and the response, once some endpoint of the service tells them.
    fn types(&self, node: &Node, end: Instant) -> Result<[MessageType; 2]> {
        let found = topics::watch_until(node, end, |survey| {
            let all = crate::services::services(survey, true);
            let service = all.iter().find(|service| service.name == self.service)?;
            Some([service.request?.clone(), service.response?.clone()])
        })?;
        found.with_context(|| {
            format!(
                "{} has no server; start it, or see `hazcat services` for its name",
                self.service
            )
        })
    }
}
