//! Which servers to trust. It is those that a Java client with the same settings trusts.

use crate::subject::common_name;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};

use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Kafka's `ssl.endpoint.identification.algorithm`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HostCheck {
    /// A certificate must name the host that was dialled.
    #[default]
    Https,
    None,
}

#[derive(Debug)]
pub(crate) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    host_check: HostCheck,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        host_check: HostCheck,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots, host_check, algorithms }
    }
}

fn is_about_dates(error: &Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        Error::InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
    )
}

/// The common name counts only in a certificate that lists no host names.
fn has_common_name(certificate: &CertificateDer, host: &ServerName) -> bool {
    let (Ok(parsed), ServerName::DnsName(host)) = (webpki::EndEntityCert::try_from(certificate), host) else {
        return false;
    };
    parsed.valid_dns_names().next().is_none()
        && common_name(parsed.subject()).is_some_and(|name| name.eq_ignore_ascii_case(host.as_ref()))
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let chain =
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all);
        // `openssl req -x509` marks its certificate as an authority's, with which no chain may begin.
        let is_trusted_itself = self.certificates.contains(certificate);
        chain.or_else(|error| if is_trusted_itself && !is_about_dates(&error) { Ok(()) } else { Err(error) })?;

        if self.host_check == HostCheck::Https && !has_common_name(certificate, host) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
