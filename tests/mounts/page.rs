//! Who gets into the page. What it shows is tested in a browser, beside the real DSH.

use std::io::Write;
use std::net::TcpStream;

use crate::support::World;

struct Site(String);

impl Site {
    /// Also gives the link's path.
    fn open(world: &World) -> (Self, String) {
        let link = world.cli(["ui", "--no-open", "--json"]).json();
        let (port, path) = link["url"]
            .as_str()
            .unwrap()
            .strip_prefix("http://127.0.0.1:")
            .unwrap()
            .split_once('/')
            .unwrap();
        (Self(format!("127.0.0.1:{port}")), format!("/{path}"))
    }

    /// The whole reply, after `HTTP/1.0 `.
    fn send(&self, call: &str, headers: &[&str]) -> String {
        let own = format!("Host: {}", self.0);
        let host = headers.iter().all(|header| !header.starts_with("Host")).then_some(&*own);
        let headers: String =
            headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.write_all(format!("{call} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap().split_off(9)
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

#[test]
fn requests_without_a_key_or_from_another_origin_or_host_are_refused() {
    let (world, ..) = World::with_root();
    let (site, link) = Site::open(&world);
    let refuses = |call: &str, headers: &[&str]| {
        assert!(site.send(call, headers).starts_with("403"), "{call} {headers:?}")
    };
    for call in [
        "GET /",
        "GET /?token=",
        "GET /?token=0",
        "GET /page.js",
        "GET /api/roots",
        "DELETE /api/roots/app",
        "GET /x",
    ] {
        refuses(call, &[]);
    }
    let strangers = [
        "Host: example.invalid",
        "Host: 127.0.0.1:1",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
    ];
    strangers.iter().for_each(|stranger| refuses(&format!("GET {link}"), &[stranger]));

    let page = site.send(&format!("GET {link}"), &[]);
    assert!(page.starts_with("200") && page.contains("default-src 'none'"));
    refuses(&format!("GET {link}"), &[]);
    let (cookie, secret) =
        (between(&page, "set-cookie: ", ";"), between(&page, "\"secret\" content=\"", "\""));
    let [by_cookie, by_secret] =
        [format!("Cookie: a=b; {cookie}"), format!("Authorization: Bearer {secret}")];
    let reloaded = site.send("GET /", &[&by_cookie]);
    assert!(reloaded.starts_with("200") && !reloaded.contains(secret));
    refuses("GET /api/roots", &[&by_cookie]);
    for other in [&cookie[cookie.len() - 64..], &link[link.len() - 64..]] {
        refuses("GET /api/roots", &[&format!("Authorization: Bearer {other}")]);
    }
    strangers.iter().for_each(|stranger| refuses("DELETE /api/roots/app", &[&by_secret, stranger]));
    assert!(
        site.send("DELETE /api/roots/app", &[&by_secret, &format!("Origin: http://{}", site.0)])
            .starts_with("200")
    );

    let unused = Site::open(&world).1;
    world
        .sh(&world.state, &format!("! grep -r -e {secret} -e {} .", &unused[unused.len() - 64..]))
        .ok();
}

#[test]
fn nothing_listens_until_the_user_asks() {
    let world = World::mounted();
    let pid = world.pid().as_raw_pid();
    let listeners = || {
        let sockets =
            format!("<(readlink /proc/{pid}/fd/* | sed -n 's/socket:\\[\\(.*\\)\\]/\\1/p')");
        world.sh(&world.home, &format!("awk '$4 == \"0A\" {{ print $2, $10 }}' /proc/net/tcp* | grep -wFf {sockets} || true")).ok()
    };
    assert_eq!(
        (
            world.request("POST /api/ui", "", b"").0,
            world.request("GET /api/folders?path=/", "", b"").0
        ),
        (403, 403)
    );
    assert_eq!(listeners(), "");
    world.stand_in_for("xdg-open", "echo \"$1\" > ~/opened");
    let printed = world.cli(["ui"]).ok();
    assert!(listeners().starts_with("0100007F:") && listeners().lines().count() == 1);
    crate::support::eventually(|| {
        std::fs::read_to_string(world.home.join("opened"))
            .is_ok_and(|it| it.contains("token") && it != printed)
    });
}
