//! Private authorities, client certificates, websockets and proxies.

use std::sync::Arc;

use anyhow::Result;
use bootbeacon_sandbox::{Port, Scratch};
use bootbeacon_schemas::bus::Tls;
use bootbeacon_tests::servers;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use super::*;

/// A new authority, and a certificate from it that suits both a loopback server and a client.
pub struct Pki {
    pub ca: String,
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

impl Pki {
    pub fn new() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &authority)?;
        Ok(Self { ca: authority.pem(), certificate, key })
    }

    fn trust(&self) -> Tls {
        Tls { ca: Some(self.ca.clone()), ..Tls::default() }
    }
}

#[tokio::test]
async fn a_server_that_wants_tls_first_is_reached_by_the_consumer_and_its_guests() -> Result<()> {
    let (pki, files) = (Pki::new()?, Scratch::new("tls")?);
    let settings = format!(
        "tls {{cert_file: {:?}, key_file: {:?}, handshake_first: true, timeout: 30}}",
        files.write("cert.pem", pki.certificate.pem())?,
        files.write("key.pem", pki.key.serialize_pem())?,
    );
    let nats = servers::nats_with_config(&settings).await?;
    let (url, ca) = (format!("tls://{}", nats.port()), files.write("ca.pem", &pki.ca)?);
    let site = bootbeacon_tests::Site::without_kubernetes().await?;
    let flags = ["--bus", &url, "--bus-ca-file", ca.to_str().unwrap(), "--nats-tls-first"];
    site.run(&[&["init"], &flags[..]].concat()).await?;

    let enroll = ["enroll", "shop", "-n", "team", "-o", "publisher-config"];
    let guest_bus = async |more: &[&str]| -> Result<BusConfig> {
        let printed = site.run(&[&enroll[..], &flags, more].concat()).await?;
        Ok(serde_saphyr::from_str::<bootbeacon_schemas::config::GuestConfig>(&printed)?.bus)
    };
    let guests = guest_bus(&[]).await?;
    round_trip(&guests, &guests).await?;

    let elsewhere = guest_bus(&["--guest-bus", &url]).await?;
    assert_fails(sender(&elsewhere)?.ping().await, ErrorKind::Unreachable, "handshake_first");
    assert_eq!(guest_bus(&["--guest-bus", &url, "--guest-nats-tls-first"]).await?.url, guests.url);

    // The round trip left its message in the stream, so this part has a server of its own.
    let nats = servers::nats_with_config(&settings).await?;
    let url = format!("tls://{}", nats.port());
    let flags = ["--bus", &url, "--bus-ca-file", ca.to_str().unwrap(), "--nats-tls-first"];
    super::shared_broker::reads_a_backlog(&flags, &flags).await
}

#[tokio::test]
async fn nats_over_mutual_tls_and_websockets() -> Result<()> {
    let (pki, files, websocket) = (Pki::new()?, Scratch::new("tls")?, Port::claim()?);
    let tls = format!(
        "tls {{ca_file: {:?}, cert_file: {:?}, key_file: {:?}, verify: true, timeout: 30}}",
        files.write("ca", &pki.ca)?,
        files.write("certificate", pki.certificate.pem())?,
        files.write("key", pki.key.serialize_pem())?,
    );
    let settings = format!("{tls}\nwebsocket {{listen: \"{websocket}\", {tls}}}");
    let nats = servers::nats_with_config(&settings).await?;
    let mutual = Tls {
        certificate: Some(pki.certificate.pem()),
        key: Some(Secret::new(pki.key.serialize_pem())),
        ..pki.trust()
    };
    let direct = BusConfig { tls: mutual, ..config(format!("tls://{}", nats.port()), None) };
    provision(&direct, &Default::default()).await?;
    round_trip(&BusConfig { url: format!("wss://{websocket}"), ..direct.clone() }, &direct).await?;

    let ping_with =
        async |tls| Sender::new(&BusConfig { tls, ..direct.clone() }, &scope())?.ping().await;
    assert_fails(ping_with(Tls::default()).await, ErrorKind::Unreachable, "UnknownIssuer");
    assert_fails(ping_with(pki.trust()).await, ErrorKind::Unreachable, "cannot connect");
    Ok(())
}

#[tokio::test]
async fn a_dead_first_server_is_passed_over() -> Result<()> {
    let (nats, dead) = (servers::nats().await?, Port::claim()?);
    let config = with_stream(&nats).await?;
    let both = BusConfig { url: format!("nats://{dead},{}", nats.url()), ..config };
    // The client tries them in random order.
    for _ in 0..8 {
        sender(&both)?.ping().await?;
    }
    Ok(())
}

#[tokio::test]
async fn service_bus_over_https_through_a_proxy() -> Result<()> {
    let (bus, plain) = with_queue(Settings::default())?;
    let (pki, proxy, unserved) = (Pki::new()?, Port::claim()?, Port::claim()?);
    let listener = TcpListener::bind(proxy.to_string()).await?;
    tokio::spawn(tls_proxy(listener, acceptor(&pki)?, bus.port().to_string()));

    // Nothing listens at the address itself, so only the proxy leads there.
    let config = BusConfig {
        url: format!("sb://{unserved}/{QUEUE}"),
        tls: pki.trust(),
        proxy: Some(Secret::new(format!("http://me:hunter2@{proxy}"))),
        ..plain
    };
    round_trip(&config, &config).await?;
    assert_eq!(bus.depth(QUEUE), Some(Default::default()));

    let untrusting = BusConfig { tls: Tls::default(), ..config.clone() };
    assert_fails(sender(&untrusting)?.ping().await, ErrorKind::Unreachable, "UnknownIssuer");
    let anonymous = BusConfig { proxy: Some(Secret::new(format!("http://{proxy}"))), ..config };
    assert_fails(sender(&anonymous)?.ping().await, ErrorKind::Unreachable, "proxy authorization");
    Ok(())
}

fn acceptor(pki: &Pki) -> Result<TlsAcceptor> {
    bootbeacon_bus::tls::install();
    let provider = CryptoProvider::get_default().expect("just installed").clone();
    let key = PrivatePkcs8KeyDer::from(pki.key.serialize_der());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![pki.certificate.der().clone()], key.into())?;
    Ok(Arc::new(config).into())
}

/// Takes `CONNECT` from `me:hunter2`, ends the TLS inside, and passes the rest to `backend`.
async fn tls_proxy(listener: TcpListener, tls: TlsAcceptor, backend: String) -> Result<()> {
    loop {
        let mut client = BufReader::new(listener.accept().await?.0);
        let (tls, backend) = (tls.clone(), backend.clone());
        tokio::spawn(async move {
            let mut head = String::new();
            while client.read_line(&mut head).await? > "\r\n".len() {}
            if !head.starts_with("CONNECT ") || !head.contains("Basic bWU6aHVudGVyMg==") {
                return client.write_all(b"HTTP/1.1 407 Who\r\n\r\n").await;
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            let (mut client, mut backend) =
                (tls.accept(client).await?, TcpStream::connect(backend).await?);
            copy_bidirectional(&mut client, &mut backend).await.map(drop)
        });
    }
}
