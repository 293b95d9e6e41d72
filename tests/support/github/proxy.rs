//! A proxy that leads every tunnel to the stand-in, behind TLS. Nothing leaves this machine.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::server::TlsStream;

use super::GitHub;

struct Tunnels(TcpListener, TlsAcceptor);

impl Tunnels {
    async fn open(&self) -> std::io::Result<(TlsStream<TcpStream>, SocketAddr)> {
        let ((mut stream, address), mut head) = (self.0.accept().await?, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await?);
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        Ok((self.1.accept(stream).await?, address))
    }
}

impl axum::serve::Listener for Tunnels {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            if let Ok(tunnel) = self.open().await {
                return tunnel;
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl GitHub {
    /// Returns the proxy's URL, and the certificate that vouches for `hosts`.
    pub fn proxy(&self, hosts: &[&str]) -> (String, String) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (key, hosts) = (KeyPair::generate().unwrap(), hosts.iter().map(ToString::to_string));
        let certificate =
            CertificateParams::new(hosts.collect::<Vec<_>>()).unwrap().signed_by(&key, &authority);
        let versions = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let config = versions.unwrap().with_no_client_auth().with_single_cert(
            vec![certificate.unwrap().der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        );
        let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let tunnels = Tunnels(listener, Arc::new(config.unwrap()).into());
        self.runtime.spawn(axum::serve(tunnels, self.router()).into_future());
        (url, authority.pem())
    }
}
