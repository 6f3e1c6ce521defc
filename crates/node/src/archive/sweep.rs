//! Deleting the restore points that have had their time, and then the objects that only those needed.

use super::Archive;
use super::troubles::Activity;
use crate::bucket::Requests;
use minikafka_metadata::{Image, recovery::is_of_later_generation};
use minikafka_runtime::{now_ms, wall_ms};
use minikafka_tier::garbage::{Home, Needed, expired_points, is_dead_tail};
use minikafka_tier::manifest::{is_page, whole_object};
use minikafka_tier::names::{Names, PointName, home_of};
use minikafka_types::internal::{Manifest, Page, RemoteLog, RestorePoint};
use minikafka_types::{Millis, Result, TopicId, ensure, when_broken};
use std::collections::BTreeMap;
use std::sync::Arc;

const LOOK_MS: Millis = 30_000;
/// A topic that has not changed is listed only at every so many sweeps, for the orphans of late requests.
const SWEEPS_PER_FULL: u64 = 24;

/// Sorted.
pub async fn list_points(requests: &Requests, names: &Names) -> Result<Vec<PointName>> {
    let objects = requests.list(&names.points(), &|_| true).await?;
    let mut points = Vec::from_iter(objects.iter().filter_map(|object| PointName::parse(object)));
    points.sort();
    Ok(points)
}

fn filed<'a>(logs: impl Iterator<Item = &'a RemoteLog>) -> BTreeMap<TopicId, Vec<&'a RemoteLog>> {
    let mut by_home = BTreeMap::<_, Vec<_>>::new();
    for log in logs {
        by_home.entry(log.filed_under()).or_default().push(log);
    }
    by_home
}

/// What the clusters that were restored from this one read of it.
#[derive(Default)]
struct Claimed {
    logs: Vec<RemoteLog>,
    tails: Vec<String>,
}

impl Archive {
    pub(super) async fn collect_garbage(self: Arc<Self>) {
        let window_ms = self.context.config.bucket.backup_window_ms;
        let mut swept = BTreeMap::new();
        let mut sweeps = 0;
        let mut due_at = 0;
        loop {
            self.pause(window_ms.min(LOOK_MS)).await;
            if !self.coordinates_backup() {
                self.troubles.note(Activity::Collecting, Ok(()));
            } else if now_ms() >= due_at && self.troubles.note(Activity::Collecting, self.sweep(&mut swept).await) {
                due_at = now_ms() + window_ms;
                sweeps += 1;
                swept.retain(|_, _| sweeps % SWEEPS_PER_FULL != 0);
            }
        }
    }

    /// `swept` is how each topic stood when it was last listed.
    async fn sweep(&self, swept: &mut BTreeMap<TopicId, Home>) -> Result<()> {
        let (requests, names) = (&self.bucket.requests, self.names());
        let points = list_points(requests, &names).await?;
        let image = self.context.image();
        let is_superseded = points.last().is_some_and(|newest| is_of_later_generation(newest.version, &image));
        ensure!(!is_superseded, InconsistentClusterId, "a later generation of this cluster uses the bucket");
        let oldest_kept = wall_ms().saturating_sub_unsigned(self.context.config.bucket.backup_window_ms);
        let (expired, kept) = points.split_at(expired_points(&points, oldest_kept));
        let Some(oldest_version) = kept.first().map(|oldest| oldest.version) else { return Ok(()) };
        requests.delete(&Vec::from_iter(expired.iter().map(|point| point.object.clone()))).await?;
        // A point of an earlier generation may lack objects that this one has gone on from.
        if oldest_version < image.founding_version() {
            return Ok(());
        }
        // In this order. A restore looks for its point after it has claimed it, so one of the two sees the other.
        let claimed = self.load_claims(&names).await?;

        let mut needed = Needed::default();
        claimed.tails.iter().for_each(|object| needed.add(object));
        let mut oldest = Image::default();
        for name in kept.iter().take_while(|point| point.version == oldest_version) {
            let point = requests.load::<RestorePoint>(&whole_object(&name.object)).await?.value;
            point.tails.iter().for_each(|tail| needed.add(&tail.object));
            oldest = Image::from_backup(&point.metadata)?;
        }
        let is_dead = |object: &str| is_dead_tail(object, oldest_version, &needed);
        requests.delete(&requests.list(&names.tails(), &is_dead).await?).await?;

        let (own_logs, claimed_logs) = (filed(oldest.bucket.all_logs()), filed(claimed.logs.iter()));
        let earlier = std::mem::take(swept);
        for id in requests.directories(&names.logs()).await?.iter().filter_map(|directory| home_of(directory)) {
            let [own, claimed] = [&own_logs, &claimed_logs].map(|all| all.get(&id).map_or(&[][..], Vec::as_slice));
            let home = Home::of(id, &oldest, own);
            if home == Home::Abandoned || earlier.get(&id) != Some(&home) {
                let needed = self.objects_of(&[own, claimed].concat(), &names).await?;
                let is_dead = |object: &str| home.is_dead(object, &needed);
                requests.delete(&requests.list(&names.topic(id), &is_dead).await?).await?;
            }
            swept.insert(id, home);
        }
        Ok(())
    }

    async fn load_claims(&self, names: &Names) -> Result<Claimed> {
        let requests = &self.bucket.requests;
        let mut claimed = Claimed::default();
        when_broken!(HonourClaims => return Ok(claimed));
        for object in requests.list(&names.claims(), &|_| true).await? {
            let point = requests.load::<RestorePoint>(&whole_object(&object)).await?.value;
            let image = Image::from_backup(&point.metadata)?;
            claimed
                .logs
                .extend(image.bucket.restorable.values().flat_map(|topic| topic.logs.clone()).chain(point.logs));
            claimed.tails.extend(point.tails.into_iter().map(|tail| tail.object));
        }
        Ok(claimed)
    }

    /// Those in this cluster's part of the bucket. If a list cannot be read, nothing of its topic is deleted.
    async fn objects_of(&self, logs: &[&RemoteLog], names: &Names) -> Result<Needed> {
        let requests = &self.bucket.requests;
        let mut needed = Needed::default();
        for log in logs.iter().filter(|log| names.owns(&log.manifest)) {
            needed.add(&log.manifest);
            for span in requests.load::<Manifest>(&whole_object(&log.manifest)).await?.value.spans {
                needed.add(&span.object);
                if is_page(&span) && names.owns(&span.object) {
                    let page = requests.load::<Page>(&whole_object(&span.object)).await?.value;
                    page.spans.iter().for_each(|segment| needed.add(&segment.object));
                }
            }
        }
        Ok(needed)
    }
}
