use crate::{args::Common, output::line};
use anyhow::{Result, bail};
use minikafka_client::{Client, Code, api::*};
use minikafka_types::text::{host_and_port, printable};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// Browse the live state, in the layout that Kafka kept in ZooKeeper
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka meta ls /")]
pub enum Command {
    /// Print the children of a path
    #[command(after_help = "Example:\n  minikafka meta ls /brokers/ids")]
    Ls {
        #[arg(default_value = "/", value_parser = path)]
        path: String,
    },
    /// Print the value at a path
    #[command(after_help = "Example:\n  minikafka meta get /brokers/topics/orders/partitions/0/state")]
    Get {
        #[arg(value_parser = path)]
        path: String,
    },
}

fn path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("a path starts with /")
}

#[derive(Default)]
struct Tree {
    value: Value,
    children: BTreeMap<String, Tree>,
}

impl Tree {
    /// A name may hold anything, so a slash in it is spelled as in a URL.
    fn at(&mut self, path: &[&dyn ToString]) -> &mut Self {
        path.iter().fold(self, |tree, name| {
            tree.children.entry(name.to_string().replace('%', "%25").replace('/', "%2F")).or_default()
        })
    }

    fn add_topic(&mut self, TopicInfo { name, configs, partitions, .. }: TopicInfo) {
        self.at(&[&"config", &"topics", &name]).value = json!({ "version": 1, "config": configs });
        let topic = self.at(&[&"brokers", &"topics", &name]);
        let mut replicas = Map::new();
        for state in partitions {
            replicas.insert(state.partition.to_string(), state.replicas.into());
            topic.at(&[&"partitions", &state.partition, &"state"]).value = json!({
                "version": 1, "controller_epoch": state.controller_epoch, "leader": state.leader.unwrap_or(-1), "leader_epoch": state.leader_epoch, "isr": state.isr,
            });
        }
        topic.value = json!({ "version": 1, "partitions": replicas });
    }

    fn add_group(&mut self, info: GroupInfo) {
        let group = self.at(&[&"consumers", &info.group]);
        group.children.extend(["ids", "owners", "offsets"].map(|name| (name.into(), Self::default())));
        for member in info.members {
            group.at(&[&"ids", &member.id]).value =
                json!({ "version": 1, "subscription": member.topics, "pattern": member.topic_regex });
            for at in member.partitions.iter() {
                group.at(&[&"owners", &at.topic, &at.partition]).value = member.id.clone().into();
            }
        }
        for at in info.offsets.iter() {
            group.at(&[&"offsets", &at.topic, &at.partition]).value = at.offset.into();
        }
    }

    /// It holds what the caller may describe, because the calls that it is made from do.
    async fn read(client: &Client, with_groups: bool) -> Result<Self> {
        let mut root = Self::default();
        let metadata = client.call(MetadataRequest::default()).await?;
        for path in [
            &[&"brokers" as &dyn ToString, &"ids"][..],
            &[&"brokers", &"topics"],
            &[&"config", &"topics"],
            &[&"consumers"],
        ] {
            root.at(path);
        }
        match client.cluster_status().await {
            Err(error) if error.code == Code::ClusterAuthorizationFailed => {}
            status => {
                let ClusterStatusResponse { controller, controller_epoch, controller_since, .. } = status?;
                root.at(&[&"controller_epoch"]).value = controller_epoch.into();
                if let Some(id) = controller {
                    root.at(&[&"controller"]).value =
                        json!({ "version": 1, "brokerid": id, "timestamp": controller_since.to_string() });
                }
            }
        }
        for broker in metadata.brokers {
            let (host, port) = host_and_port(&broker.address).unwrap_or_default();
            root.at(&[&"brokers", &"ids", &broker.id]).value =
                json!({ "version": 1, "host": host, "port": port, "timestamp": broker.registered_at.to_string() });
        }
        for topic in metadata.topics {
            root.add_topic(topic);
        }
        if with_groups {
            for group in client.call(ListGroupsRequest { details: true, local: false }).await?.groups {
                root.add_group(group);
            }
        }
        Ok(root)
    }
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (Self::Ls { path } | Self::Get { path }) = &self;
        let root = Tree::read(&common.connect().await?, path.contains("consumers")).await?;
        let mut tree = &root;
        let mut found = Vec::new();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let Some(child) = tree.children.get(name) else {
                let like = tree
                    .children
                    .keys()
                    .filter(|other| strsim::levenshtein(other, name) <= 2 && name.len() > 3)
                    .map(|other| format!(", which has {other}"))
                    .next();
                bail!(
                    "{path} does not exist; the nearest path that does is /{}{}",
                    found.join("/"),
                    like.unwrap_or_default()
                );
            };
            tree = child;
            found.push(name);
        }
        let mut names: Vec<&String> = tree.children.keys().collect();
        names.sort_by_key(|name| name.parse::<u64>().ok());
        Ok(match (&self, &tree.value) {
            (Self::Ls { .. }, _) if common.json => line(json!(names)),
            (Self::Ls { .. }, _) => names.into_iter().try_for_each(|name| line(printable(name))),
            (_, Value::String(text)) if !common.json => line(printable(text)),
            (_, value) => line(value),
        }?)
    }
}
