//! Requests to one host, with one token.
//!
//! octocrab is only the transport. Its retries, ETag cache and strict models are left out.

use std::error::Error;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::header::{ACCEPT, ETAG, IF_NONE_MATCH, LINK, LOCATION, USER_AGENT};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use octocrab::Octocrab;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use url::Url;

use super::failure::{Cause, Failure, Result};
use super::limits::Limits;
use super::model;
use crate::markdown::{one_line, shortened};

pub const PUBLIC_API: &str = "https://api.github.com";
pub const MAX_REPLY_BYTES: usize = 32 << 20;
const JSON: &str = "application/vnd.github+json";
const DIFF: &str = "application/vnd.github.diff";
const MAX_AT_ONCE: usize = 8;
const MAX_REDIRECTS: usize = 5;
const MAX_MESSAGE_CHARACTERS: usize = 300;
/// GitHub itself gives up on a request after 10 s.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// GraphQL only adds detail, and must not keep a reader from the rest.
const GRAPHQL_LIMIT: Duration = Duration::from_secs(3);
const REQUEST_LIMIT: Duration = Duration::from_secs(120);

pub struct Client {
    host: String,
    /// Without a final slash.
    api: String,
    token: Option<String>,
    runtime: Handle,
    transport: OnceLock<Result<Octocrab>>,
    turns: Semaphore,
    pub limits: Mutex<Limits>,
    graphql_limits: Mutex<Limits>,
    /// Since when the host has been asked and has said nothing.
    pub silent_since: Mutex<Option<Instant>>,
}

pub struct Reply {
    pub etag: Option<String>,
    pub next: Option<String>,
    pub body: Bytes,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        model::parse(&self.body)
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn next_link(headers: &HeaderMap) -> Option<String> {
    let mut links = header(headers, LINK)?.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, about)| about.contains("rel=\"next\"")).map(|(url, _)| url.to_owned())
}

/// The outer errors only repeat the URL, and octocrab's add a backtrace.
fn innermost(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
        .to_string()
}

impl Client {
    pub fn new(host: &str, api: String, token: Option<String>, runtime: Handle) -> Self {
        Self {
            host: host.into(),
            api,
            token,
            runtime,
            transport: OnceLock::new(),
            turns: Semaphore::new(MAX_AT_ONCE),
            limits: Mutex::default(),
            graphql_limits: Mutex::default(),
            silent_since: Mutex::default(),
        }
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// `target` is a path in the API, or a URL that GitHub gave.
    pub fn get(&self, target: &str) -> Result<Reply> {
        self.get_as(target, JSON)
    }

    pub fn get_diff(&self, target: &str) -> Result<Reply> {
        self.get_as(target, DIFF)
    }

    fn get_as(&self, target: &str, accept: &'static str) -> Result<Reply> {
        let unasked = || Cause::Unreachable.because("GitHub answered 304 to a plain request");
        self.request(target, accept, None)?.ok_or_else(unasked)
    }

    /// `None` if it still has this ETag.
    pub fn get_if_changed(&self, target: &str, etag: Option<&str>) -> Result<Option<Reply>> {
        self.request(target, JSON, etag)
    }

    pub fn graphql(&self, query: &Value) -> Result<Value> {
        let base = self.api.strip_suffix("/v3").unwrap_or(&self.api);
        let send = self.transport()?._post(format!("{base}/graphql"), Some(query));
        let response = self.exchange(&self.graphql_limits, GRAPHQL_LIMIT, send)?;
        model::parse(response.body())
    }

    fn request(
        &self,
        target: &str,
        accept: &'static str,
        etag: Option<&str>,
    ) -> Result<Option<Reply>> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
        headers.extend(etag.and_then(|etag| Some((IF_NONE_MATCH, etag.parse().ok()?))));
        let mut url = self.own_url(target)?;
        for _ in 0..=MAX_REDIRECTS {
            let send = self.transport()?._get_with_headers(url, Some(headers.clone()));
            let (head, body) = self.exchange(&self.limits, Duration::MAX, send)?.into_parts();
            match header(&head.headers, LOCATION) {
                _ if head.status == StatusCode::NOT_MODIFIED => return Ok(None),
                Some(place) if head.status.is_redirection() => url = self.own_url(place)?,
                _ => {
                    let etag = header(&head.headers, ETAG).map(str::to_owned);
                    return Ok(Some(Reply { etag, next: next_link(&head.headers), body }));
                }
            }
        }
        Err(Cause::Unreachable.because("GitHub redirects in a circle"))
    }

    /// Refuses any other origin, so that the token stays with its host.
    fn own_url(&self, target: &str) -> Result<String> {
        let is_public = self.host == "github.com";
        let path = target.strip_prefix(PUBLIC_API).filter(|_| is_public).unwrap_or(target);
        let url = if path.starts_with('/') { format!("{}{path}", self.api) } else { target.into() };
        match (Url::parse(&url), Url::parse(&self.api)) {
            (Ok(url), Ok(api)) if url.origin() == api.origin() => Ok(url.into()),
            (_, Ok(_)) => Err(Cause::Unreachable.because("GitHub points to another host")),
            (_, Err(_)) => {
                Err(Cause::Unreachable.because("GITHUB_API_URL or GH_HOST is malformed"))
            }
        }
    }

    /// Built at first use, since reading the system's certificates takes a while.
    fn transport(&self) -> Result<&Octocrab> {
        let build = || -> std::result::Result<Octocrab, Box<dyn Error>> {
            let _within = self.runtime.enter();
            let http = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(SILENCE_LIMIT)
                .read_timeout(SILENCE_LIMIT)
                .timeout(REQUEST_LIMIT);
            let mut builder = Octocrab::builder()
                .base_uri(Url::parse(&self.api)?.origin().ascii_serialization())?
                .add_header(USER_AGENT, concat!("dsh-vfs/", env!("CARGO_PKG_VERSION")).into());
            if let Some(token) = &self.token {
                // octocrab would panic.
                HeaderValue::from_str(token).map_err(|_| "the token has a control character")?;
                builder = builder.personal_token(token.clone());
            }
            Ok(builder.build_with_reqwest(http.build()?)?)
        };
        let built =
            self.transport.get_or_init(|| build().map_err(|error| self.unreachable(&*error)));
        built.as_ref().map_err(Failure::clone)
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> Failure {
        let cause = self.quoted(&innermost(error));
        Cause::Unreachable.because(format!("{} cannot be reached: {cause}", self.host))
    }

    /// Makes somebody else's message safe to show.
    fn quoted(&self, text: &str) -> String {
        let text = self.token.as_ref().map_or(text.into(), |token| text.replace(token, "[token]"));
        shortened(&one_line(text), MAX_MESSAGE_CHARACTERS)
    }

    /// Sends one request within the limits. A status of 400 or more is a failure.
    fn exchange<B: hyper::body::Body<Data = Bytes, Error = octocrab::Error>>(
        &self,
        limits: &Mutex<Limits>,
        patience: Duration,
        send: impl Future<Output = octocrab::Result<Response<B>>>,
    ) -> Result<Response<Bytes>> {
        let turn = limits.lock().book()?;
        let response = self.runtime.block_on(async {
            if turn > Instant::now() {
                tokio::time::sleep_until(turn.into()).await;
            }
            let _turn = self.turns.acquire().await;
            limits.lock().pause().cloned().map_or(Ok(()), Err)?;
            let start = Instant::now();
            self.silent_since.lock().get_or_insert(start);
            let sent = tokio::time::timeout(patience, send).await;
            if matches!(sent, Ok(Ok(_))) || start.elapsed() < SILENCE_LIMIT {
                *self.silent_since.lock() = None;
            }
            let failed =
                |error: &(dyn Error + 'static)| limits.lock().note_failure(self.unreachable(error));
            let sent = sent.map_err(|late| failed(&late))?;
            let (head, body) = sent.map_err(|error| failed(&error))?.into_parts();
            match Limited::new(body, MAX_REPLY_BYTES).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(Cause::Unavailable
                    .because(format!("the answer is over {} MiB", MAX_REPLY_BYTES >> 20))),
                Err(error) => Err(failed(&*error)),
            }
        })?;
        self.judge(limits, &response).map(|()| response)
    }

    fn judge(&self, limits: &Mutex<Limits>, response: &Response<Bytes>) -> Result<()> {
        let status = response.status();
        let body = (status.as_u16() >= 400).then(|| model::parse::<Value>(response.body()).ok());
        let said =
            self.quoted(body.flatten().unwrap_or_default()["message"].as_str().unwrap_or(""));
        let anonymous = if self.has_token() { "" } else { " (there is no token)" };
        limits
            .lock()
            .note_reply(status, response.headers(), &said)
            .map_err(|limit| limit.cause.because(limit.message + anonymous))?;
        let answered = format!("GitHub answered {} {said}", status.as_u16());
        let answered = answered.trim_end();
        Err(match status.as_u16() {
            ..=399 => return Ok(()),
            401 => limits.lock().note_failure(Cause::Denied.because(match self.has_token() {
                true => format!("the token was refused: {answered}"),
                false => format!("{answered}{anonymous}"),
            })),
            403 | 451 => Cause::Denied.because(format!("{answered}{anonymous}")),
            404 => Cause::Missing.because(format!("it does not exist, or is private{anonymous}")),
            410 => Cause::Missing.because(format!("it was deleted: {answered}")),
            406 | 422 => Cause::Unavailable.because(answered),
            _ => Cause::Unreachable.because(answered),
        })
    }
}
