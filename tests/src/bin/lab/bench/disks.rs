//! One node on one slow disk, and on two. The disks are loop devices in memory, which a cgroup holds to a rate.

use super::Results;
use super::contender::load;
use crate::chaos::shell;
use minikafka_tests::Shape;
use minikafka_tests::processes::{Cluster, SECOND_DISK};

const BYTES_PER_SECOND: u64 = 30_000_000;

async fn megabytes_per_second(disk_count: usize, seconds: u64) -> f64 {
    let mut cluster = Cluster::new_in(Shape::Single, "/dev/shm".as_ref());
    let group = format!("/sys/fs/cgroup/blkio/minikafka-bench-{}", std::process::id());
    let disks = Vec::from_iter(cluster.disks(1).iter().take(disk_count).map(|path| path.display().to_string()));
    shell(&format!("mkdir {group}"));
    for disk in &disks {
        shell(&format!(
            "mkdir {disk}; truncate -s 2G {disk}.img; mkfs.ext4 -q {disk}.img; mount -o loop {disk}.img {disk}
             echo $(mountpoint -d {disk}) {BYTES_PER_SECOND} >{group}/blkio.throttle.write_bps_device"
        ));
    }
    cluster.settings.extend((disk_count > 1).then(|| SECOND_DISK.into()));
    cluster.spawn_node(1, cluster.node_command_after(1, &format!("echo $$ >{group}/cgroup.procs")));
    cluster.start_all().await;
    cluster.text("topic create bulk -p 24");
    let speed = load(&cluster, &format!("produce bulk -size 1024 -for {seconds}s"))["per_second"];
    cluster.terminate(1).await;
    shell(&format!("umount {}; rmdir {group}", disks.join(" ")));
    speed
}

pub async fn table(results: &mut Results, seconds: u64) {
    let [one, two] = [megabytes_per_second(1, seconds).await, megabytes_per_second(2, seconds).await];
    results.add("produce 1 KiB on one disk of 30 MB/s", format!("{one:.1} MB/s"));
    results.add("on two", format!("{two:.1} MB/s, {:.2} times that", two / one));
}
