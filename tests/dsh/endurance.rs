//! Kills and load. `KILLS` and `LOAD_SECONDS` make them long.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::support::github::{GitHub, TOKEN};
use crate::support::logs::{Log, said};
use crate::support::model::Model;
use crate::support::{World, eventually, names, read, setting, write};

const CLIENTS: u64 = 64;

/// Ends the clients also when the test fails.
struct Until<'a>(&'a AtomicBool);

impl Drop for Until<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn process(name: &str) -> String {
    json!({"process": {"name": name}, "phases": [{"id": "p", "links": [{"id": "s"}]}]}).to_string()
}

/// Returns whether every call succeeded.
fn put(path: &Path, content: &str, syncs: bool) -> bool {
    let written = fs::create_dir_all(path.parent().unwrap()).and_then(|()| {
        let mut file = fs::File::create(path)?;
        file.write_all(content.as_bytes())?;
        if syncs { file.sync_all() } else { Ok(()) }
    });
    written.is_ok()
}

#[test]
fn after_each_kill_the_mount_is_back_and_nothing_acknowledged_is_lost() {
    let kills = setting("KILLS", 10);
    let mut world = World::lasting(Duration::from_secs(300 + 3 * kills));
    let _model = Model::start(&mut world, &[]);
    world.cli(["mount"]).ok();
    world.sh(&world.folder("app"), "git init -q; git commit -qm first --allow-empty").ok();
    let (app, real) = world.add_root("app", &[]);
    write(world.mount.join("processes/my/p.yaml"), process("p"));
    let (is_over, acknowledged, runs) =
        (AtomicBool::new(false), Mutex::new(Vec::new()), Mutex::new(Vec::new()));

    let in_root = |n: u64| {
        put(&app.join(format!("d{}/{n}", n / 100)), &n.to_string(), false)
            .then(|| (real.join(format!("d{}/{n}", n / 100)), n.to_string()))
    };
    let saves = |n: u64| {
        let (name, text) = (format!("processes/my/{n}.yaml"), process(&n.to_string()));
        put(&world.mount.join(&name), &text, true)
            .then(|| (world.home.join(".ntd").join(name.replace("my/", "")), text))
    };
    let in_lease = |n: u64| {
        let lease = world.mount.join(format!("worktrees/app/l{n}"));
        let is_written = fs::create_dir(&lease).is_ok()
            && n.is_multiple_of(8)
            && fs::write(lease.join("work"), "x").is_ok();
        _ = fs::remove_dir(&lease);
        is_written.then(|| (real.join(format!(".dsh/worktrees/l{n}/work")), "x".to_owned()))
    };
    let starts = |_| {
        let started = world.cli([
            "run",
            "start",
            "p",
            "--json",
            "--workspace",
            world.folder("plain").to_str().unwrap(),
        ]);
        if let Ok(run) = serde_json::from_str::<serde_json::Value>(&started.stdout) {
            let id = run["id"].as_str().unwrap().to_owned();
            runs.lock().push(id.clone());
            while !is_over.load(Relaxed)
                && !world.cli(["run", "show", &id, "--wait"]).stdout.contains("is done")
            {
            }
        }
        None
    };
    let clients: [&(dyn Fn(u64) -> Option<_> + Sync); 4] = [&in_root, &saves, &in_lease, &starts];
    let mut outages = thread::scope(|scope| {
        let (_until, is_over, acknowledged) = (Until(&is_over), &is_over, &acknowledged);
        for client in clients {
            scope.spawn(move || {
                for n in (0..).take_while(|_| !is_over.load(Relaxed)) {
                    let written = client(n);
                    acknowledged.lock().extend(written);
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        let kill = |round: u64| {
            // Now and then it lasts long enough for a step.
            thread::sleep(Duration::from_millis(if round % 10 == 9 {
                3000
            } else {
                round * 37 % 300
            }));
            let (pid, start) = (world.pid(), Instant::now());
            kill_process(pid, Signal::KILL).unwrap();
            let is_back = || {
                serde_json::from_str::<serde_json::Value>(&world.cli(["status", "--json"]).stdout)
                    .is_ok_and(|it| it["pid"] != pid.as_raw_pid())
            };
            eventually(|| is_back() && fs::read(world.mount.join("AGENTS.md")).is_ok());
            start.elapsed()
        };
        (0..kills).map(kill).collect::<Vec<_>>()
    });

    let (acknowledged, runs) = (acknowledged.into_inner(), runs.into_inner());
    acknowledged.iter().for_each(|(path, content)| assert_eq!(read(path), *content));
    for id in &runs {
        let run = world.cli(["run", "show", id, "--wait", "--json"]).json();
        assert_eq!(
            run["attempts"].as_array().unwrap().iter().filter(|it| it["status"] == "done").count(),
            1
        );
    }
    assert!(acknowledged.len() as u64 > kills && !runs.is_empty());
    world.sh(&real, "git fsck --no-dangling; dsh-vfs worktree list; dsh-vfs unmount").ok();
    assert_eq!(names(&world.mount), [""; 0]);
    outages.sort();
    let (median, longest) = (outages[outages.len() / 2], outages[outages.len() - 1]);
    println!(
        "{kills} kills, {} writes, {} runs: back in {median:?}, at most {longest:?}",
        acknowledged.len(),
        runs.len()
    );
}

#[test]
fn an_unmount_straight_after_a_kill_is_final() {
    let world = World::new();
    for pause in ["0", "0.005", "0.02", "0.1"] {
        world.cli(["mount"]).ok();
        let script = format!(
            "sleep 0.1; kill -KILL {}; sleep {pause}; dsh-vfs unmount; sleep 0.3",
            world.pid().as_raw_pid()
        );
        world.sh(&world.home, &script).ok();
        assert!(!world.is_mounted());
    }
}

#[test]
fn a_killed_heir_is_replaced_and_a_failed_restart_is_reported() {
    let world = World::mounted();
    let pid = world.pid();
    let heirs =
        || world.sh(&world.home, &format!("cat /proc/{}/task/*/children", pid.as_raw_pid())).stdout;
    let first = heirs();
    world.sh(&world.home, &format!("kill -KILL {first}")).ok();
    // One look: the dying heir and then none would pass for a new one.
    eventually(|| heirs().split_whitespace().any(|heir| heir != first.trim()));
    world.configure("nonsense: 1");
    kill_process(pid, Signal::KILL).unwrap();
    eventually(|| read(world.state.join("daemon.log")).contains("nonsense"));
    assert!(world.cli(["doctor"]).stdout.contains("is gone"));
    world.cli(["unmount"]).ok();
    assert_eq!(names(&world.mount), [""; 0]);
}

/// Any part of it, or a mix of two, is told from the whole.
fn version(number: u64) -> String {
    format!("{number:08}\n").repeat(1 + (number * 7919 % 3000) as usize)
}

#[track_caller]
fn number_in(text: &str) -> u64 {
    let number = text[..8].parse().unwrap();
    assert!(text == version(number), "version {number} is torn");
    number
}

#[test]
fn many_clients_get_no_wrong_byte_while_everything_changes_behind_the_mount() {
    let length = Duration::from_secs(setting("LOAD_SECONDS", 5));
    let (github, mut world) = (GitHub::start(), World::lasting(length + Duration::from_secs(300)));
    let _model = Model::start(&mut world, &[]);
    world
        .set("GITHUB_API_URL", &github.url)
        .set("GH_TOKEN", TOKEN)
        .configure("github: {max_age: 2s}");
    github.repo("o/r").fill(50, 2, "text");
    world.stop_a_merge_in("app");
    world.sh(&world.folder("app"), "git remote add origin https://github.com/o/r").ok();
    world.sh(&world.home, "dsh-vfs mount --root app; dsh-vfs worktree create l --root app; dsh-vfs process new one").ok();
    let run = world
        .cli(["run", "start", "lightweight-task", "--workspace", "app", "--wait", "--json"])
        .stdout;
    let run =
        serde_json::from_str::<serde_json::Value>(&run).unwrap()["id"].as_str().unwrap().to_owned();
    let mut log = Log::answered(&world.home, "a", "p", &version(0));
    let shared = ["app/shared", "app/.dsh/worktrees/l/shared", ".ntd/processes/shared"]
        .map(|it| world.home.join(it));
    shared.iter().for_each(|path| write(path, version(0)));
    let (is_over, published, operations) =
        (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));

    let at = |path: &str| world.mount.join(path);
    let client = |id: u64, n: u64| match (id + n) % 12 {
        turn @ 0..4 => {
            let (floor, paths) = (
                published.load(Relaxed),
                ["roots/app/shared", "worktrees/app/l/shared", "processes/my/shared", "agent:/a"],
            );
            assert!(
                number_in(&read(at(paths[turn as usize]))) >= floor,
                "{} is stale",
                paths[turn as usize]
            );
        }
        4 => {
            let (staged, own) = (at(&format!("roots/app/{id}.new")), format!("{id}.own"));
            write(&staged, version(n));
            fs::rename(staged, at("roots/app").join(&own)).unwrap();
            assert_eq!(number_in(&read(world.home.join("app").join(own))), n);
        }
        5 => {
            let (own, text) = (at(&format!("processes/my/{id}.yaml")), process(&n.to_string()));
            assert!(put(&own, &text, true) && read(&own) == text);
        }
        6 => assert!(
            read(at(&format!("issues/o/r/{}.md", 1 + n % 50)))
                .contains(&format!("remark {}.1", 1 + n % 50))
        ),
        7 => assert_eq!(read(at("conflicts/app/1/theirs")), "theirs\n"),
        8 => _ = number_in(&read(at("agents/p/a/output.md"))),
        9 => assert!(read(at(&format!("runs/{run}/status.md"))).contains("is awaiting")),
        10 => assert!(
            names(at("roots/app")).contains(&"shared".into())
                && names(at("issues/o/r")).len() == 51
        ),
        _ => assert!(read(at("processes/index.md")).contains("my/one.yaml")),
    };
    let pid = world.pid();
    let samples = thread::scope(|scope| {
        let (_until, is_over, operations, client) =
            (Until(&is_over), &is_over, &operations, &client);
        for id in 0..CLIENTS {
            scope.spawn(move || {
                for n in (0..).take_while(|_| !is_over.load(Relaxed)) {
                    client(id, n);
                    operations.fetch_add(1, Relaxed);
                }
            });
        }
        let (start, mut samples) = (Instant::now(), Vec::new());
        for number in (1..).take_while(|_| start.elapsed() < length) {
            for path in &shared {
                write(path.with_extension("new"), version(number));
                fs::rename(path.with_extension("new"), path).unwrap();
            }
            log.append([said(&version(number))]);
            published.store(number, Relaxed);
            github.repo("o/r").edit(1 + number % 50, json!({"title": number.to_string()}));
            if start.elapsed() > length * samples.len() as u32 / 10 {
                let pages: u64 = read(format!("/proc/{}/statm", pid.as_raw_pid()))
                    .split(' ')
                    .nth(1)
                    .unwrap()
                    .parse()
                    .unwrap();
                samples.push((
                    pages * 4096 / 1_000_000,
                    names(format!("/proc/{}/fd", pid.as_raw_pid())).len(),
                ));
            }
            thread::sleep(Duration::from_millis(20));
        }
        samples
    });
    assert_eq!(world.pid(), pid);
    eventually(|| names(format!("/proc/{}/fd", pid.as_raw_pid())).len() < 60);
    println!(
        "{} operations; MB and descriptors at each tenth: {samples:?}",
        operations.into_inner()
    );
}
