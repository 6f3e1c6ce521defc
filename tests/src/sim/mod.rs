//! The deterministic simulator: the product's own nodes and client, on a simulated clock, network and disk.
//!
//! Everything runs on one thread of a paused tokio runtime, so one seed gives one run exactly.

mod checks;
mod mirrored_run;
mod net;
mod random_run;
mod recovered_run;
mod restored_run;
mod source;
mod standby_run;
mod store;
mod streams_app;
mod world;

pub use mirrored_run::{create_mirror, mirrored_run, promote};
pub use net::{CLIENT, MIRROR};
pub use random_run::random_run;
pub use recovered_run::{assert_nothing_is_given_out_again, destroy, recover_at, recovered_run};
pub use restored_run::{await_restore_point, restore, restored_run};
pub use standby_run::standby_run;
pub use store::{Store, Weather};
pub use streams_app::StreamsApp;
pub use world::{DISK_PATHS, World};

use crate::Shape;
use minikafka_runtime::Host;
use minikafka_types::guards::panic_message;
use parking_lot::Mutex;
use std::{cell::RefCell, sync::Arc};
use tokio::runtime::{Builder, RngSeed};

thread_local!(static PANIC: RefCell<Option<String>> = const { RefCell::new(None) });

/// Returns the message once any task on this thread has panicked. tokio would only tell whoever awaits it.
async fn any_panic() -> String {
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.set(PANIC.take().or_else(|| Some(panic_message(panic.payload()).into())));
            report(panic);
        }));
    });
    PANIC.set(None);
    loop {
        if let Some(message) = PANIC.take() {
            return message;
        }
        minikafka_runtime::sleep_ms(20).await;
    }
}

/// What happened, with the simulated time of each line.
pub type Trace = Vec<String>;

/// Runs `script` in a fresh world while the invariants are checked. A failure prints the trace and panics.
pub fn simulate(seed: u64, shape: Shape, script: impl AsyncFnOnce(Arc<World>)) -> Trace {
    run(seed, shape, checks::run, script)
}

/// Without the invariants, for a script that gives up committed records or metadata.
pub fn simulate_accepting_loss(seed: u64, shape: Shape, script: impl AsyncFnOnce(Arc<World>)) -> Trace {
    run(seed, shape, async |_| std::future::pending().await, script)
}

/// Runs `script` with a second cluster, which can mirror `source`. Its invariants are checked too.
pub async fn beside(source: &World, script: impl AsyncFnOnce(Arc<World>)) {
    let copy = source.neighbour();
    for id in copy.shape.nodes() {
        copy.start(id);
    }
    tokio::select! {
        biased;
        () = checks::run(copy.clone()) => {}
        () = script(copy.clone()) => {}
    }
    copy.demolish();
}

fn run(seed: u64, shape: Shape, checks: impl AsyncFnOnce(Arc<World>), script: impl AsyncFnOnce(Arc<World>)) -> Trace {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    let runtime = builder.build().unwrap();
    let trace = Arc::new(Mutex::new(Trace::new()));
    let run = async {
        let world = World::new(seed, shape, trace.clone(), None);
        let main = async move {
            for id in shape.nodes() {
                world.start(id);
            }
            tokio::select! {
                biased;
                message = any_panic() => panic!("a task panicked: {message}"),
                () = checks(world.clone()) => {}
                ended = minikafka_runtime::within(900_000, script(world.clone())) => ended.expect("the run did not end"),
            }
            world.demolish();
        };
        Host::new(seed, world::EPOCH_MS).enter(main).await;
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(run)));
    let trace = std::mem::take(&mut *trace.lock());
    if let Err(panic) = outcome {
        let cause = panic_message(&*panic);
        panic!("seed {seed} ({shape:?}) failed after:\n{}\nbecause: {cause}", trace.join("\n"));
    }
    trace
}
