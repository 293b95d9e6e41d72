//! The command line's end of the API.

use std::io::ErrorKind;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::proof::{self, Proof};
use super::{Failure, Status, socket};
use crate::error::{Code, Context, Result};
use crate::state::StateFolder;

/// A daemon that does not give its status in this time is stopped or stuck.
const STATUS_DEADLINE: Duration = Duration::from_secs(5);

pub struct Client {
    state: StateFolder,
    runtime: tokio::runtime::Runtime,
}

/// Makes a user's text one segment of a route.
pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Adds a query to a route.
pub fn with_query(route: &str, query: impl Serialize) -> Result<String> {
    Ok(format!("{route}?{}", serde_urlencoded::to_string(query).context("send the request")?))
}

fn understand<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer).context("understand the daemon's answer")
}

impl Client {
    pub fn new(state: &StateFolder) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self { state: state.clone(), runtime: runtime.context("start the API client")? })
    }

    pub fn status(&self) -> Result<Status> {
        let status = self.exchange(Method::GET, "/api/status", Vec::new());
        let status =
            self.runtime.block_on(async { tokio::time::timeout(STATUS_DEADLINE, status).await });
        let silent = |_| Code::Failed.because("the daemon does not answer").hint(self.log_hint());
        understand(&status.map_err(silent)??)
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        understand(&self.download(route)?)
    }

    pub fn download(&self, route: &str) -> Result<Bytes> {
        self.runtime.block_on(self.exchange(Method::GET, route, Vec::new()))
    }

    pub fn upload<T: DeserializeOwned>(&self, route: &str, body: Vec<u8>) -> Result<T> {
        understand(&self.runtime.block_on(self.exchange(Method::POST, route, body))?)
    }

    /// Asks for a change, with a proof if this process can make one.
    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        understand(&self.send_for_bytes(method, route, body)?)
    }

    pub fn send_for_bytes(
        &self,
        method: Method,
        route: &str,
        body: &impl Serialize,
    ) -> Result<Bytes> {
        let body = serde_json::to_vec(body).context("send the request")?;
        self.runtime.block_on(self.exchange(method, route, body))
    }

    fn log_hint(&self) -> String {
        format!("See {}.", self.state.log().display())
    }

    async fn exchange(&self, method: Method, route: &str, body: Vec<u8>) -> Result<Bytes> {
        let stream = match socket::connect(&self.state).and_then(tokio::net::UnixStream::from_std) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                return Err(Code::NotMounted
                    .because("dsh-vfs is not mounted")
                    .hint("Run `dsh-vfs mount`."));
            }
            stream => stream.context("reach the daemon")?,
        };
        let proof = (method != Method::GET).then(|| Proof::make(&self.state)).flatten();
        let mut request = Request::builder().method(method).uri(route);
        if let Some(proof) = &proof {
            request = request.header(proof::HEADER, &proof.secret);
        }
        let request = request.header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
        let request = request.body(Full::new(Bytes::from(body))).context("send the request")?;

        let converse = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let response = sender.send_request(request).await?;
            Ok::<_, hyper::Error>((response.status(), response.collect().await?.to_bytes()))
        };
        let (status, bytes) = converse.await.map_err(|cause| {
            Code::NotMounted
                .because(format!("the daemon ended before it answered: {cause}"))
                .hint(self.log_hint())
        })?;
        match status.is_success() {
            true => Ok(bytes),
            false => Err(understand::<Failure>(&bytes)?.error),
        }
    }
}
