//! A node's log on stderr.

use minikafka_node::LogLevels;
use std::io::{self, IsTerminal};
use tokio::sync::watch;
use tracing_subscriber::{EnvFilter, Registry, fmt, prelude::*, reload};

pub type Filter = reload::Handle<EnvFilter, Registry>;

pub fn start(levels: &LogLevels, as_json: bool) -> Filter {
    let (filter, handle) = reload::Layer::new(EnvFilter::new(levels.directives()));
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = if as_json { lines.json().boxed() } else { lines.with_ansi(has_colour).boxed() };
    tracing_subscriber::registry().with(filter).with(lines).init();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    handle
}

pub async fn follow(filter: Filter, mut levels: watch::Receiver<LogLevels>) {
    loop {
        if levels.changed().await.is_err() {
            return;
        }
        let directives = levels.borrow_and_update().directives();
        match filter.reload(EnvFilter::new(&directives)) {
            Ok(()) => tracing::info!("the log's filter is now {directives}"),
            Err(cause) => tracing::warn!("the log's filter stays as it was: {cause}"),
        }
    }
}
