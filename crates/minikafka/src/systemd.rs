//! Telling systemd how a node is doing, where it listens for that (`Type=notify`).

use minikafka_node::Node;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::Millis;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

const LOOK_MS: Millis = 200;
/// The first node of a new cluster waits for others, and their start must not wait for it in turn.
const QUORUM_PATIENCE_MS: Millis = 10_000;

fn send(socket: &std::ffi::OsStr, message: &str) -> std::io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        #[cfg(target_os = "linux")]
        Some(name) => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(std::time::Duration::from_secs(1)))?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}

fn listener() -> Option<std::ffi::OsString> {
    std::env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty())
}

pub fn notify(message: &str) {
    if let Some(Err(cause)) = listener().map(|socket| send(&socket, message)) {
        tracing::warn!("cannot reach NOTIFY_SOCKET: {cause}");
    }
}

/// The node counts as started once it has caught up, so `systemctl restart` returns when the next may stop.
pub async fn report_start(node: Arc<Node>) {
    let mut told = String::new();
    let began = now_ms();
    while let Some(arrears) = listener().and_then(|_| node.readiness.arrears()) {
        // A member that cannot get back in looks the same from here as one whose cluster is down.
        if node.readiness.awaits_founding() && now_ms() > began + QUORUM_PATIENCE_MS {
            return notify("READY=1\nSTATUS=started before there was a quorum");
        }
        if told != arrears {
            notify(&format!("STATUS={arrears}"));
            told = arrears;
        }
        sleep_ms(LOOK_MS).await;
    }
    notify("READY=1\nSTATUS=serving");
}
