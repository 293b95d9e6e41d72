//! Remotes, hosts, proxies and tokens.

use super::{QUICK, Scene, has};
use crate::support::github::{Fault, GitHub, TOKEN};
use crate::support::{eventually, names, write};

/// Sends all HTTPS to the stand-in.
fn use_a_proxy(scene: &mut Scene, hosts: &[&str]) {
    let (proxy, authority) = scene.github.proxy(hosts);
    let file = scene.world.home.join("authority.pem");
    write(&file, authority);
    scene
        .world
        .set("GITHUB_API_URL", "")
        .set("HTTPS_PROXY", &proxy)
        .set("SSL_CERT_FILE", file.to_str().unwrap());
}

/// As the real one, it prefers a token from the environment, for whichever host.
fn log_in(scene: &Scene, host: &str, token: &str) {
    let script = format!(
        "[ -z \"$GH_ENTERPRISE_TOKEN\" ] || exec echo $GH_ENTERPRISE_TOKEN\n[ \"$*\" = 'auth token --hostname {host}' ] && echo {token}"
    );
    scene.world.stand_in_for("gh", &script);
}

#[test]
fn a_slow_gh_is_waited_for() {
    let mut scene = Scene::unmounted("");
    scene.world.set("GH_TOKEN", "").stand_in_for("gh", &format!("sleep 4; echo {TOKEN}"));
    scene.github.repo("o/r").fill(1, 0, "secret");
    scene.github.repo("o/r").is_private = true;
    has(&scene.mounted().cat("issues/o/r/1.md"), &["secret"]);
}

#[test]
fn the_remotes_repositories_and_a_forks_upstream_are_listed() {
    let scene = Scene::new("");
    scene.github.repo("me/r").parent = Some("up/r".into());
    scene.github.repo("up/r").fill(1, 0, "upstream");
    scene.world.add_clone("fork", "git@github.com:me/r.git");
    scene.world.add_clone("other", "https://git.example.invalid/x/y");
    assert_eq!(scene.sh("ls -d issues/*/* | xargs").ok(), "issues/me/r issues/o/r issues/up/r\n");
    has(&scene.cat("roots/fork/issue:/1"), &["upstream"]);

    scene.world.stand_in_for("ssh", "[ \"$*\" = '-G -- work' ] && echo hostname github.com");
    let script = "cd ~/app; git remote add a work:alias/r; git remote add b gh:short/r; git config url.https://github.com/.insteadOf gh:
        git remote add c https://github.com/O/R; git remote add d https://github.com/o/private";
    scene.sh(script).ok();
    assert_eq!(names(scene.path("prs")).join(" ").to_lowercase(), "alias me o short up");
    assert_eq!(names(scene.path("prs/o")).len(), 2);
    has(&scene.cat("prs/o/private/index.md"), &["Incomplete", "is private"]);
    assert_eq!(scene.search("upstream", "issues"), "up/r/1.md");
}

/// https://github.com/flox/flox/pull/64 and https://github.com/eclipse-csi/otterdog/issues/201
#[test]
fn u20_u22_each_token_has_a_cache_of_its_own_and_is_never_stored() {
    let mut scene = Scene::unmounted(QUICK);
    scene.world.set("GH_TOKEN", "");
    let mut scene = scene.mounted();
    scene.github.repo("o/r").fill(1, 1, "secret");
    scene.github.repo("o/r").is_private = true;
    scene.github.repo("o/open").fill(1, 0, "public");
    has(&scene.cat("issues/o/open/1.md"), &["public"]);
    has(&scene.cat("issues/o/r/index.md"), &["there is no token"]);
    assert!(scene.requests().iter().all(|seen| seen.token.is_none()));

    log_in(&scene, "github.com", TOKEN);
    eventually(|| scene.search("secret", "issues/o/r") == "1.md");
    for suffix in ["a", "b", "c"] {
        let token = format!("{TOKEN}{suffix}");
        scene.world.set("GITHUB_TOKEN", &format!("{token}\n"));
        scene.remount();
        scene.requests();
        assert_eq!(scene.search("secret", "issues/o/r"), "");
        assert!(scene.requests().iter().all(|seen| seen.token.as_ref() == Some(&token)));
    }
    assert_eq!(scene.sh("ls ~/.dsh/vfs/github/*.sqlite | wc -l").ok(), "3\n");
    scene.world.set("GH_TOKEN", TOKEN);
    scene.remount();
    assert_eq!(scene.search("secret", "issues/o/r"), "1.md");
    assert_eq!([".", "~/.dsh"].map(|folder| scene.search(TOKEN, folder)), ["", ""]);
}

/// https://github.com/github/gh-skyline/issues/40
#[test]
fn u21_enterprise_hosts_work_through_a_proxy_each_with_its_own_token() {
    let mut scene = Scene::unmounted("");
    use_a_proxy(&mut scene, &["api.github.com", "code.invalid", "intranet", "unknown.invalid"]);
    scene.world.set("GH_HOST", "Code.invalid").set("GH_ENTERPRISE_TOKEN", &format!("{TOKEN}-code"));
    log_in(&scene, "intranet", &format!("{TOKEN}-intranet"));
    let scene = scene.mounted();
    scene.world.add_clone("inner", "https://intranet/o/r");
    scene.world.add_clone("lure", "https://unknown.invalid/o/r");
    scene.github.repo("o/r").pull("Change", 1);
    scene.github.repo("o/r").review_comment(
        1,
        "Why?",
        serde_json::json!({"path": "f1", "line": 1}),
    );
    for folder in ["prs", "prs/github.com", "prs/intranet."] {
        has(
            &scene.cat(&format!("{folder}/o/r/1.md")),
            &[&format!("{folder}/o/r/1/diff"), "unresolved"],
        );
    }
    has(&scene.world.cli(["cat", "pr://intranet/o/r/1"]).ok(), &["prs/intranet./o/r"]);
    assert_eq!(scene.search("Why?", "prs"), "github.com/o/r/1.md intranet./o/r/1.md");
    scene.sh("cat issues/unknown.invalid/o/r/1.md").refused("No such file");
    scene.explains("not a known GitHub host");
    for seen in scene.requests() {
        let suffix = [("api.github.com", ""), ("code.invalid", "-code"), ("intranet", "-intranet")]
            .iter()
            .find(|known| known.0 == seen.host)
            .unwrap()
            .1;
        assert_eq!(seen.token, Some(format!("{TOKEN}{suffix}")));
    }
}

#[test]
fn a_host_with_the_wrong_certificate_gets_no_token() {
    let mut scene = Scene::unmounted("");
    use_a_proxy(&mut scene, &["other.invalid"]);
    let scene = scene.mounted();
    has(&scene.cat("issues/o/r/index.md"), &["Incomplete", "certificate"]);
    assert_eq!(scene.requests().len(), 0);
}

#[test]
fn no_redirect_or_link_leads_to_another_server() {
    let (scene, other) = (Scene::new("max_age: 0s"), GitHub::start());
    let place = format!("{}/repos/o/r/issues", other.url);
    for (status, header) in
        [(302, ("location", place.clone())), (200, ("link", format!("<{place}>; rel=\"next\"")))]
    {
        scene.github.fail(move |_| {
            Some(Fault::Reply(
                status,
                vec![header.clone()],
                "[{\"number\": 1, \"state\": \"open\"}]".into(),
            ))
        });
        has(&scene.cat("issues/o/r/index.md"), &["another host"]);
    }
    assert_eq!(other.take_requests().len(), 0);
}
