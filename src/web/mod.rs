//! The page for people: its files and the control API, on loopback, once somebody has asked for it.

mod keys;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, COOKIE, HOST, ORIGIN,
    REFERRER_POLICY, SET_COOKIE, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

use self::keys::{Key, Keys};
use crate::error::{Code, Context, Result};

const PAGE: &str = include_str!("assets/index.html");
const FILES: [(&str, &str, &str); 3] = [
    ("/page.js", "text/javascript; charset=utf-8", include_str!("assets/page.js")),
    ("/page.css", "text/css", include_str!("assets/page.css")),
    ("/LICENSES.txt", "text/plain; charset=utf-8", include_str!("assets/LICENSES.txt")),
];
/// The editor sets styles of its own.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const NEEDS_A_LINK: &str = "Run `dsh-vfs ui` for a new link. 请运行 dsh-vfs ui 获取新链接。";

/// On a request that the page's user has made.
#[derive(Clone)]
pub struct FromTheUser;

#[derive(Default)]
pub struct Web(OnceCell<Arc<Site>>);

struct Site {
    port: u16,
    keys: Mutex<Keys>,
}

impl Web {
    /// A link that opens the page once. The first call starts serving `api` there.
    pub async fn link(&self, api: impl FnOnce() -> Router) -> Result<String> {
        let site = self.0.get_or_try_init(|| serve(api())).await?;
        Ok(format!("http://127.0.0.1:{}/?token={}", site.port, site.keys.lock().make(Key::Link)?))
    }
}

async fn serve(api: Router) -> Result<Arc<Site>> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("listen on loopback")?;
    let port = listener.local_addr().context("listen on loopback")?.port();
    let site = Arc::new(Site { port, keys: Mutex::default() });
    let mut router = api.route("/", get(Html(PAGE.replace("{secret}", ""))));
    for (path, kind, content) in FILES {
        router = router.route(path, get(([(CONTENT_TYPE, kind)], content)));
    }
    tokio::spawn(
        axum::serve(listener, router.layer(from_fn_with_state(site.clone(), guard))).into_future(),
    );
    Ok(site)
}

async fn guard(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let response = match site.answer_instead(&request) {
        Some(answer) => answer,
        None => {
            request.extensions_mut().insert(FromTheUser);
            next.run(request).await
        }
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

impl Site {
    /// `None` if the request may go on.
    fn answer_instead(&self, request: &Request) -> Option<Response> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let refusal =
            |why: &str| Some(Code::Forbidden.because(why).hint(NEEDS_A_LINK).into_response());
        let own = ["127.0.0.1", "localhost"].map(|name| format!("{name}:{}", self.port));
        // Another name could be an attacker's, resolved to this machine.
        let Some(host) = header(HOST).filter(|host| own.iter().any(|own| own == host)) else {
            return refusal("the request is for another host");
        };
        if header(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return refusal("the request is from another origin");
        }
        let mut keys = self.keys.lock();
        if request.uri().path().starts_with("/api/") {
            let secret = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
            let is_known = secret.is_some_and(|secret| keys.accept(Key::Secret, secret));
            return if is_known { None } else { refusal("this tab was not opened by a link") };
        }
        let name = format!("dsh-vfs-{}=", self.port);
        if request
            .uri()
            .query()
            .and_then(|it| it.strip_prefix("token="))
            .is_some_and(|it| keys.accept(Key::Link, it))
        {
            let mut welcome = || {
                let cookie =
                    format!("{name}{}; HttpOnly; SameSite=Strict; Path=/", keys.make(Key::Cookie)?);
                Result::Ok((
                    [(SET_COOKIE, cookie)],
                    Html(PAGE.replace("{secret}", &keys.make(Key::Secret)?)),
                ))
            };
            return Some(welcome().into_response());
        }
        let mut cookies = header(COOKIE)
            .unwrap_or_default()
            .split(';')
            .filter_map(|it| it.trim().strip_prefix(&name));
        let is_known = cookies.any(|cookie| keys.accept(Key::Cookie, cookie));
        (!is_known).then(|| {
            (StatusCode::FORBIDDEN, format!("A link works once, for ten minutes. {NEEDS_A_LINK}\n"))
                .into_response()
        })
    }
}
