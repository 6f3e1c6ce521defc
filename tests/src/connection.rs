//! The Kafka protocol, spoken by hand.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustix::net::{AddressFamily, SocketType};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

pub struct Connection(pub TcpStream);

/// A frame, without its size. Absent if that version cannot say all that the request does.
pub fn try_encode<R: Request>(version: i16, request: &R) -> Option<BytesMut> {
    let mut frame = BytesMut::new();
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    header.with_client_id(Some("test".into())).encode(&mut frame, R::header_version(version)).ok()?;
    request.encode(&mut frame, version).ok().map(|()| frame)
}

pub fn encode<R: Request>(version: i16, request: &R) -> BytesMut {
    try_encode(version, request).unwrap()
}

impl Connection {
    pub fn to(address: &str) -> Self {
        Self::between(Ipv4Addr::LOCALHOST, address).unwrap()
    }

    pub fn between(from: Ipv4Addr, to: &str) -> io::Result<Self> {
        let socket =
            rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, rustix::net::SocketFlags::CLOEXEC, None)?;
        rustix::net::bind(&socket, &SocketAddr::from((from, 0)))?;
        rustix::net::connect(&socket, &to.parse::<SocketAddr>().unwrap())?;
        let socket = TcpStream::from(socket);
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
        Ok(Self(socket))
    }

    pub fn send_bytes(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.send_bytes(&encode(version, request)).unwrap();
    }

    pub fn try_receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> io::Result<R> {
        let mut size = [0; 4];
        self.0.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut frame)?;
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        let response = R::decode(&mut frame, version).unwrap();
        assert!(!frame.has_remaining());
        Ok(response)
    }

    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let response = self.try_receive(version);
        response.unwrap_or_else(|cause| panic!("no {} of version {version}: {cause}", std::any::type_name::<R>()))
    }

    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send_bytes(&encode(version, request))?;
        self.try_receive(version)
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    pub fn is_closed(&mut self) -> bool {
        self.0.read(&mut [0]).map_or_else(|cause| cause.kind() == io::ErrorKind::ConnectionReset, |length| length == 0)
    }
}
