//! `hazcat link`.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hazcat_link::{Direction, Link, Network, Settings, Tls};

use crate::{interrupt::Interrupt, options, output, pattern::Pattern};

/// Make several machines one bus, over Zenoh. Run one on each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat link --listen tcp/10.0.0.1:7447 --insecure
  hazcat link --connect tcp/10.0.0.1:7447 --insecure --rate '/camera/**=5'
  hazcat link --listen tls/0.0.0.0:7447 --ca ca.pem --cert robot.pem --key robot.key \\
      --export '/camera/**' --import /cmd_vel")]
pub struct Args {
    /// Where other links may connect: tcp/ADDRESS:PORT or tls/ADDRESS:PORT
    #[arg(long, value_name = "ENDPOINT")]
    listen: Vec<String>,
    /// Another link, or a Zenoh router. It is tried until it answers, and again after each failure
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
    /// For mutual TLS: the certificate of the authority that has signed every machine's
    #[arg(long, value_name = "FILE", requires_all = ["cert", "key"])]
    ca: Option<PathBuf>,
    /// This machine's certificate
    #[arg(long, value_name = "FILE", requires = "ca")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "ca")]
    key: Option<PathBuf>,
    /// Go beyond loopback without mutual TLS. Whoever reaches it can read and send every message
    #[arg(long)]
    insecure: bool,
    /// A Zenoh configuration, in JSON5 or YAML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Meet only links that have this name too, as when several robots share a router
    #[arg(long, value_name = "NAME", default_value = "default")]
    group: String,
    /// Topics that other machines may read, and services that they may call. With this or --import, no others cross
    #[arg(long, value_name = "PATTERN", value_parser = Pattern::parse)]
    export: Vec<Pattern>,
    /// Those that this machine takes from others
    #[arg(long, value_name = "PATTERN", value_parser = Pattern::parse)]
    import: Vec<Pattern>,
    /// Those that never cross
    #[arg(long, value_name = "PATTERN", value_parser = Pattern::parse)]
    exclude: Vec<Pattern>,
    /// The most messages a second that cross from each publisher of these topics
    #[arg(long, value_name = "PATTERN=HZ", value_parser = rate)]
    rate: Vec<(Pattern, Duration)>,
    /// The largest message that crosses
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = options::size)]
    max_size: u64,
    /// The most messages a second that it takes from one machine
    #[arg(long, value_name = "N", default_value = "50000", value_parser = options::count)]
    max_rate: u64,
}

fn rate(text: &str) -> Result<(Pattern, Duration), String> {
    let (pattern, hertz) = text.rsplit_once('=').ok_or("give such as '/camera/**=5'")?;
    let period = options::positive(hertz).map(|hertz| (1.0 / hertz).min(86_400.0))?;
    Ok((Pattern::parse(pattern)?, Duration::from_secs_f64(period)))
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { listen, connect, config, export, import, exclude, rate, .. } = self;
        ensure!(
            !listen.is_empty() || !connect.is_empty() || config.is_some(),
            "it would meet no other link; give --listen, --connect or --config"
        );
        let tls = self.ca.zip(self.cert).zip(self.key);
        let tls = tls.map(|((authority, certificate), key)| Tls { authority, certificate, key });
        // It cannot filter what it only passes on, so with a filter it passes on nothing.
        let is_relay = export.is_empty() && import.is_empty() && exclude.is_empty();
        let is_insecure = self.insecure;
        let network = Network { listen, connect, tls, is_insecure, is_relay, config };
        let rule = move |name: &str, direction| {
            let fits = |patterns: &[Pattern]| patterns.iter().any(|it| it.fits(name));
            let chosen = if direction == Direction::Export { &export } else { &import };
            let is_chosen = fits(chosen) || (export.is_empty() && import.is_empty());
            let periods = rate.iter().filter(|(pattern, _)| pattern.fits(name)).map(|it| it.1);
            (is_chosen && !fits(&exclude)).then(|| periods.max().unwrap_or_default())
        };
        let settings = Settings {
            group: self.group,
            rule: Box::new(rule),
            max_size: self.max_size as usize,
            max_rate: self.max_rate,
            report: Box::new(output::notice),
        };
        let interrupt = Interrupt::catch()?;
        let _link = Link::start(crate::node("hazcat_link")?, network, settings)?;
        output::notice("waiting for other links");
        match interrupt.sleep_until(Instant::now(), f64::INFINITY) {
            Err(_) if interrupt.has_come() => Ok(()),
            outcome => outcome,
        }
    }
}
