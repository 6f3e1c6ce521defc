//! A node's memory with very many objects in its bucket.
//!
//! No cluster uploads so many in minutes. So they are written here, with one record in each, and a restore makes them a cluster's own.

use super::Results;
use super::tiers::in_directory;
use bytes::Bytes;
use minikafka_client::api::{FetchRequest, Record};
use minikafka_metadata::Image;
use minikafka_record::{batch, compression::Compression, records};
use minikafka_runtime::wall_ms;
use minikafka_tests::buckets::await_restore_point;
use minikafka_tests::processes::{Cluster, memory_mb};
use minikafka_tests::{Shape, until};
use minikafka_tier::{SegmentBuilder, Sizes, manifest, names::Names, seal, unseal};
use minikafka_types::internal::{Manifest, Piece, RemoteLog, RestorePoint, Span};
use minikafka_types::{LeaderEpoch, Offset};
use std::path::{Path, PathBuf};

const PARTITIONS: i32 = 100;

struct Forge<'a> {
    bucket: &'a Path,
    names: Names,
    segments_each: i64,
}

fn names_of(cluster: &Cluster) -> Names {
    Names::of(cluster.json("cluster status")["cluster_id"].as_str().unwrap())
}

fn highest_peak_mb(cluster: &Cluster) -> f64 {
    (1..=3).map(|id| memory_mb(cluster.pid(id), "VmHWM")).fold(0.0, f64::max)
}

impl Forge<'_> {
    fn put(&self, log: &RemoteLog, kind: &str, sealed: &[u8]) -> String {
        let object = self.names.log_object(log, LeaderEpoch(0), fastrand::u64(..), kind);
        let path = self.bucket.join(&object);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, sealed).unwrap();
        object
    }

    fn put_segment(&self, log: &RemoteLog, offset: Offset) -> Span {
        let mut batches = records::encode(&[Record::default()], Compression::None, wall_ms());
        batch::place(&mut batches, offset, LeaderEpoch(0));
        let mut builder = SegmentBuilder::default();
        builder.push(Piece { key: log.key, batches: batches.into(), aborted: Vec::new() });
        let segment = builder.finish(wall_ms()).unwrap();
        Span { object: self.put(log, "segment", &segment.parts.concat()), ..segment.span }
    }

    fn put_history(&self, empty: &RemoteLog) -> RemoteLog {
        let mut listed = Manifest { end_offset: Offset(self.segments_each), ..Default::default() };
        for offset in 0..self.segments_each {
            listed.spans.push(self.put_segment(empty, Offset(offset)));
            if let Some(page) = manifest::take_page(&mut listed, Sizes::default().page_spans) {
                let extent = manifest::extent_of(&page.spans);
                listed.spans.push(Span { object: self.put(empty, "page", &seal(page)), extent, blocks: Vec::new() });
            }
        }
        manifest::pointer(empty, &listed, self.put(empty, "manifest", &seal(listed.clone())))
    }

    /// Gives the newest point of `original` a long history. Returns an object among it that nothing names.
    fn lengthen(&self, original: &Names) -> PathBuf {
        let points = std::fs::read_dir(self.bucket.join(original.points())).unwrap();
        let newest = points.map(|point| point.unwrap().path()).max().unwrap();
        let mut point: RestorePoint = unseal("", Bytes::from(std::fs::read(&newest).unwrap())).unwrap();
        let topic_id = Image::from_backup(&point.metadata).unwrap().topic("stock").unwrap().id;
        let mut orphan = String::new();
        for log in point.logs.iter_mut().filter(|log| log.key.topic_id == topic_id) {
            let empty = RemoteLog::empty(log.key);
            orphan = self.put(&empty, "segment", b"");
            *log = self.put_history(&empty);
        }
        std::fs::write(newest, seal(point)).unwrap();
        self.bucket.join(orphan)
    }
}

/// The peak is taken after a restore, a collection of garbage and a read in every page of every manifest.
pub async fn memory(results: &mut Results, objects: i64) {
    let bucket = tempfile::tempdir_in("/dev/shm").unwrap();
    let url = &in_directory(bucket.path())[0];
    let start = async || Cluster::start(Shape::Combined, &[url, "remote.storage.backup.window.ms=10000"]).await;
    let original = start().await;
    original.text(&format!("topic create stock -p {PARTITIONS}"));
    await_restore_point(&original).await;
    let (original_names, without) = (names_of(&original), highest_peak_mb(&original));
    drop(original);

    let cluster = start().await;
    let segments_each = objects / i64::from(PARTITIONS);
    let orphan = Forge { bucket: bucket.path(), names: names_of(&cluster), segments_each }.lengthen(&original_names);
    cluster.text("cluster restore --execute");
    until(600_000, async || (!orphan.exists()).then_some(()).ok_or("no garbage is collected".to_owned())).await;
    let client = cluster.client().await;
    for partition in 0..PARTITIONS {
        for offset in (0..segments_each).step_by(Sizes::default().page_spans) {
            let fetch = FetchRequest { topic: "stock".into(), partition, offset, ..Default::default() };
            assert_eq!(client.call(fetch).await.unwrap().records[0].offset, offset);
        }
    }
    let more = highest_peak_mb(&cluster) - without;
    results.add(format!("the most memory of any node with {objects} objects"), format!("{more:.0} MB more"));
}
