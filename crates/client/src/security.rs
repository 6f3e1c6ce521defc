//! TLS and passwords, for clients and between nodes.

use crate::trust::{HostCheck, Trust};
use base64::{Engine, prelude::BASE64_STANDARD};
use minikafka_types::{Result, error};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{CipherSuite, ClientConfig, RootCertStore};

/// Where Linux distributions and macOS keep the authorities that they trust.
const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// PEM files. They are read for each new connection, so they can be replaced at any time.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The authorities to trust, instead of the system's. A server's own certificate can be among them.
    pub authorities: Option<PathBuf>,
    /// One's own certificate chain.
    pub certificate: Option<PathBuf>,
    /// Its key, unless that is in the same file.
    pub key: Option<PathBuf>,
}

/// How to protect a connection, and who to say one is.
#[derive(Clone, Default)]
pub struct Security {
    /// Absent: plaintext.
    pub tls: Option<Tls>,
    #[doc(hidden)]
    pub authorization: Option<String>,
    #[doc(hidden)]
    pub host_check: HostCheck,
}

impl std::fmt::Debug for Security {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Security").field("tls", &self.tls).finish_non_exhaustive()
    }
}

impl Security {
    /// Sends a user and password with each call. Without TLS anyone on the path can read them.
    pub fn log_in(&mut self, user: &str, password: &str) {
        self.authorization = Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
    }

    /// Sends a JWT with each call, for a listener with OAUTHBEARER. Connect anew before it expires.
    pub fn log_in_with_token(&mut self, token: &str) {
        self.authorization = Some(format!("Bearer {}", token.trim()));
    }
}

/// A certificate chain and its key.
type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// Turns a binary file into PEM, or says why not.
type Decoder = Box<dyn Fn(&[u8]) -> Result<String, String> + Send + Sync>;
type Decoders = RwLock<BTreeMap<PathBuf, Decoder>>;

// By path, because programs build `Tls` by its fields, so it cannot gain one.
static IDENTITY_DECODERS: Decoders = RwLock::new(BTreeMap::new());
static AUTHORITY_DECODERS: Decoders = RwLock::new(BTreeMap::new());

static IN_MEMORY: RwLock<BTreeMap<PathBuf, String>> = RwLock::new(BTreeMap::new());

fn read_pem(path: &Path, decoders: &Decoders) -> Result<Vec<u8>> {
    if let Some(pem) = IN_MEMORY.read().get(path) {
        return Ok(pem.clone().into());
    }
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|cause| error!(InvalidConfig, "cannot read {name}: {cause}"))?;
    if !matches!(bytes[..], [0xfe, 0xed, 0xfe, 0xed, ..] | [0x30, 0x80..=0x84, ..]) {
        return Ok(minikafka_types::text::decode(&bytes).into());
    }
    let decoded = decoders.read().get(path).map(|decode| decode(&bytes)).ok_or_else(|| {
        error!(
            InvalidConfig,
            "{name} is a Java keystore or another binary file, and PEM is needed: run `keytool -importkeystore -srckeystore {name} \
             -destkeystore store.p12 -deststoretype PKCS12`, then `openssl pkcs12 -in store.p12 -nodes -out store.pem`"
        )
    })?;
    decoded.map(String::into_bytes).map_err(|cause| error!(InvalidConfig, "cannot open {name}: {cause}"))
}

fn certificates(path: &Path, decoders: &Decoders) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read_pem(path, decoders)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|all| !all.is_empty());
    found.ok_or_else(|| error!(InvalidConfig, "{} holds no readable PEM certificate", path.display()))
}

#[doc(hidden)]
impl Tls {
    // The other provider adds post-quantum key exchange, and a large C library to every build.
    #[allow(deprecated)]
    pub fn provider() -> Arc<tokio_rustls::rustls::crypto::CryptoProvider> {
        let mut provider = tokio_rustls::rustls::crypto::ring::default_provider();
        // First as in browsers, and faster than AES-256.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        provider.into()
    }

    /// What rustls says, with advice where that is cryptic.
    pub fn explain(cause: &dyn std::fmt::Display) -> String {
        let said = cause.to_string();
        if !said.contains("UnsupportedCertVersion") {
            return said;
        }
        "the certificate is X.509 version 1, and version 3 is needed: sign it again with an extension, as by \
         `openssl x509 -req -extfile <(echo subjectAltName=DNS:HOST) ...`"
            .into()
    }

    /// rustls by itself reads a socket 4 KiB at a time.
    pub fn buffered(socket: TcpStream) -> BufReader<TcpStream> {
        BufReader::with_capacity(64 << 10, socket)
    }

    /// How much rustls may encrypt ahead of one write to the socket.
    pub const WRITE_BYTES: Option<usize> = Some(256 << 10);

    /// A path that stands for `pem`, and that messages call `name`. No key need touch the disk that way.
    pub fn hold_in_memory(name: &str, pem: String) -> PathBuf {
        let all = &mut *IN_MEMORY.write();
        let path = PathBuf::from(format!("{name} (inline PEM {})", all.len() + 1));
        all.insert(path.clone(), pem);
        path
    }

    pub fn decode_identity_with(path: &Path, decoder: Decoder) {
        IDENTITY_DECODERS.write().insert(path.into(), decoder);
    }

    pub fn decode_authorities_with(path: &Path, decoder: Decoder) {
        AUTHORITY_DECODERS.write().insert(path.into(), decoder);
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        let system = || SYSTEM_AUTHORITIES.iter().map(Path::new).find(|path| path.exists());
        let path = self
            .authorities
            .as_deref()
            .or_else(system)
            .ok_or_else(|| error!(InvalidConfig, "name the authorities to trust in ssl.truststore.location"))?;
        certificates(path, &AUTHORITY_DECODERS)
    }

    pub fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.trusted()?);
        Ok(roots)
    }

    pub fn identity(&self) -> Result<Option<Identity>> {
        let Some(chain) = &self.certificate else { return Ok(None) };
        let path = self.key.as_ref().unwrap_or(chain);
        let unusable = |_| error!(InvalidConfig, "{} holds no PEM private key, or an encrypted one", path.display());
        let key = PrivateKeyDer::from_pem_slice(&read_pem(path, &IDENTITY_DECODERS)?).map_err(unusable)?;
        Ok(Some((certificates(chain, &IDENTITY_DECODERS)?, key)))
    }

    pub fn connector(&self) -> Result<tokio_rustls::TlsConnector> {
        self.connector_for(b"h2", HostCheck::Https)
    }

    /// `protocol` may be empty, for one that TLS has no name for.
    pub fn connector_for(&self, protocol: &[u8], host_check: HostCheck) -> Result<tokio_rustls::TlsConnector> {
        connector(trust(self.trusted()?, host_check), self.identity()?, protocol)
    }

    /// The authorities, and the identity with its key, for a machine that does not have the files.
    pub fn as_pem(&self) -> Result<Pem> {
        self.connector()?;
        let read =
            |path: &Option<PathBuf>, decoders| path.as_deref().map_or(Ok(Vec::new()), |path| read_pem(path, decoders));
        let identity = [read(&self.certificate, &IDENTITY_DECODERS)?, read(&self.key, &IDENTITY_DECODERS)?];
        let identity = if self.certificate.is_some() { identity.join(&b'\n') } else { Vec::new() };
        Ok(Pem { authorities: read(&self.authorities, &AUTHORITY_DECODERS)?, identity })
    }
}

/// What [`Tls`] names. Either may be empty.
#[doc(hidden)]
#[derive(Default)]
pub struct Pem {
    pub authorities: Vec<u8>,
    pub identity: Vec<u8>,
}

fn certificates_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>();
    found.map_err(|_| error!(InvalidConfig, "there is no readable PEM certificate"))
}

impl Pem {
    /// For a protocol that TLS has no name for.
    pub fn connector(&self, host_check: HostCheck) -> Result<tokio_rustls::TlsConnector> {
        let trusted =
            if self.authorities.is_empty() { Tls::default().trusted() } else { certificates_in(&self.authorities) };
        let trust = trust(trusted?, host_check);
        if self.identity.is_empty() {
            return connector(trust, None, b"");
        }
        let key = PrivateKeyDer::from_pem_slice(&self.identity);
        let key = key.map_err(|_| error!(InvalidConfig, "there is no readable PEM private key"))?;
        connector(trust, Some((certificates_in(&self.identity)?, key)), b"")
    }

    /// For a web service beside a cluster, whose certificate may be from that cluster's authorities or from a public one.
    pub fn web_connector(&self) -> Result<tokio_rustls::TlsConnector> {
        let trusted = [certificates_in(&self.authorities)?, Tls::default().trusted().unwrap_or_default()].concat();
        connector(trust(trusted, HostCheck::Https), None, b"http/1.1")
    }
}

fn trust(certificates: Vec<CertificateDer<'static>>, host_check: HostCheck) -> Trust {
    Trust::new(certificates, host_check, Tls::provider().signature_verification_algorithms)
}

fn connector(trust: Trust, identity: Option<Identity>, protocol: &[u8]) -> Result<tokio_rustls::TlsConnector> {
    let builder = ClientConfig::builder_with_provider(Tls::provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| error!(InvalidConfig, "{cause}"))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(trust));
    let mut config = match identity {
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .map_err(|cause| error!(InvalidConfig, "unusable certificate: {}", Tls::explain(&cause)))?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = Vec::from_iter((!protocol.is_empty()).then(|| protocol.into()));
    Ok(Arc::new(config).into())
}
