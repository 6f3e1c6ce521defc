//! The live state, in the layout that Kafka kept in ZooKeeper.

use minikafka_types::api::*;
use minikafka_types::{Code, Result, error, rpc::Calls, text::host_and_port};
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

type Name<'a> = dyn ToString + Sync + 'a;

/// What ZooKeeper held under a path, with Kafka's names for the fields.
#[derive(Serialize)]
#[serde(untagged)]
enum Znode<'a> {
    Config { config: BTreeMap<String, String> },
    Topic { partitions: BTreeMap<i32, Vec<i32>> },
    Partition { controller_epoch: u64, leader: i32, leader_epoch: i32, isr: Vec<i32> },
    Consumer { subscription: &'a [String], pattern: Option<&'a str> },
    Controller { brokerid: i32, timestamp: String },
    Broker { host: &'a str, port: u16, timestamp: String },
}

#[derive(Serialize)]
struct Versioned<'a> {
    version: u32,
    #[serde(flatten)]
    znode: Znode<'a>,
}

#[derive(Default)]
pub struct Tree {
    pub value: Value,
    /// At the root: why all of it may be out of date.
    pub staleness: Option<String>,
    children: BTreeMap<String, Tree>,
}

impl Tree {
    /// A name may hold anything, so a slash in it is spelled as in a URL.
    fn at(&mut self, path: &[&Name]) -> &mut Self {
        path.iter().fold(self, |tree, name| {
            tree.children.entry(name.to_string().replace('%', "%25").replace('/', "%2F")).or_default()
        })
    }

    fn set(&mut self, znode: Znode) {
        self.value = serde_json::to_value(Versioned { version: 1, znode }).unwrap_or_default();
    }

    fn add_topic(&mut self, TopicInfo { name, configs, partitions, .. }: TopicInfo) {
        self.at(&[&"config", &"topics", &name]).set(Znode::Config { config: configs });
        let topic = self.at(&[&"brokers", &"topics", &name]);
        let mut replicas = BTreeMap::new();
        for state in partitions {
            replicas.insert(state.partition, state.replicas);
            topic.at(&[&"partitions", &state.partition, &"state"]).set(Znode::Partition {
                controller_epoch: state.controller_epoch,
                leader: state.leader.unwrap_or(-1),
                leader_epoch: state.leader_epoch,
                isr: state.isr,
            });
        }
        topic.set(Znode::Topic { partitions: replicas });
    }

    /// The names of all, and the whole of the one that `path` leads into.
    async fn add_topics(&mut self, calls: &impl Calls, named: Vec<TopicInfo>, path: &str) -> Result<()> {
        let entered = path.split('/').filter(|name| !name.is_empty()).nth(2);
        for TopicInfo { name, .. } in named {
            self.at(&[&"config", &"topics", &name]);
            self.at(&[&"brokers", &"topics", &name]);
            if entered == Some(&name) {
                for topic in calls.call(MetadataRequest { topics: vec![name], ..Default::default() }).await?.topics {
                    minikafka_types::Error::check(topic.error.clone())?;
                    self.add_topic(topic);
                }
            }
        }
        Ok(())
    }

    fn add_group(&mut self, info: GroupInfo) {
        let group = self.at(&[&"consumers", &info.group]);
        group.children.extend(["ids", "owners", "offsets"].map(|name| (name.into(), Self::default())));
        for member in info.members {
            group
                .at(&[&"ids", &member.id])
                .set(Znode::Consumer { subscription: &member.topics, pattern: member.topic_regex.as_deref() });
            for at in member.partitions.iter() {
                group.at(&[&"owners", &at.topic, &at.partition]).value = member.id.clone().into();
            }
        }
        for at in info.offsets.iter() {
            group.at(&[&"offsets", &at.topic, &at.partition]).value = at.offset.into();
        }
    }

    /// The one that `path` leads into, or only the names of all.
    async fn add_groups(&mut self, calls: &impl Calls, path: &str) -> Result<()> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        if names.next() != Some("consumers") {
            return Ok(());
        }
        if let Some(name) = names.next() {
            match calls.call(DescribeGroupRequest { group: name.replace("%2F", "/").replace("%25", "%") }).await {
                // The names of the others make for a hint.
                Err(error) if [Code::GroupIdNotFound, Code::GroupAuthorizationFailed].contains(&error.code) => {}
                described => return described.map(|info| self.add_group(info)),
            }
        }
        for info in calls.call(ListGroupsRequest::default()).await?.groups {
            self.at(&[&"consumers", &info.group]);
        }
        Ok(())
    }

    /// Enough for `path`. It holds what the caller may describe, because the calls that it is made from do.
    pub async fn read(calls: &impl Calls, path: &str) -> Result<Self> {
        let mut root = Self::default();
        let mut metadata = calls.call(MetadataRequest { names_only: true, ..Default::default() }).await?;
        for always in
            [&[&"brokers" as &Name, &"ids"][..], &[&"brokers", &"topics"], &[&"config", &"topics"], &[&"consumers"]]
        {
            root.at(always);
        }
        match calls.call(ClusterStatusRequest {}).await {
            Err(error) if error.code == Code::ClusterAuthorizationFailed => {}
            status => {
                let status = status?;
                root.staleness = crate::wording::words::staleness(&status);
                let ClusterStatusResponse { controller, controller_epoch, controller_since, nodes, .. } = status;
                // Without a quorum nobody is fenced.
                metadata.brokers.retain(|broker| nodes.iter().all(|node| node.id != broker.id || node.alive));
                root.at(&[&"controller_epoch"]).value = controller_epoch.into();
                if let Some(id) = controller {
                    root.at(&[&"controller"])
                        .set(Znode::Controller { brokerid: id, timestamp: controller_since.to_string() });
                }
            }
        }
        for broker in metadata.brokers {
            let (host, port) = host_and_port(&broker.address).unwrap_or_default();
            root.at(&[&"brokers", &"ids", &broker.id]).set(Znode::Broker {
                host,
                port,
                timestamp: broker.registered_at.to_string(),
            });
        }
        root.add_topics(calls, metadata.topics, path).await?;
        root.add_groups(calls, path).await?;
        Ok(root)
    }

    pub fn find(&self, path: &str) -> Result<&Self> {
        let mut tree = self;
        let mut found = Vec::new();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let Some(child) = tree.children.get(name) else {
                let like = tree.children.keys().find(|other| name.len() > 3 && strsim::levenshtein(other, name) <= 2);
                let hint = like.map(|other| format!(", which has {other}")).unwrap_or_default();
                let nearest = found.join("/");
                return Err(error!(
                    ResourceNotFound,
                    "{path} does not exist; the nearest path that does is /{nearest}{hint}"
                ));
            };
            tree = child;
            found.push(name);
        }
        Ok(tree)
    }

    /// Of its children, with numbers in their order.
    pub fn names(&self) -> Vec<&String> {
        let mut names: Vec<&String> = self.children.keys().collect();
        names.sort_by_key(|name| name.parse::<u64>().ok());
        names
    }
}
