//! Zenoh's settings, which never reach further than the user has asked.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use zenoh::{Config, Session, Wait};

use crate::wire;

/// How long a connection may be silent before it counts as broken.
const LEASE_MS: u32 = 4000;

/// The files of mutual TLS.
pub struct Tls {
    /// The certificate of the authority that has signed every machine's.
    pub authority: PathBuf,
    /// This machine's certificate.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// Where a link listens and connects.
pub struct Network {
    /// Zenoh's endpoints, such as `tcp/10.0.0.1:7447`.
    pub listen: Vec<String>,
    /// The same.
    pub connect: Vec<String>,
    /// The files for `tls/` endpoints.
    pub tls: Option<Tls>,
    /// Allows what is neither on loopback nor under mutual TLS.
    pub is_insecure: bool,
    /// Whether it passes on what other links exchange.
    pub is_relay: bool,
    /// A Zenoh configuration file, to which the above add.
    pub config: Option<PathBuf>,
}

/// Zenoh's errors end with the place in its source.
pub(crate) fn plain(error: impl ToString) -> anyhow::Error {
    let text = error.to_string();
    let is_place = |word: &&str| word.starts_with('/') && word.contains(".rs:");
    let words = Vec::from_iter(text.split(' ').filter(|word| !is_place(word)));
    anyhow!("{}", words.join(" ").trim_end_matches(" at"))
}

fn get(config: &Config, key: &str) -> Value {
    let text = config.get_json(key).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

fn set(config: &mut Config, key: &str, value: Value) -> Result<()> {
    config.insert_json5(key, &value.to_string()).map_err(plain)
}

/// Every string in a list of endpoints, which may have one list for each of Zenoh's modes.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(all) => all.iter().flat_map(strings).collect(),
        Value::Object(all) => {
            let lists = all.iter().filter(|(key, _)| *key != "strategy");
            lists.flat_map(|(_, value)| strings(value)).collect()
        }
        _ => Vec::new(),
    }
}

fn has_true(value: &Value) -> bool {
    *value == true || value.as_object().is_some_and(|modes| modes.values().any(has_true))
}

impl Network {
    pub(crate) fn open(&self) -> Result<Session> {
        let config = self.config()?;
        if !self.is_insecure {
            check_security(&config)?;
        }
        let cure = "cannot start; see that each address to listen on is this machine's, and free";
        zenoh::open(config).wait().map_err(plain).context(cure)
    }

    fn config(&self) -> Result<Config> {
        let read = |path: &Path| {
            Config::from_file(path).map_err(plain).with_context(|| format!("cannot use {path:?}"))
        };
        let (zenohs, given) = (Config::default(), self.config.as_deref().map(read).transpose()?);
        let mut config = given.unwrap_or_default();
        let retry =
            json!({"period_init_ms": 100, "period_max_ms": 1000, "period_increase_factor": 2});
        for (key, ours) in [
            // Routers pass messages on, so any network of links works.
            ("mode", json!(if self.is_relay { "router" } else { "peer" })),
            ("listen/endpoints", json!([])),
            ("scouting/multicast/enabled", json!(false)),
            ("scouting/gossip/enabled", json!(false)),
            ("timestamping/enabled", json!(false)),
            ("connect/retry", retry),
            ("transport/unicast/max_links", json!(4)),
            ("transport/link/tx/lease", json!(LEASE_MS)),
            ("transport/link/rx/max_message_size", json!(wire::LARGEST_PACKET)),
        ] {
            if get(&config, key) == get(&zenohs, key) {
                set(&mut config, key, ours)?;
            }
        }

        // Large messages get a connection of their own, so that no small one waits behind them.
        let for_each_lane = |endpoint: &String| match endpoint.contains(['?', '#']) {
            true => vec![endpoint.clone()],
            false => vec![format!("{endpoint}?prio=1-5"), format!("{endpoint}?prio=6-7")],
        };
        let connect = Vec::from_iter(self.connect.iter().flat_map(for_each_lane));
        for (key, added) in [("listen/endpoints", &self.listen), ("connect/endpoints", &connect)] {
            if !added.is_empty() {
                let known = get(&config, key);
                let all = strings(&known).into_iter().chain(added.iter().map(|it| &**it));
                let cure = || "write each endpoint as tcp/ADDRESS:PORT or tls/NAME:PORT";
                set(&mut config, key, all.collect()).with_context(cure)?;
            }
        }
        if let Some(Tls { authority, certificate, key }) = &self.tls {
            for (setting, file) in [
                ("root_ca_certificate", authority),
                ("listen_certificate", certificate),
                ("connect_certificate", certificate),
                ("listen_private_key", key),
                ("connect_private_key", key),
            ] {
                // Zenoh would only try a connection again and again, in silence.
                let text = std::fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
                let is_pem = text.windows(11).any(|start| start == b"-----BEGIN ");
                ensure!(is_pem, "{file:?} is not in PEM format; convert it with openssl");
                set(
                    &mut config,
                    &format!("transport/link/tls/{setting}"),
                    serde_json::to_value(file)?,
                )?;
            }
            set(&mut config, "transport/link/tls/enable_mtls", json!(true))?;
        }
        Ok(config)
    }
}

fn check_security(config: &Config) -> Result<()> {
    const CURE: &str = "or, on a network that you trust, pass --insecure";
    // Zenoh also trusts the public authorities, so a name that is not checked lets anyone in.
    let is_mutual = get(config, "transport/link/tls/enable_mtls") == true
        && get(config, "transport/link/tls/verify_name_on_connect") != false;
    for key in ["listen/endpoints", "connect/endpoints"] {
        for endpoint in strings(&get(config, key)) {
            let (protocol, rest) = endpoint.split_once('/').unwrap_or_default();
            let address = rest.split(['?', '#']).next().unwrap_or_default();
            let is_local = address.starts_with("localhost:")
                || address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
            let is_changed = ["enable_mtls", "verify_name"].iter().any(|it| rest.contains(it));
            let is_secure = protocol == "tls" && is_mutual && !is_changed;
            ensure!(
                is_local || is_secure,
                "whoever reaches {protocol}/{address} could read and send every message; use tls/ with \
                 --ca, --cert and --key, {CURE}"
            );
        }
    }
    let scouts = ["multicast", "gossip"].map(|it| get(config, &format!("scouting/{it}/enabled")));
    let is_only_tls = is_mutual && get(config, "transport/link/protocols") == json!(["tls"]);
    ensure!(
        is_only_tls || !scouts.iter().any(has_true),
        "with scouting it would connect to anyone; set transport/link/protocols to [\"tls\"] with \
         mutual TLS, {CURE}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(listen: &[&str]) -> Config {
        let listen = listen.iter().map(|it| it.to_string()).collect();
        let network = Network {
            listen,
            connect: Vec::new(),
            tls: None,
            is_insecure: false,
            is_relay: true,
            config: None,
        };
        network.config().unwrap()
    }

    #[test]
    fn by_default_nothing_listens_or_scouts() {
        let config = config(&[]);
        assert_eq!(get(&config, "listen/endpoints"), json!([]));
        assert_eq!(get(&config, "scouting/multicast/enabled"), false);
        assert_eq!(get(&config, "scouting/gossip/enabled"), false);
    }

    #[test]
    fn only_loopback_and_mutual_tls_are_secure() {
        let is_secure = |endpoint, is_mutual| {
            let mut config = config(&[endpoint]);
            set(&mut config, "transport/link/tls/enable_mtls", json!(is_mutual)).unwrap();
            check_security(&config).is_ok()
        };
        for local in ["tcp/127.0.0.1:1", "tcp/[::1]:1", "tcp/localhost:1?prio=1-2"] {
            assert!(is_secure(local, false), "{local}");
        }
        for open in ["tcp/0.0.0.0:1", "tcp/[::]:1", "tcp/127.0.0.1.test:1", "tcp/localhost.test:1"]
        {
            assert!(!is_secure(open, true), "{open}");
        }
        assert!(is_secure("tls/robot:1", true) && !is_secure("tls/robot:1", false));
        assert!(!is_secure("tls/robot:1#enable_mtls=false", true));
        assert!(!is_secure("tls/robot:1#verify_name_on_connect=false", true));
    }
}
