//! Clusters of real processes. Each has loopback addresses and a directory of its own.

use crate::NodeNumber;
use crate::Shape;
use minikafka_client::{Client, ClientOptions, api::ClusterStatusResponse};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

pub const CLIENT_PORT: u16 = 19092;
pub const CONTROLLER_PORT: u16 = 19093;

/// The setting that gives each node both of its [`Cluster::disks`].
pub const SECOND_DISK: &str = "log.dirs={data},{data}-b";

pub fn binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let beside = own.ancestors().skip(1).take(2).map(|dir| dir.join("minikafka")).find(|path| path.is_file());
    std::env::var_os("MINIKAFKA_TEST_BINARY").map(PathBuf::from).or(beside).expect("build the minikafka binary first")
}

/// A file of this repository.
pub fn project_path(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Runs `command` to its end with `input` on stdin. A missing program fails the test.
pub fn run(command: &mut Command, input: &[u8]) -> Output {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

pub fn succeeded(output: Output) -> Vec<u8> {
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// `VmRSS` is what a process holds now, and `VmHWM` the most that it has held.
pub fn memory_mb(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once(field).unwrap().1.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub struct Cluster {
    pub shape: Shape,
    pub dir: tempfile::TempDir,
    /// For every node, as `KEY=VALUE`. `{ip}` stands for its address, and `{data}` for its directory.
    pub settings: Vec<String>,
    /// Gives each node a group id of its own, by which a firewall can tell their packets apart.
    pub own_groups: bool,
    /// The nodes that should be in it.
    pub members: BTreeSet<NodeNumber>,
    /// For its clients. Its commands read `client.properties` in its directory, if that is there.
    pub security: minikafka_client::Security,
    /// The nodes that run another release.
    pub binaries: BTreeMap<NodeNumber, PathBuf>,
    subnet: [u8; 2],
    children: BTreeMap<NodeNumber, Child>,
}

impl Cluster {
    /// With no node started yet.
    pub fn new(shape: Shape) -> Self {
        Self::new_in(shape, &std::env::temp_dir())
    }

    pub fn new_in(shape: Shape, parent_directory: &Path) -> Self {
        let dir = tempfile::Builder::new().prefix("minikafka-test-").tempdir_in(parent_directory).unwrap();
        let subnet = [fastrand::u8(1..255), fastrand::u8(..)];
        Self {
            shape,
            dir,
            settings: Vec::new(),
            own_groups: false,
            security: Default::default(),
            members: BTreeSet::new(),
            binaries: BTreeMap::new(),
            subnet,
            children: BTreeMap::new(),
        }
    }

    pub async fn start(shape: Shape, settings: &[&str]) -> Self {
        let mut cluster = Self::new(shape);
        cluster.settings = settings.iter().map(|setting| setting.to_string()).collect();
        cluster.start_all().await;
        cluster
    }

    pub fn ip(&self, id: NodeNumber) -> String {
        format!("127.{}.{}.{id}", self.subnet[0], self.subnet[1])
    }

    pub fn address(&self, id: NodeNumber) -> String {
        format!("{}:{CLIENT_PORT}", self.ip(id))
    }

    pub fn voter(&self, id: NodeNumber) -> String {
        format!("{id}@{}:{CONTROLLER_PORT}", self.ip(id))
    }

    pub fn brokers(&self) -> String {
        self.shape.brokers().into_iter().map(|id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    pub fn data(&self, id: NodeNumber) -> PathBuf {
        self.dir.path().join(format!("node-{id}"))
    }

    pub fn disks(&self, id: NodeNumber) -> [PathBuf; 2] {
        [self.data(id), self.dir.path().join(format!("node-{id}-b"))]
    }

    /// Gives node 1 the directory that the release of that format level left.
    pub fn unpack_fixture(&self, level: u32) {
        let archive = project_path(&format!("tests/fixtures/level-{level}.tar.gz"));
        succeeded(run(Command::new("tar").arg("-xzf").arg(archive).current_dir(self.dir.path()), b""));
    }

    pub fn log(&self, id: NodeNumber) -> String {
        std::fs::read_to_string(self.data(id).with_extension("log")).unwrap_or_default()
    }

    /// The command that runs a node. One that is not among the founders is given bootstrap servers only.
    pub fn node_command(&self, id: NodeNumber) -> Command {
        let ip = self.ip(id);
        let (broker, controller) = self.shape.roles(id);
        let voters: Vec<String> = self.shape.voters().into_iter().map(|id| self.voter(id)).collect();
        let servers: Vec<&str> = voters.iter().filter_map(|voter| voter.split('@').nth(1)).collect();
        let founder = self.shape.nodes().contains(&id);
        let data = self.data(id).display().to_string();
        let own = [
            format!("node.id={id}"),
            // Most tests that stop a second node do so on purpose.
            "controlled.shutdown.max.wait.ms=200".into(),
            format!(
                "process.roles={},{}",
                if broker { "broker" } else { "" },
                if controller { "controller" } else { "" }
            ),
            format!("listeners=PLAINTEXT://{ip}:{CLIENT_PORT},CONTROLLER://{ip}:{CONTROLLER_PORT}"),
            format!("log.dirs={data}"),
            if founder {
                format!("controller.quorum.voters={}", voters.join(","))
            } else {
                format!("controller.quorum.bootstrap.servers={}", servers.join(","))
            },
        ];
        let mut command = Command::new(self.binaries.get(&id).cloned().unwrap_or_else(binary));
        command.arg("node").args(
            own.iter()
                .chain(&self.settings)
                .flat_map(|setting| ["--set".into(), setting.replace("{ip}", &ip).replace("{data}", &data)]),
        );
        if self.own_groups {
            command.gid(Self::group(id));
        }
        command
    }

    /// Like [`Self::node_command`], in a shell that runs `prelude` first.
    pub fn node_command_after(&self, id: NodeNumber, prelude: &str) -> Command {
        let node = self.node_command(id);
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{prelude}; exec \"$0\" \"$@\"")]).arg(node.get_program()).args(node.get_args());
        shell
    }

    pub fn group(id: NodeNumber) -> u32 {
        50_000 + id as u32
    }

    /// Starts a node, unless it runs.
    pub fn start_node(&mut self, id: NodeNumber) {
        if !self.is_running(id) {
            self.spawn_node(id, self.node_command(id));
        }
    }

    pub fn spawn_node(&mut self, id: NodeNumber, mut command: Command) {
        let log = std::fs::File::options().create(true).append(true).open(self.data(id).with_extension("log")).unwrap();
        self.children
            .insert(id, command.arg("--until-stdin-closes").stdin(Stdio::piped()).stderr(log).spawn().unwrap());
        self.members.insert(id);
    }

    /// Starts whatever is down, and waits for health.
    pub async fn start_all(&mut self) -> ClusterStatusResponse {
        let wanted: Vec<NodeNumber> =
            if self.members.is_empty() { self.shape.nodes() } else { self.members.iter().copied().collect() };
        for id in wanted.iter() {
            self.start_node(*id);
        }
        // Until a restarted node is ready, the others may not even have noticed that it was gone.
        for id in wanted {
            self.ready(id).await;
        }
        crate::healthy(&self.client().await, self.members.len()).await
    }

    pub async fn ready(&self, id: NodeNumber) {
        if self.security.tls.is_some() && id > 10 {
            // It has no listener for clients. The brokers' status covers it.
            return;
        } else if self.security.tls.is_some() {
            let ask = || run(&mut self.command(&format!("ready -b {}", self.address(id))), b"");
            return crate::until(90_000, async || {
                Some(ask()).filter(|said| !said.status.success()).map_or(Ok(()), |said| Err(format!("{said:?}")))
            })
            .await;
        }
        crate::until(90_000, async || {
            Some(self.http(id, "/readyz")).filter(|page| !page.starts_with("HTTP/1.0 200")).map_or(Ok(()), Err)
        })
        .await;
    }

    /// The whole answer to a GET, or why there is none.
    pub fn http(&self, id: NodeNumber, path: &str) -> String {
        self.http_request(id, &format!("GET {path}"), &[], "")
    }

    /// `target` is a method and a path.
    pub fn http_request(&self, id: NodeNumber, target: &str, headers: &[&str], body: &str) -> String {
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        let request = format!("{target} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        let exchange = || {
            let mut socket =
                std::net::TcpStream::connect((self.ip(id), if id < 10 { CLIENT_PORT } else { CONTROLLER_PORT }))?;
            socket.set_read_timeout(Some(std::time::Duration::from_secs(15)))?;
            socket.write_all(request.as_bytes())?;
            std::io::read_to_string(socket)
        };
        exchange().unwrap_or_else(|cause| format!("node {id}: {cause}"))
    }

    pub fn is_running(&mut self, id: NodeNumber) -> bool {
        self.children.get_mut(&id).is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    pub fn pid(&self, id: NodeNumber) -> u32 {
        self.children[&id].id()
    }

    pub fn signal(&mut self, id: NodeNumber, signal: Signal) {
        if self.is_running(id) {
            kill_process(Pid::from_child(&self.children[&id]), signal).unwrap();
        }
    }

    pub fn kill(&mut self, id: NodeNumber) {
        self.signal(id, Signal::KILL);
        self.children.remove(&id).map(|mut child| child.wait());
    }

    pub async fn terminate(&mut self, id: NodeNumber) {
        self.signal(id, Signal::TERM);
        let child = self.children.get_mut(&id).unwrap();
        let status = crate::until(60_000, async || child.try_wait().unwrap().ok_or("it still runs".to_owned())).await;
        assert!(status.success(), "node {id} stopped with {status}");
    }

    pub async fn client(&self) -> Client {
        let mut options = ClientOptions::default();
        options.connect_timeout = options.timeout;
        options.security = self.security.clone();
        let running = self.children.keys().filter(|id| **id < 10).map(|id| self.address(*id));
        Client::connect_with(running, options).await.unwrap()
    }

    pub async fn leader(&self, topic: &str) -> NodeNumber {
        let client = self.client().await;
        crate::until(30_000, async || {
            client.topic(topic).await.unwrap().partitions[0].leader.ok_or("no leader".to_owned())
        })
        .await
    }

    /// The CLI, with arguments that are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command.args(arguments.split(' ')).env("MINIKAFKA_BROKERS", self.brokers());
        command.env("XDG_CONFIG_HOME", self.dir.path());
        command.envs(
            Some(("MINIKAFKA_COMMAND_CONFIG", self.dir.path().join("client.properties")))
                .filter(|(_, path)| path.exists()),
        );
        command
    }

    pub fn cli(&self, arguments: &str, input: &[u8]) -> Vec<u8> {
        succeeded(run(&mut self.command(arguments), input))
    }

    pub fn text(&self, arguments: &str) -> String {
        String::from_utf8(self.cli(arguments, b"")).unwrap()
    }

    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }

    /// Demands that the CLI exits 1 and names `cause`.
    pub fn refuses(&self, arguments: &str, input: &[u8], cause: &str) {
        fails_with(&mut self.command(arguments), input, cause);
    }

    /// Starts `verify`, and returns once it writes.
    pub async fn verify(&self, topic: &str) -> Verify {
        let arguments = format!("verify --topic {topic} --duration 10m --rate 500 --json");
        let verify = Verify(self.command(&arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().ok());
        self.await_writes(topic).await;
        verify
    }

    /// Waits until the end of every partition has moved on.
    pub async fn await_writes(&self, topic: &str) {
        let client = self.client().await;
        let mut first = None;
        crate::until(60_000, async || {
            let count = client.topic(topic).await.map_err(|error| error.message)?.partitions.len() as i32;
            let ends = client
                .offsets(topic, &Vec::from_iter(0..count), minikafka_client::api::Seek::End, 0)
                .await
                .map_err(|error| error.message)?;
            let before: &Vec<i64> = first.get_or_insert(ends.clone());
            ends.iter()
                .zip(before)
                .all(|(end, before)| *end > before + 5)
                .then_some(())
                .ok_or(format!("the ends stay at {ends:?}"))
        })
        .await;
    }
}

pub fn fails_with(command: &mut Command, input: &[u8], cause: &str) {
    let output = run(command, input);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains(cause),
        "{command:?} ended with {} and said: {message}",
        output.status
    );
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for id in self.members.clone() {
            self.kill(id);
            if std::thread::panicking() {
                let log = self.log(id);
                eprintln!(
                    "--- node {id}\n{}",
                    log.lines().skip(log.lines().count().saturating_sub(25)).collect::<Vec<_>>().join("\n")
                );
            }
        }
    }
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Verify(Option<Child>);

impl Verify {
    /// Ends the load, and demands that nothing failed or was lost, doubled or reordered.
    pub fn finish(mut self) -> serde_json::Value {
        let child = self.0.take().unwrap();
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        serde_json::from_slice(&succeeded(child.wait_with_output().unwrap())).unwrap()
    }
}

impl Drop for Verify {
    fn drop(&mut self) {
        self.0.take().map(|mut child| child.kill().and_then(|()| child.wait()));
    }
}
