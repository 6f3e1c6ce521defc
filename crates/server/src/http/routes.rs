//! Every path that a listener answers over HTTP. What is not here may still be a call of gRPC.

use crate::peer;
use minikafka_console::{ADDRESSES, ASSETS, Address, Asset, ROOT};
use std::sync::LazyLock;

pub const SUMMARY: &str = "/console, /v1/topics/TOPIC/records, /metrics, /healthz, /readyz and /readyz/caught-up";

#[derive(Clone, Copy)]
pub enum Route {
    Alive,
    Ready,
    CaughtUp,
    Metrics,
    Peer,
    Web(Web),
    Other,
}

/// What a browser can reach.
#[derive(Clone, Copy)]
pub enum Web {
    Root,
    Records,
    BesideRecords,
    Asset(&'static Asset),
    Console(Console),
}

#[derive(Clone, Copy)]
pub enum Console {
    Login,
    Logout,
    Download,
    Page(&'static Address),
}

fn table() -> Vec<(String, Route)> {
    let plain = [
        ("/healthz", Route::Alive),
        ("/readyz", Route::Ready),
        ("/readyz/caught-up", Route::CaughtUp),
        ("/metrics", Route::Metrics),
        (peer::PATH, Route::Peer),
        ("/", Route::Web(Web::Root)),
        ("/v1/topics/{topic}/records", Route::Web(Web::Records)),
        ("/v1/{*rest}", Route::Web(Web::BesideRecords)),
    ];
    let own =
        [("/login", Console::Login), ("/logout", Console::Logout), ("/topics/{topic}/download", Console::Download)];
    let pages = ADDRESSES.iter().map(|address| (address.path, Console::Page(address)));
    let console = own.into_iter().chain(pages).map(|(path, route)| (path, Web::Console(route)));
    let console = console.chain(ASSETS.iter().map(|asset| (asset.path, Web::Asset(asset))));
    let console = console.map(|(path, route)| (format!("{ROOT}{path}"), Route::Web(route)));
    plain.into_iter().map(|(path, route)| (path.into(), route)).chain(console).collect()
}

static ROUTER: LazyLock<matchit::Router<Route>> = LazyLock::new(|| {
    let mut router = matchit::Router::new();
    for (path, route) in table() {
        router.insert(path, route).expect("no two routes are alike");
    }
    router
});

pub struct Target {
    pub route: Route,
    /// Empty unless the path names one.
    pub topic: String,
}

pub fn find(path: &str) -> Target {
    let trimmed = path.trim_end_matches('/');
    match ROUTER.at(if trimmed.is_empty() { path } else { trimmed }) {
        Ok(found) => Target { route: *found.value, topic: found.params.get("topic").unwrap_or_default().into() },
        Err(_) => Target { route: Route::Other, topic: String::new() },
    }
}

#[test]
fn a_topic_may_be_named_like_a_page() {
    for path in ["/console/topics/download/records/", "/console/topics/download", "/v1/topics/download/records"] {
        let found = find(path);
        assert_eq!(found.topic, "download");
        assert!(matches!(found.route, Route::Web(Web::Records | Web::Console(Console::Page(_)))), "{path}");
    }
    assert!(matches!(find("/v1/topics/t").route, Route::Web(Web::BesideRecords)));
    assert!(matches!(find("/console/topics/t/other").route, Route::Web(Web::Console(Console::Page(_)))));
    assert!(matches!(find("/consoles").route, Route::Other));
}
