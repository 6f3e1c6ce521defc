//! Streams groups.

use crate::*;
use minikafka_runtime::sleep_ms;
use minikafka_tests::sim::StreamsApp;
use minikafka_types::guards::{Guard, proven_by};

#[test]
fn g2_no_task_runs_in_two_threads_through_stalls_and_failovers() {
    proven_by(Guard::FenceOldMembers, "two threads have run task", || {
        scenario(Shape::Combined, &[], async |world, client| {
            let application = StreamsApp::start(world, client).await;
            for id in [1, 2, 3] {
                sleep_ms(8000).await;
                world.kill(id);
                sleep_ms(2000).await;
                world.heal();
            }
            world.settle().await;
            application.finish().await;
        });
    });
}
