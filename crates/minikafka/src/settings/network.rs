//! Roles, voters and listeners, which only make sense together.

use super::sources::Values;
use anyhow::{Context, Result, bail, ensure};
use minikafka_node::NodeConfig;
use minikafka_types::NodeId;
use minikafka_types::text::{host_and_port, list};

pub fn address(text: &str) -> std::result::Result<String, String> {
    let valid = host_and_port(text.trim()).is_some_and(|(host, _)| !host.is_empty());
    valid.then(|| text.trim().into()).ok_or_else(|| "expected HOST:PORT, such as 127.0.0.1:9092".into())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub for_controllers: bool,
}

impl Listener {
    fn is_wildcard(&self) -> bool {
        ["", "0.0.0.0", "::"].contains(&self.host.as_str())
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    pub fn address(&self) -> String {
        let host = if self.host.is_empty() { "0.0.0.0" } else { &self.host };
        if host.contains(':') { format!("[{host}]:{}", self.port) } else { format!("{host}:{}", self.port) }
    }
}

fn listeners(values: &Values, key: &str, controller_names: &[String]) -> Result<Vec<Listener>> {
    let mut listeners = Vec::<Listener>::new();
    for item in values.list(key) {
        let parts =
            item.split_once("://").and_then(|(name, address)| Some((name.to_uppercase(), host_and_port(address)?)));
        let valid = parts.filter(|(name, (_, port))| !name.is_empty() && *port > 0);
        let (name, (host, port)) =
            valid.with_context(|| format!("{key} must be a list of NAME://HOST:PORT, but has {item:?}"))?;
        ensure!(listeners.iter().all(|other| other.name != name), "{key} names {name} twice");
        listeners.push(Listener { for_controllers: controller_names.contains(&name), name, host: host.into(), port });
    }
    Ok(listeners)
}

fn voters(values: &Values) -> Result<Vec<(NodeId, String)>> {
    let mut voters = Vec::new();
    for item in values.list("controller.quorum.voters") {
        let parts = item.split_once('@').and_then(|(id, address)| {
            Some((id.parse().ok().filter(|id| *id >= 0).map(NodeId)?, self::address(address).ok()?))
        });
        let (id, address) = parts
            .with_context(|| format!("controller.quorum.voters must be a list of ID@HOST:PORT, but has {item:?}"))?;
        ensure!(
            voters.iter().all(|(other, at)| *other != id && *at != address),
            "controller.quorum.voters repeats the id or address of {item}"
        );
        voters.push((id, address));
    }
    voters.sort();
    Ok(voters)
}

/// What a node is in the quorum.
struct ControllerRole {
    is_controller: bool,
    /// Its own address among the voters.
    own_entry: Option<String>,
}

fn roles_and_quorum(values: &Values, config: &mut NodeConfig) -> Result<ControllerRole> {
    let roles: Vec<String> = values.list("process.roles").iter().map(|role| role.to_lowercase()).collect();
    if let Some(role) = roles.iter().find(|role| !["broker", "controller"].contains(&role.as_str())) {
        bail!("process.roles must be broker, controller or both, not {role:?}");
    }
    let has_role = |role: &str| roles.is_empty() || roles.iter().any(|given| given == role);
    let id = config.id;
    let is_controller = has_role("controller");
    config.is_broker = has_role("broker");
    config.voters = voters(values)?;
    for server in values.list("controller.quorum.bootstrap.servers") {
        let address = address(&server).ok();
        config.bootstrap_servers.push(address.with_context(|| {
            format!("controller.quorum.bootstrap.servers must be a list of HOST:PORT, but has {server:?}")
        })?);
    }
    let own_entry = config.voters.iter().find(|(voter, _)| *voter == id).map(|(_, address)| address.clone());
    let finds_quorum = !config.bootstrap_servers.is_empty();
    ensure!(
        is_controller || own_entry.is_none(),
        "node.id {id} is in controller.quorum.voters, but process.roles lacks controller"
    );
    ensure!(
        is_controller || finds_quorum || !config.voters.is_empty(),
        "a broker needs controller.quorum.voters or controller.quorum.bootstrap.servers"
    );
    ensure!(
        !is_controller || finds_quorum || config.voters.is_empty() || own_entry.is_some(),
        "node.id {id} is not in controller.quorum.voters ({}), but process.roles has controller",
        list(config.voters.iter().map(|(id, _)| id))
    );
    Ok(ControllerRole { is_controller, own_entry })
}

/// Those for both roles, with defaults for what is not given.
fn bound_listeners(
    values: &Values,
    names: &[String],
    advertised: &[Listener],
    own_entry: Option<&str>,
) -> Result<Vec<Listener>> {
    let mut bound = listeners(values, "listeners", names)?;
    let (host, port) = own_entry.and_then(host_and_port).unwrap_or(("127.0.0.1", 9093));
    // Such a file has always meant the default listener, which may be on loopback alone.
    let names_the_default = advertised.iter().all(|public| public.for_controllers || public.name == "PLAINTEXT");
    if bound.is_empty() && !names_the_default {
        // As Confluent's image does.
        bound.extend(advertised.iter().map(|public| Listener { host: String::new(), ..public.clone() }));
    }
    if bound.is_empty() {
        bound.push(Listener { name: "PLAINTEXT".into(), host: host.into(), port: 9092, for_controllers: false });
    }
    if bound.iter().all(|listener| !listener.for_controllers) {
        bound.push(Listener { name: names[0].clone(), host: host.into(), port, for_controllers: true });
    }
    if let Some(stray) = advertised.iter().find(|listener| bound.iter().all(|other| other.name != listener.name)) {
        bail!("advertised.listeners names {}, which is not in listeners", stray.name);
    }
    Ok(bound)
}

fn choose_peer_listener(values: &Values, config: &mut NodeConfig, bound: &[Listener]) -> Result<()> {
    let first = bound
        .iter()
        .find(|listener| !listener.for_controllers)
        .context("listeners has none for clients, which a broker needs")?;
    let by_protocol = values
        .text("security.inter.broker.protocol")
        .filter(|name| name != "PLAINTEXT" || config.addresses.contains_key(name));
    let named = values.text("inter.broker.listener.name").or(by_protocol);
    config.peer_listener = named.map_or(first.name.clone(), |name| name.to_uppercase());
    ensure!(
        config.addresses.contains_key(&config.peer_listener),
        "inter.broker.listener.name must be one of {}",
        list(config.addresses.keys())
    );
    Ok(())
}

/// Fills in how `config` is reached and whom it reaches, and returns what to listen on.
pub fn resolve(values: &Values, config: &mut NodeConfig) -> Result<Vec<Listener>> {
    let ControllerRole { is_controller, own_entry } = roles_and_quorum(values, config)?;
    let mut names: Vec<String> =
        values.list("controller.listener.names").iter().map(|name| name.to_uppercase()).collect();
    names.extend(names.is_empty().then(|| "CONTROLLER".into()));
    let advertised = listeners(values, "advertised.listeners", &names)?;
    let mut bound = bound_listeners(values, &names, &advertised, own_entry.as_deref())?;
    bound.retain(|listener| if listener.for_controllers { is_controller } else { config.is_broker });

    for listener in &bound {
        let mut public = advertised.iter().find(|other| other.name == listener.name).unwrap_or(listener).clone();
        if public.is_wildcard() {
            public.host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        }
        if listener.for_controllers {
            config.controller_address.get_or_insert(own_entry.clone().unwrap_or(public.address()));
        } else {
            config.addresses.insert(public.name.clone(), public.address());
        }
    }
    if config.is_broker {
        choose_peer_listener(values, config, &bound)?;
    }
    // Kafka's own sample settings name the node itself as the only bootstrap server.
    let plain = |address: &str| address.replace("localhost:", "127.0.0.1:");
    if let Some(own) = config.controller_address.clone().filter(|_| config.voters.is_empty())
        && config.bootstrap_servers.iter().all(|server| plain(server) == plain(&own))
    {
        config.voters = vec![(config.id, own)];
        config.bootstrap_servers = Vec::new();
    }
    Ok(bound)
}
