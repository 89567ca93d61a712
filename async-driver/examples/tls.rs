//! Sends a stream over TLS on loopback. The drivers are generic, so TLS is only a wrapped socket.
//!
//! Run it with `cargo run -p tensorwire-async-driver --example tls`.

use std::sync::Arc;

use futures_util::{SinkExt, TryStreamExt};
use tensorwire_async_driver::{DType, Item, ItemSink, Reader, Tensor, Writer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, crypto};
use tokio_rustls::{TlsAcceptor, TlsConnector};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let values: Vec<_> = (0..1 << 18).flat_map(|i| (i as f32).to_le_bytes()).collect();
    let weights = Item::keyed("weights", Tensor::copy_from(DType::Float32, [512, 512], &values)?);
    let (acceptor, connector) = self_signed()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;

    let send = async {
        let socket = TcpStream::connect(listener.local_addr()?).await?;
        let socket = connector.connect("localhost".try_into()?, socket).await?;
        let mut sink = ItemSink::new(Writer::new(socket));
        sink.feed(weights.clone()).await?;
        sink.close().await?;
        Result::Ok(())
    };
    let receive = async {
        let socket = acceptor.accept(listener.accept().await?.0).await?;
        Ok(Reader::new(socket).expecting_eof().try_collect::<Vec<_>>().await?)
    };
    let ((), received) = tokio::try_join!(send, receive)?;

    assert_eq!(received, [weights]);
    println!("{} bytes arrived over TLS, verified", values.len());
    Ok(())
}

/// A server with a fresh certificate for `localhost`, and a client that trusts only that.
fn self_signed() -> Result<(TlsAcceptor, TlsConnector)> {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let certificate = identity.cert.der();
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    // Ring compiles quickly, but rustls deprecates it for having no post-quantum key exchange. A real
    // service should take rustls's default provider.
    #[allow(deprecated)]
    let provider = Arc::new(crypto::ring::default_provider());
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], identity.signing_key.into())?;
    // A client that only writes never reads its session tickets, and to close a socket with unread
    // input resets the connection.
    server.send_tls13_tickets = 0;
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
