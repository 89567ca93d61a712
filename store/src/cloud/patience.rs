//! Tells a slow request from a stalled one, and has every one that breaks off tried again.
//!
//! The HTTP client's own `read_timeout` starts with the request, so on a slow link it would end
//! every upload of a part. Here the wait for a reply starts once the body has been sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{Either, select};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions, PutPayload};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

/// A request that makes no progress for this long is tried again, unless `read_timeout` is given.
const STALL_TIME: Duration = Duration::from_secs(30);
/// Linux ends a connection that takes no more bytes. Elsewhere, this bounds the wait for one.
const LEAST_BYTES_A_SECOND: u64 = 8 << 10;

#[derive(Debug)]
pub(super) struct Connector;

#[derive(Debug)]
struct Patient {
    client: HttpClient,
    stall_time: Duration,
}

/// An extension of a request that takes the status of its last reply, which errors show only as text.
#[derive(Clone, Default)]
pub(super) struct Status(Arc<AtomicU16>);

/// A request's body, which the client drops once it has handed all of it to the system.
struct Outgoing {
    bytes: Bytes,
    _unsent: oneshot::Sender<()>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let given = options.get_config_value(&ClientConfigKey::ReadTimeout);
        let stall_time = given.map_or(Ok(STALL_TIME), |text| humantime::parse_duration(&text));
        let stall_time = stall_time.map_err(|cause| object_store::Error::Generic {
            store: "read_timeout",
            source: cause.into(),
        })?;
        let client = ReqwestConnector {}.connect(&options.clone().with_read_timeout_disabled())?;
        Ok(HttpClient::new(Patient { client, stall_time }))
    }
}

#[async_trait]
impl HttpService for Patient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (stall_time, status) = (self.stall_time, request.extensions().get::<Status>().cloned());
        let reply = self.send(request).await.map_err(repeatable)?;
        status.inspect(|status| status.0.store(reply.status().as_u16(), Relaxed));
        Ok(reply.map(|body| {
            let frames = stream::try_unfold(body, move |mut body| async move {
                let frame = timeout(stall_time, body.frame()).await.map_err(|_| stalled())?;
                Ok(frame.transpose()?.map(|frame| (frame, body)))
            });
            HttpResponseBody::new(StreamBody::new(frames))
        }))
    }
}

impl Patient {
    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (unsent, sent) = oneshot::channel();
        let len = request.body().content_length() as u64;
        // Other bodies are short, and the client must be able to send them on after a redirect.
        if len > 0 && request.body().as_bytes().is_none() {
            let bytes = request.body_mut().collect().await?.to_bytes();
            let outgoing = Bytes::from_owner(Outgoing { bytes, _unsent: unsent });
            *request.body_mut() = PutPayload::from(outgoing).into();
        } else {
            drop(unsent);
        }
        let stall = async {
            let start = Instant::now();
            _ = timeout(Duration::from_secs(len / LEAST_BYTES_A_SECOND), sent).await;
            // The system's buffers may hold as much again as has left them.
            sleep(self.stall_time.saturating_add(start.elapsed())).await;
        };
        match select(std::pin::pin!(self.client.execute(request)), std::pin::pin!(stall)).await {
            Either::Left((reply, _)) => reply,
            Either::Right(_) => Err(stalled()),
        }
    }
}

impl Status {
    /// Whether the reply may be that of an empty object, which has no range to give.
    pub(super) fn has_no_range(&self) -> bool {
        matches!(self.0.load(Relaxed), 200 | 206 | 416)
    }
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn stalled() -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, std::io::Error::from(std::io::ErrorKind::TimedOut))
}

/// `object_store` would not repeat a conditional put or a deletion that may have arrived. Ours can
/// be: a commit that is refused the second time reads the manifest to see whose it is.
fn repeatable(error: HttpError) -> HttpError {
    match error.kind() {
        HttpErrorKind::Timeout | HttpErrorKind::Interrupted => {
            HttpError::new(HttpErrorKind::Request, error)
        }
        _ => error,
    }
}
