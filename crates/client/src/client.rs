//! The handle to a cluster, and calls that are retried until a deadline.

use crate::backoff::backoff_ms;
use crate::cluster::Cluster;
use crate::transport::{Grpc, Transport};
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn};
use minikafka_types::api::*;
use minikafka_types::rpc::{Call, Calls};
use minikafka_types::{Code, Error, Millis, Result, ensure, error, text};
use std::{sync::Arc, time::Duration};

/// A broker that takes longer than this over its own metadata is passed over, at first.
const PROBE_MS: Millis = 1000;

/// Settings of a [`Client`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// How long a call or a record is retried before its error is reported. 30 seconds.
    pub timeout: Duration,
    /// How long to try for a first broker. 5 seconds.
    pub connect_timeout: Duration,
    /// TLS and login. Neither.
    pub security: crate::Security,
    /// How brokers name this program in quotas and metrics: visible ASCII, without spaces. `minikafka`.
    pub client_id: String,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(5),
            security: Default::default(),
            client_id: "minikafka".into(),
        }
    }
}

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) timeout_ms: Millis,
    pub(crate) client_id: Arc<str>,
    _follower: Arc<Task>,
}

impl Client {
    /// Connects through any of `brokers`, each `HOST:PORT`.
    pub async fn connect(brokers: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Self::connect_with(brokers, ClientOptions::default()).await
    }

    /// Like [`Client::connect`], with other settings.
    pub async fn connect_with(
        brokers: impl IntoIterator<Item = impl Into<String>>,
        options: ClientOptions,
    ) -> Result<Self> {
        let id = &options.client_id;
        let is_plain = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_plain, InvalidRequest, "a client id is visible ASCII without spaces, which {id:?} is not");
        Self::over(
            Arc::new(Grpc::new(options.security.clone(), id.clone())),
            brokers.into_iter().map(Into::into).collect(),
            options,
        )
        .await
    }

    #[doc(hidden)]
    pub async fn over(transport: Arc<dyn Transport>, brokers: Vec<String>, options: ClientOptions) -> Result<Self> {
        ensure!(!brokers.is_empty(), InvalidRequest, "no broker address was given");
        for address in &brokers {
            ensure!(
                text::host_and_port(address).is_some(),
                InvalidRequest,
                "the broker address {address:?} is not HOST:PORT"
            );
        }
        let millis = |span: Duration| span.as_millis().min(1 << 40) as Millis;
        let cluster = Arc::new(Cluster::new(transport, brokers));
        let deadline = now_ms() + millis(options.connect_timeout);
        for failures in 1.. {
            match probe(&cluster, failures).await {
                Err(error) if matches!(error.code, Code::Network | Code::TimedOut) => {
                    let overdue = now_ms() >= deadline && failures as usize >= cluster.bootstrap.len();
                    ensure!(!overdue, Network, "no broker is reachable at {}: {error}", text::list(&cluster.bootstrap));
                    sleep_ms(backoff_ms(failures)).await;
                }
                Err(error) if !error.code.is_retriable() => return Err(error),
                _ => break,
            }
        }
        Ok(Self {
            _follower: Arc::new(spawn(cluster.clone().follow())),
            cluster,
            timeout_ms: millis(options.timeout),
            client_id: options.client_id.into(),
        })
    }

    /// Repeats `attempt`, which is told how long it has left, while its errors are worth retrying.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut(Millis, u32) -> F,
    ) -> Result<T> {
        let deadline = now_ms() + self.timeout_ms;
        let mut failures = 0;
        let mut unknown = false;
        let mut telling: Option<Error> = None;
        loop {
            let error = match attempt(deadline.saturating_sub(now_ms()).max(1), failures).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            unknown |= error.outcome_unknown;
            failures += 1;
            let worth_it = match error.code {
                // Every live broker knows of a topic by the time its creation returns, so a few tries settle that.
                Code::UnknownTopicOrPartition => failures < 5,
                // Another address may still lead to the right cluster.
                Code::InconsistentClusterId => failures as usize <= self.cluster.addresses().len(),
                code => code.is_retriable(),
            };
            // A broker's own words say more than a timeout or a refused dial.
            let vague = matches!(error.code, Code::TimedOut | Code::Network);
            let error = telling.take().filter(|_| vague).unwrap_or(error);
            if !worth_it || now_ms() + backoff_ms(failures) >= deadline {
                return Err(error.with_unknown_outcome(unknown));
            }
            telling = Some(error);
            sleep_ms(backoff_ms(failures)).await;
        }
    }

    /// Sends any request of [`api`](crate::api) to some broker, and to others until one can answer.
    pub async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        self.retry(|left_ms, failures| {
            let request = request.clone();
            async move {
                let address =
                    probe(&self.cluster, failures).await.map_err(|error| error.with_unknown_outcome(false))?;
                self.cluster.ask(&address, request, left_ms).await.inspect_err(|_| self.cluster.move_on())
            }
        })
        .await
    }

    /// Describes a topic, and keeps following it.
    pub(crate) async fn track(&self, topic: &str) -> Result<Arc<TopicInfo>> {
        let attempt = |_, _| async {
            let answer = self.call(MetadataRequest { topics: vec![topic.into()], ..Default::default() }).await?;
            self.cluster.learn("a broker", answer)?;
            self.cluster.known.borrow().topic(topic).cloned().inspect_err(|_| self.cluster.move_on())
        };
        self.retry(attempt).await
    }
}

impl Calls for Client {
    fn call<C: Call>(&self, request: C) -> futures::future::BoxFuture<'_, Result<C::Response>> {
        Box::pin(Client::call(self, request))
    }
}

/// Finds out whether the next broker answers, before anything is sent whose outcome could stay unknown.
async fn probe(cluster: &Cluster, failures: u32) -> Result<String> {
    let address = cluster.any_address();
    let patience = PROBE_MS << (failures / 6).min(3);
    let answer = cluster.ask(&address, MetadataRequest { brokers_only: true, ..Default::default() }, patience).await;
    match answer.and_then(|answer| cluster.learn(&address, answer)) {
        Ok(()) => {}
        Err(error) if error.code == Code::LeaderNotAvailable => {}
        Err(error) => {
            cluster.move_on();
            return Err(error);
        }
    }
    Ok(address)
}

pub(crate) fn closed() -> Error {
    error!(Unknown, "the client was dropped").with_unknown_outcome(true)
}
