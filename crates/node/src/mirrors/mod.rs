//! Mirrors at work. Each leader copies its own partitions; one broker, the mirror coordinator, makes all else follow.

mod admin;
mod calls;
mod check;
mod coordinator;
mod destination;
mod fetcher;
mod groups;
mod inventory;
mod late;
mod link;
mod pace;
mod prefix;
mod promotion;
mod questions;
mod round;
mod routing;
mod source;
mod source_broker;
mod status;

pub use admin::MirrorAdmin;
pub use coordinator::MirrorCoordinator;
pub use destination::Destination;
pub use link::Link;
pub use source::SourceCluster;
pub use source_broker::{SourceBroker, Sources};

use crate::findings::Concern;
use crate::{broker::Broker, context::Context};
use minikafka_metadata::Image;
use minikafka_runtime::{Task, spawn, within};
use minikafka_types::{Millis, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const REVIEW_MS: Millis = 1000;

pub struct Mirrors {
    context: Arc<Context>,
    broker: Arc<Broker>,
    pub sources: Arc<dyn Sources>,
    destination: Arc<Destination>,
    running: Mutex<BTreeMap<String, Running>>,
}

struct Running {
    link: Arc<Link>,
    _tasks: [Task; 2],
}

impl Mirrors {
    pub fn new(
        context: Arc<Context>,
        broker: Arc<Broker>,
        sources: Arc<dyn Sources>,
        destination: Arc<Destination>,
    ) -> Arc<Self> {
        Arc::new(Self { context, broker, sources, destination, running: Mutex::default() })
    }

    pub async fn run(self: Arc<Self>) {
        let mut applied = self.context.applied.subscribe();
        loop {
            let image = self.conform();
            self.context.report(Concern::Mirror, self.warning(&image));
            if image.mirrors.is_empty() {
                drop(applied.wait_for(|image| !image.mirrors.is_empty()).await);
            } else {
                within(REVIEW_MS, async {
                    drop(applied.wait_for(|new| !Arc::ptr_eq(&new.mirrors, &image.mirrors)).await)
                })
                .await;
            }
        }
    }

    /// Runs a link for each mirror of the latest image, and returns that.
    fn conform(&self) -> Arc<Image> {
        let mut running = self.running.lock();
        let image = self.context.image();
        running.retain(|name, running| image.mirrors.get(name).is_some_and(|mirror| running.link.serves(mirror)));
        for (name, mirror) in image.mirrors.iter() {
            running.entry(name.clone()).or_insert_with(|| {
                let link = Link::new(self.context.clone(), self.broker.clone(), self.sources.clone(), mirror);
                Running {
                    _tasks: [
                        spawn(link.clone().run()),
                        spawn(coordinator::run(self.destination.clone(), link.clone())),
                    ],
                    link,
                }
            });
        }
        image
    }

    pub fn link(&self, name: &str) -> Result<Arc<Link>> {
        self.conform().mirror(name)?;
        let link = self.running.lock().get(name).map(|running| running.link.clone());
        link.ok_or_else(|| minikafka_types::error!(ResourceNotFound, "mirror {name:?} has just been deleted"))
    }
}
