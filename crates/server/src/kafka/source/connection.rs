//! A connection to a Kafka broker, as its client.

use crate::kafka::frames::read_pooled;
use crate::kafka::layout::Layout;
use crate::kafka::wire::{build, text};
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use minikafka_client::{HostCheck, Pem, Tls};
use minikafka_types::api::MirrorSource;
use minikafka_types::{Code, Error, MAX_MESSAGE_BYTES, Result, ensure, error, text::host_and_port};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;

const CLIENT_ID: &str = "minikafka-mirror";
/// As a request's is reckoned. A description of 100,000 partitions fits.
const MAX_WEIGHT: usize = 1 << 30;
/// The sockets hold this much, so the write ends even while the broker waits for its answers to be read.
const WINDOW_BYTES: usize = 16 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    correlation: i32,
    /// By API key.
    versions: BTreeMap<i16, RangeInclusive<i16>>,
}

/// Turns the error code of an answer into a result.
pub fn check(code: i16, message: Option<&str>) -> Result<()> {
    let Some(kind) = ResponseError::try_from_code(code) else { return Ok(()) };
    let known = Code::from_kafka(code.into());
    let code = if kind.is_retriable() && !known.is_retriable() { Code::LeaderNotAvailable } else { known };
    let said = message.filter(|message| !message.is_empty()).map_or(String::new(), |message| format!(": {message}"));
    Err(Error { code, ..error!(Unknown, "the source answers {kind}{said}") })
}

fn broken(cause: std::io::Error) -> Error {
    error!(Network, "{}", Tls::explain(&cause))
}

fn layout_of<R: Request>(version: i16) -> Option<Arc<[Layout; 2]>> {
    type ByKeyAndVersion = BTreeMap<(i16, i16), Option<Arc<[Layout; 2]>>>;
    static LEARNT: Mutex<ByKeyAndVersion> = Mutex::new(BTreeMap::new());
    let learn = || {
        let header = Layout::of::<ResponseHeader>(R::Response::header_version(version))?;
        Some(Arc::new([header, Layout::of::<R::Response>(version)?]))
    };
    LEARNT.lock().entry((R::KEY, version)).or_insert_with(learn).clone()
}

fn name_of<R: Request>() -> String {
    ApiKey::try_from(R::KEY).map_or(String::new(), |key| format!("{key:?}"))
}

fn encode<R: Request>(request: &R, version: i16, correlation: i32) -> Result<Vec<u8>> {
    let header = build!(RequestHeader {
        request_api_key: R::KEY,
        request_api_version: version,
        correlation_id: correlation,
        client_id: Some(text(CLIENT_ID)),
    });
    let mut frame = vec![0; 4];
    let encoded =
        header.encode(&mut frame, R::header_version(version)).and_then(|()| request.encode(&mut frame, version));
    encoded.map_err(|cause| error!(Unknown, "cannot encode a request: {cause}"))?;
    let size = frame.len() as u32 - 4;
    (&mut frame[..4]).put_u32(size);
    Ok(frame)
}

/// The decoder reserves whatever a count claims, so those are checked first. `weight` is that of the answers so far.
fn decode<R: Request>(mut frame: Bytes, version: i16, correlation: i32, weight: &mut usize) -> Option<R::Response> {
    let [header, body] = &*layout_of::<R>(version)?;
    let mut rest = &frame[..];
    *weight = [frame.len(), header.weigh(&mut rest)?, body.weigh(&mut rest)?]
        .into_iter()
        .fold(*weight, usize::saturating_add);
    (*weight <= MAX_WEIGHT).then_some(())?;
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).ok()?;
    R::Response::decode(&mut frame, version).ok().filter(|_| header.correlation_id == correlation)
}

impl Connection {
    pub async fn open(address: &str, source: &MirrorSource) -> Result<Self> {
        let (host, port) = host_and_port(address).ok_or_else(|| error!(InvalidConfig, "it is not HOST:PORT"))?;
        let socket = TcpStream::connect((host, port)).await.map_err(broken)?;
        socket.set_nodelay(true).map_err(broken)?;
        let stream: Box<dyn Stream> = if source.tls {
            let name = ServerName::try_from(host.to_owned()).map_err(|cause| error!(InvalidConfig, "{cause}"))?;
            let pem = Pem { authorities: source.authorities.to_vec(), identity: source.identity.to_vec() };
            let host_check = if source.any_host { HostCheck::None } else { HostCheck::Https };
            let handshake = pem.connector(host_check)?.connect(name, Tls::buffered(socket)).await;
            Box::new(handshake.map_err(|cause| error!(Network, "TLS failed: {}", Tls::explain(&cause)))?)
        } else {
            Box::new(socket)
        };
        let mut connection = Self { stream, correlation: 0, versions: [(ApiVersionsRequest::KEY, 0..=0)].into() };
        let protocol = source.security_protocol();
        let unfit =
            |cause| error!(Network, "{cause}; is it a Kafka listener, and is its security.protocol {protocol}?");
        let offered = connection.ask(&ApiVersionsRequest::default(), 0..=0).await.map_err(unfit)?;
        check(offered.error_code, None)?;
        connection.versions =
            offered.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(connection)
    }

    /// The newest among `known` that the broker has.
    pub fn version_of<R: Request>(&self, known: RangeInclusive<i16>) -> Result<i16> {
        let offered = self.versions.get(&R::KEY);
        let version = known.clone().rfind(|version| offered.is_some_and(|offered| offered.contains(version)));
        version.ok_or_else(|| error!(UnsupportedVersion, "it has no version {known:?} of {}", name_of::<R>()))
    }

    pub fn offers<R: Request>(&self, version: i16) -> bool {
        self.version_of::<R>(version..=version).is_ok()
    }

    /// `request` must mean the same in all of `versions`.
    pub async fn ask<R: Request>(&mut self, request: &R, versions: RangeInclusive<i16>) -> Result<R::Response> {
        Ok(self.ask_all(std::slice::from_ref(request), versions).await?.remove(0))
    }

    /// Many are sent before the first answer is read, so that they share a round trip.
    pub async fn ask_all<R: Request>(
        &mut self,
        requests: &[R],
        versions: RangeInclusive<i16>,
    ) -> Result<Vec<R::Response>> {
        let mut answers = Vec::new();
        let mut unsent = requests.iter().peekable();
        let mut weight = 0;
        while unsent.peek().is_some() {
            let version = self.version_of::<R>(versions.clone())?;
            let mut frames = Vec::new();
            let mut correlations = Vec::new();
            while let Some(request) = unsent.next_if(|_| frames.len() < WINDOW_BYTES) {
                self.correlation = self.correlation.wrapping_add(1);
                correlations.push(self.correlation);
                frames.extend(encode(request, version, self.correlation)?);
            }
            self.stream.write_all(&frames).await.map_err(broken)?;
            self.stream.flush().await.map_err(broken)?;
            for correlation in correlations {
                let answer = decode::<R>(self.read_frame().await?, version, correlation, &mut weight);
                answers
                    .push(answer.ok_or_else(|| {
                        error!(Network, "its answer to {} is malformed or too large", name_of::<R>())
                    })?);
            }
        }
        Ok(answers)
    }

    async fn read_frame(&mut self) -> Result<Bytes> {
        let size = self.stream.read_u32().await.map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => error!(Network, "it has closed the connection"),
            _ => broken(cause),
        })? as usize;
        ensure!(
            size <= MAX_MESSAGE_BYTES,
            Network,
            "its answer claims {size} bytes, over the limit of {MAX_MESSAGE_BYTES}"
        );
        read_pooled(&mut self.stream, size).await
    }
}

#[test]
fn no_answer_can_claim_more_items_than_it_holds() {
    use kafka_protocol::messages::{
        BrokerId, MetadataRequest, MetadataResponse, metadata_response::MetadataResponseBroker,
    };
    let answer = build!(MetadataResponse { brokers: vec![build!(MetadataResponseBroker { node_id: BrokerId(7) })] });
    let whole = crate::kafka::wire::frame(1, 10, &answer).unwrap().concat().split_off(4);
    assert_eq!(decode::<MetadataRequest>(whole.clone().into(), 10, 1, &mut 0), Some(answer));
    assert_eq!(decode::<MetadataRequest>(whole.clone().into(), 10, 2, &mut 0), None);
    const COUNT_OF_BROKERS: usize = 9;
    let boastful =
        [&whole[..COUNT_OF_BROKERS], &[0xff, 0xff, 0xff, 0xff, 0x07], &whole[COUNT_OF_BROKERS + 1..]].concat();
    assert_eq!(decode::<MetadataRequest>(boastful.into(), 10, 1, &mut 0), None);
}
