//! Object stores that we did not write. Both might call home, so they run only where there is no other network.

use crate::processes::{Running, project_path, run, succeeded};
use crate::until;
use base64::{Engine, prelude::BASE64_STANDARD};
use std::process::{Command, Stdio};

const ACCOUNT: &str = "tester";
const KEY: &str = "a2V5LW9mLWEtdGVzdGVy";

/// Demands a network namespace with nothing but loopback, and turns that on.
pub fn use_own_network() {
    let ip = |arguments: &str| succeeded(run(Command::new("ip").args(arguments.split(' ')), b""));
    let links = String::from_utf8(ip("-o link show up")).unwrap();
    assert!(links.lines().all(|link| link.contains(" lo:")), "this runs only in a network namespace of its own");
    ip("link set lo up");
}

pub struct Store {
    pub address: String,
    url: &'static str,
    /// What follows the address in its endpoint.
    path: String,
    _process: Running,
    _dir: tempfile::TempDir,
}

impl Store {
    pub async fn minio() -> Self {
        use_own_network();
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("bucket")).unwrap();
        let address = "127.0.0.1:19000".to_owned();
        let mut minio = Command::new(project_path("target/minio/bin/minio"));
        minio.args(["server", "--quiet", "--address", &address]).arg(dir.path());
        minio.envs([("MINIO_ROOT_USER", ACCOUNT), ("MINIO_ROOT_PASSWORD", KEY)]).env("HOME", dir.path());
        minio.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        let process = Running(minio.stdout(Stdio::null()).spawn().expect("`make target/minio` installs it"));
        await_success(&[&format!("http://{address}/minio/health/cluster")]).await;
        Self { address, url: "s3://bucket/prod", path: String::new(), _process: process, _dir: dir }
    }

    pub async fn azurite() -> Self {
        use_own_network();
        let dir = tempfile::tempdir().unwrap();
        let address = "127.0.0.1:10000".to_owned();
        let mut azurite = Command::new(project_path("target/azurite/node_modules/.bin/azurite-blob"));
        azurite.args(["--disableTelemetry", "--skipApiVersionCheck", "--silent"]).current_dir(dir.path());
        azurite.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"));
        let process = Running(azurite.stdout(Stdio::null()).spawn().expect("`make target/azurite` installs it"));
        create_container(&address).await;
        Self { address, url: "az://bucket/prod", path: format!("/{ACCOUNT}"), _process: process, _dir: dir }
    }

    /// For nodes that reach it at `address`.
    pub fn settings(&self, address: &str) -> [String; 4] {
        [
            format!("remote.storage.url={}", self.url),
            format!("remote.storage.endpoint=http://{address}{}", self.path),
            format!("remote.storage.access.key.id={ACCOUNT}"),
            format!("remote.storage.secret.access.key={KEY}"),
        ]
    }
}

async fn create_container(address: &str) {
    let version = "x-ms-version:2023-11-03";
    let signed = format!("PUT{}{version}\n/{ACCOUNT}/{ACCOUNT}/bucket\nrestype:container", "\n".repeat(12));
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &BASE64_STANDARD.decode(KEY).unwrap());
    let signature = BASE64_STANDARD.encode(ring::hmac::sign(&key, signed.as_bytes()));
    let login = format!("Authorization: SharedKey {ACCOUNT}:{signature}");
    let url = format!("http://{address}/{ACCOUNT}/bucket?restype=container");
    await_success(&["-X", "PUT", "-H", version, "-H", &login, &url]).await;
}

async fn await_success(request: &[&str]) {
    until(60_000, async || {
        let said = run(Command::new("curl").args(["-sSf", "--noproxy", "*"]).args(request), b"");
        said.status.success().then_some(()).ok_or(format!("{said:?}"))
    })
    .await;
}
