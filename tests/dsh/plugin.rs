use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Ran, World, read, write};
use crate::{drive, driver, read_file, write_file};

/// Another plugin, which uses the command and the service after the first tool call.
const USER: &str = "import fs from 'node:fs'
export const inject = ['commands', 'worktree']
export function apply(ctx) {
  ctx.on('tools/post-execute', async ({ agent, signal }, _result, next) => {
    const run = async (line) => (await ctx.commands.execute(agent, `/worktree ${line}`, [], signal)).result
    const results = [await run('create a/b --root app')]
    const lease = await ctx.worktree.acquire('c', { root: 'app' })
    fs.writeFileSync(`${lease.path}/work`, '')
    results.push(await ctx.worktree.release('c'), await run('list'), await run('remove c'), await run('remove c --discard'))
    results.push(await run('remove a/b'), await run('list'), await run('nonsense'))
    fs.writeFileSync(`${process.env.HOME}/results`, JSON.stringify(results))
    return next()
  })
}";

fn first_request(world: &World, more: &[&str]) -> String {
    let requests = world.home.join("requests");
    write(&requests, "");
    let mut driving = driver(world, &world.folder("unrelated"), &json!([read_file("absent")]));
    Ran::of(driving.arg("--requests").arg(&requests).args(more)).ok();
    read(&requests).lines().find(|request| request.contains("\"tools\"")).unwrap().into()
}

#[test]
fn dsh_in_an_unrelated_workspace_is_told_of_the_tree_and_has_the_command_and_the_service() {
    let (world, _, backing) = World::with_root();
    world.sh(&backing, "git init -q; git commit -qm first --allow-empty").ok();
    world.cli(["setup"]).ok();
    let (user, patch) = (world.home.join("user.mjs"), world.home.join("user.yml"));
    write(&user, USER);
    write(&patch, json!([{"insert": [{"id": "user", "name": user}]}]).to_string());
    let request = first_request(&world, &["--patch", patch.to_str().unwrap()]);
    let (section, skill) = ("Load the dsh-vfs skill", "Use it when a task needs any of those");
    assert!(
        [section, skill, world.mount.to_str().unwrap()].iter().all(|text| request.contains(text))
    );

    let results: Vec<Value> = serde_json::from_str(&read(world.home.join("results"))).unwrap();
    let expected = [
        "worktrees/app/a+b",
        "\"kept\":true",
        "c: /",
        "\"error\"",
        "Removed c",
        "Removed a/b",
        "no worktrees",
        "Usage",
    ];
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, text)| {
        assert!(result.to_string().contains(text), "{text} in {result}")
    });

    world.cli(["setup", "--no-prompt"]).ok();
    assert!(!first_request(&world, &[]).contains(section));
    world.sh(&world.home, "dsh-vfs setup; dsh-vfs unmount").ok();
    assert!(!first_request(&world, &[]).contains(section));
    world.cli(["setup", "--undo"]).ok();
    assert!(!first_request(&world, &[]).contains(skill));
}

#[test]
fn dsh_worktree_keeps_its_names() {
    let world = World::mounted();
    world.cli(["setup"]).ok();
    let (rival, patch) =
        (world.folder("dsh-worktree").join("index.mjs"), world.home.join("rival.yml"));
    write(
        &rival,
        "export const inject = ['tools']\nexport const apply = (ctx) => void ctx.provide('worktree', {})",
    );
    write(&patch, json!([{"insert": [{"id": "rival", "name": rival}]}]).to_string());
    assert!(
        first_request(&world, &["--patch", patch.to_str().unwrap()])
            .contains("Load the dsh-vfs skill")
    );
}

/// Holds up DSH while its first question to the daemon is under way, as a slow start does.
const HOG: &str = "import { subscribe } from 'node:diagnostics_channel'
import fs from 'node:fs'
let pause = 5000
subscribe('http.client.request.created', ({ request }) => {
  if (request.path !== '/api/status') return
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pause)
  pause = 0
  fs.writeFileSync(`${process.env.HOME}/held-up`, '')
})";

#[test]
fn a_busy_dsh_is_told_of_the_tree_and_a_daemon_that_hangs_does_not_stop_it() {
    let mut world = World::mounted();
    world.cli(["setup"]).ok();
    let pid = world.pid();
    kill_process(pid, Signal::STOP).unwrap();
    assert!(!first_request(&world, &[]).contains("Load the dsh-vfs skill"));
    kill_process(pid, Signal::CONT).unwrap();
    let hog = world.home.join("hog.mjs");
    write(&hog, HOG);
    world.set("NODE_OPTIONS", &format!("--import={}", hog.display()));
    assert!(first_request(&world, &[]).contains("Load the dsh-vfs skill"));
    assert!(world.home.join("held-up").exists());
}

#[test]
fn a_row_without_a_config_finds_the_daemon() {
    let world = World::mounted();
    world.cli(["setup"]).ok();
    write(
        world.home.join(".dsh/cordis.patch.yml"),
        "- insert: [{id: dsh-vfs, name: dsh-vfs-plugin}]\n",
    );
    assert!(first_request(&world, &[]).contains("Load the dsh-vfs skill"));
}

#[test]
fn a_refused_save_shows_its_diagnostics_in_the_tools_result() {
    let world = World::mounted();
    world.cli(["setup"]).ok();
    let script = json!([
        write_file("processes/my/a.yaml", "process: {name: a}\nphases: 7\n"),
        write_file("processes/builtin/a.yaml", ""),
        read_file("processes/my/absent.yaml"),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[0].failed("error, line 2: `phases` must list at least one phase");
    calls[1].failed("Copy the Process into processes/my/");
    assert!(calls[2].is_error && !calls[2].text.contains("dsh-vfs: "));
}
