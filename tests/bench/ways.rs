//! Each feature through each way in, at a usual size and at ten times that.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::report::{median, milliseconds};
use crate::support::github::GitHub;
use crate::support::logs::Log;
use crate::support::model::{Model, browse};
use crate::support::{PROGRAM, World, names, read, write};
use crate::work::timed;
use crate::{processes, run};

type Way<'a> = Option<&'a dyn Fn()>;

/// `page` is a view's address, and a text that it shows once it is whole.
fn row(world: &World, name: &str, ways: [Way<'_>; 3], page: Option<[&str; 2]>) {
    let time = |way: &dyn Fn()| median((0..11).map(|_| timed(way).0));
    let drawn = page.map(|view| browse(world, include_str!("page.mjs"), &view));
    let drawn = drawn.map(|ms| Duration::from_secs_f64(ms.trim().parse::<f64>().unwrap() / 1e3));
    let times = ways.into_iter().map(|way| time(way?)).chain([drawn]);
    let cells: Vec<_> = times.map(|time| time.map(milliseconds).unwrap_or_default()).collect();
    println!("| {name} | {} |", cells.join(" | "));
}

/// Returns the id of a run.
fn fill(world: &World, github: &GitHub, scale: usize) -> String {
    github.repo("o/r").fill(100 * scale, 4, "text");
    let merge = format!(
        "git init -q; git remote add origin https://github.com/o/r
         side() {{ for n in $(seq {}); do echo $1 > c$n; done; git add .; git commit -qm $1; }}
         touch $(seq {}); side base; git branch b; side ours; git checkout -q b; side theirs; git checkout -q main
         dsh-vfs mount --root .; for n in $(seq {}); do dsh-vfs worktree create lease-$n; done
         git merge b || true; for n in $(seq 2 {}); do mkdir ~/root-$n; dsh-vfs root add ~/root-$n; done",
        20 * scale,
        1000 * scale,
        5 * scale,
        10 * scale
    );
    world.sh(&world.folder("app"), &merge).ok();
    (0..200 * scale).for_each(|n| drop(Log::answered(&world.home, &format!("a{n}"), "p", "Yes.")));
    let library = world.folder(".ntd/processes");
    let process = processes::process(4000);
    (0..100 * scale).for_each(|n| write(library.join(format!("p{n}.yaml")), &process));
    let words = ["run", "start", "lightweight-task", "--workspace", "root-2", "--wait", "--json"];
    let started: Value = serde_json::from_str(&world.cli(words).stdout).unwrap();
    let id = started["id"].as_str().unwrap();
    world.copy_run(id, 100 * scale - 1);
    id.into()
}

pub fn compare() {
    println!("\n| ms | Tree | Command | API | Page |\n|---|--:|--:|--:|--:|");
    for scale in [1, 10] {
        let github = GitHub::start();
        let mut world = World::lasting(Duration::from_secs(1200));
        let _model = Model::start(&mut world, &[]);
        world.set("GITHUB_API_URL", &github.url).set("GH_TOKEN", crate::support::github::TOKEN);
        let run_id = fill(&world, &github, scale);
        measure(&world, scale, &run_id);
    }
}

fn measure(world: &World, scale: usize, run_id: &str) {
    let (app, at) = (world.home.join("app"), |path: &str| world.mount.join(path));
    let cli = |words: &str| {
        let mut command = Command::new(PROGRAM);
        run(command.args(words.split(' ')).env("HOME", &world.home).current_dir(&app));
    };
    let call = |call: &str, proof: &str, body: Value| {
        let (status, answer) = world.request(call, proof, body.to_string().as_bytes());
        assert!(status < 300, "{call}: {answer}");
        answer
    };
    let get = |route: &str| call(&format!("GET /api/{route}"), "", json!({}));
    let reads = |name: String, [path, words, route]: [&str; 3], page| {
        let path = at(path);
        let tree = || if path.is_dir() { drop(names(&path)) } else { drop(read(&path)) };
        row(world, &name, [Some(&tree), Some(&|| cli(words)), Some(&|| drop(get(route)))], page);
    };

    let (roots, leases, hundreds) = (10 * scale, 5 * scale, 100 * scale);
    let [last_root, last_lease] = [format!("root-{roots}"), format!("lease-{leases}")];
    reads(
        format!("list {roots} roots"),
        ["roots", "root list", "roots"],
        Some(["roots", &last_root]),
    );
    let by_api = || {
        call("POST /api/roots", world.proof(), json!({"path": world.folder("more")}));
        call("DELETE /api/roots/more", world.proof(), json!({}));
    };
    world.folder("more");
    let by_cli = || ["root add ../more", "root remove more"].into_iter().for_each(cli);
    row(world, "add and remove one", [None, Some(&by_cli), Some(&by_api)], None);

    let name = format!("list {leases} leases of {} files", 1000 * scale);
    reads(name, ["worktrees/app", "worktree list", "worktrees"], Some(["leases", &last_lease]));
    let lease = at("worktrees/app/new");
    let by_tree = || fs::create_dir(&lease).and_then(|()| fs::remove_dir(&lease)).unwrap();
    let by_cli = || ["worktree create new", "worktree release new"].into_iter().for_each(cli);
    let by_api = || {
        call("POST /api/worktrees", "", json!({"slug": "new", "root": "app"}));
        call("POST /api/worktrees/new/release", "", json!({"root": "app"}));
    };
    row(world, "create and release one", [Some(&by_tree), Some(&by_cli), Some(&by_api)], None);

    assert_eq!(names(at("issues/o/r")).len(), hundreds + 1);
    for (name, path, url) in [
        (format!("read one of {} conflicts", 20 * scale), "conflicts/app/7/block", "conflict://7"),
        (format!("read one of {hundreds} issues"), "issues/o/r/7.md", "issue://7"),
        (format!("read one of {} answers", 200 * scale), "agents/p/a7/output.md", "agent://a7"),
    ] {
        let by_api = || {
            let found = get(&format!("path?url={url}&cwd={}", app.display()));
            read(serde_json::from_str::<Value>(&found).unwrap()["path"].as_str().unwrap());
        };
        let by_cli = || cli(&format!("cat {url}"));
        row(world, &name, [Some(&|| drop(read(at(path)))), Some(&by_cli), Some(&by_api)], None);
    }

    let ways = ["processes/index.md", "process list", "processes"];
    reads(format!("list {hundreds} Processes"), ways, Some(["processes", "p99.yaml"]));
    let ways = ["processes/my/p7.md", "process show p7.yaml", "processes/p7.yaml"];
    reads("show one".into(), ways, Some(["processes/my%2Fp7.yaml", "Structure"]));
    let ways = ["runs/index.md", "run list", "runs"];
    reads(format!("list {hundreds} runs"), ways, Some(["runs", "lightweight-task"]));
    let [path, words, route] =
        ["runs/#/status.md", "run show #", "runs/#"].map(|it| it.replace('#', run_id));
    reads("show one".into(), [&path, &words, &route], Some([&route, "Attempts"]));
}
