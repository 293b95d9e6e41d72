use serde_json::json;

use super::Scene;
use crate::support::{names, read};
use crate::{bash, write_file};

fn changes() -> serde_json::Value {
    let shell = "sed -i 2,3d old.txt; printf '\\0\\1' > 'b in'; git config filter.x.clean 'touch ~/ran' || true; \
                 echo '* filter=x' > .gitattributes; echo 'ignored' > .gitignore";
    json!([write_file("dir/新.txt", "a\nb\n"), write_file("ignored", "x"), bash(shell)])
}

#[test]
fn a_patch_holds_what_the_step_changed_and_nothing_else() {
    for workspace in ["app", "dsh-vfs/roots/app", "plain"] {
        let scene = Scene::new(&[("(id `a`)", 1, changes())]);
        scene.define(json!([{"id": "a"}, {"id": "b"}]), json!({}));
        let prepare = "echo mine >> app/old.txt; touch app/earlier; cp -a app before; cp -a app plain; rm -r plain/.git";
        scene.world.sh(&scene.world.home, prepare).ok();
        let git_folder = || {
            scene
                .world
                .sh(&scene.app, "find .git/objects .git/index -type f | sort | xargs cat | cksum")
                .ok()
        };
        let (before, folder) = (git_folder(), scene.world.home.join(workspace));
        let run = scene.wait(&["start", "p", "--workspace", folder.to_str().unwrap()], 0);
        let row = |it: &serde_json::Value| {
            format!("{} {} {}", it["path"], it["additions"], it["deletions"])
        };
        let rows: Vec<_> =
            run["attempts"][0]["artifacts"].as_array().unwrap().iter().map(row).collect();
        let expected = r#"".gitattributes" 1 0,".gitignore" 1 0,"b in" null null,"dir/新.txt" 2 0,"old.txt" 0 2,"ignored" null null"#;
        assert_eq!((&*rows.join(","), &run["attempts"][1]["artifacts"]), (expected, &json!([])));
        let patch = format!("{}/steps/001-a/changes.patch", run["mount_path"].as_str().unwrap());
        let compare =
            format!("git apply {patch}; diff -r -x .git -x ignored . {}", folder.display());
        scene.world.sh(&scene.world.home.join("before"), &compare).ok();
        assert!(git_folder() == before && !scene.world.home.join("ran").exists());
    }
}

#[test]
fn a_worktree_keeps_the_work_apart_and_goes_if_there_is_none() {
    let scene = Scene::new(&[(
        "(id `a`)",
        1,
        json!([bash("echo new > new.txt; git add .; git commit -qm new")]),
    )]);
    scene.define(json!([{"id": "a"}]), json!({}));
    let run = scene.wait(&["start", "p", "--worktree"], 0);
    assert_eq!(
        (&run["lease"]["kept"], &run["attempts"][0]["artifacts"][0]["path"]),
        (&json!(true), &json!("new.txt"))
    );
    assert!(!scene.app.join("new.txt").exists());
    scene.world.sh(&scene.app, &format!("git merge {}", run["lease"]["branch"])).ok();
    assert_eq!(read(scene.app.join("new.txt")), "new\n");
    let idle = scene.wait(&["start", "p", "--worktree"], 0);
    let again = scene.wait(&["retry", idle["id"].as_str().unwrap(), "a"], 0);
    assert_eq!([&idle["lease"]["kept"], &again["lease"]["kept"]], [false, false]);
    assert_eq!(names(scene.world.mount.join("worktrees/app")), [run["id"].as_str().unwrap()]);
}

#[test]
fn the_top_of_the_mount_is_a_workspace_too() {
    let scene = Scene::new(&[("(id `a`)", 1, json!([write_file("roots/app/a.md", "x")]))]);
    let (gates, artifacts) =
        (json!([{"type": "artifact_present"}]), json!([{"path": "roots/app/a.md"}]));
    scene.define(json!([{"id": "a", "gates": gates, "expected_artifacts": artifacts}]), json!({}));
    let run = scene.wait(&["start", "p", "--workspace", scene.world.mount.to_str().unwrap()], 0);
    assert_eq!(run["attempts"][0]["artifacts"][0]["path"], "roots/app/a.md");
}

#[test]
fn a_worktree_keeps_the_subfolder_and_an_ignored_result() {
    let scene = Scene::new(&[("(id `a`)", 1, json!([bash("echo x > result")]))]);
    scene
        .world
        .sh(&scene.app, "mkdir pkg; echo result > pkg/.gitignore; git add .; git commit -qm pkg")
        .ok();
    scene.define(json!([{"id": "a"}]), json!({}));
    let run = scene.wait(&["start", "p", "--worktree", "--workspace", "pkg"], 0);
    let workspace = run["workspace"].as_str().unwrap();
    assert!(workspace.ends_with("/pkg") && run["lease"]["kept"] == true);
    assert_eq!(read(format!("{workspace}/result")), "x\n");
}

#[test]
fn a_patch_names_what_it_cannot_hold() {
    let filter =
        "git config filter.to.up.clean 'tr a-z A-Z'; echo '*.up filter=to.up' > .gitattributes
        mkdir d; echo abc > d/a.up; touch -d yesterday d/a.up; git add .; git commit -qm up";
    let submodule =
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ~/lib lib
        git commit -qm lib";
    for (prepare, file, rows, note) in [
        (
            filter,
            "d/a.up d/b",
            json!([["d/b", 1], ["old.txt", 1], ["d/a.up", null]]),
            "a git filter",
        ),
        (submodule, "lib/old.txt", json!([["old.txt", 1]]), "the repositories inside"),
    ] {
        let step = json!([bash(&format!("echo new | tee -a old.txt {file}"))]);
        let scene = Scene::new(&[("(id `a`)", 1, step)]);
        scene.world.sh(&scene.app, &format!("{prepare}; cp -a . ../before")).ok();
        scene.define(json!([{"id": "a"}]), json!({}));
        let run = scene.wait(&["start", "p"], 0);
        let attempt = &run["attempts"][0];
        let found = attempt["artifacts"].as_array().unwrap().iter();
        assert_eq!(
            json!(found.map(|it| [&it["path"], &it["additions"]]).collect::<Vec<_>>()),
            rows
        );
        assert!(attempt["artifacts_note"].as_str().unwrap().contains(note));
        let patch = format!("{}/steps/001-a/changes.patch", run["mount_path"].as_str().unwrap());
        let apply = format!("cd before; git apply {patch}; cmp old.txt ../app/old.txt");
        scene.world.sh(&scene.world.home, &apply).ok();
    }
}

#[test]
fn a_conflict_outside_the_workspace_does_not_cost_the_patch() {
    let scene = Scene::new(&[("(id `a`)", 1, json!([write_file("new.txt", "x\n")]))]);
    scene.world.stop_a_merge_in("merging");
    scene.define(json!([{"id": "a"}]), json!({}));
    let workspace = scene.world.folder("merging/pkg");
    let run = scene.wait(&["start", "p", "--workspace", workspace.to_str().unwrap()], 0);
    let made = json!([{"path": "pkg/new.txt", "additions": 1, "deletions": 0}]);
    assert_eq!(run["attempts"][0]["artifacts"], made);
}

#[test]
fn a_run_waits_for_a_lease_that_went_with_its_work() {
    for (file, removal) in [("first", &["remove", "--discard"][..]), ("ignored", &["release"])] {
        let scene = Scene::new(&[
            ("(id `b`)", 1, json!([bash(&format!("cp {file} second"))])),
            ("(id `a`)", 1, json!([write_file(file, "work")])),
        ]);
        scene
            .world
            .sh(&scene.app, "echo ignored > .gitignore; git add .; git commit -qm ignore")
            .ok();
        scene.define(
            json!([{"id": "a", "gates": [{"type": "human_approval"}]}, {"id": "b"}]),
            json!({}),
        );
        let run = scene.wait(&["start", "p", "--worktree"], 3);
        let id = run["id"].as_str().unwrap();
        scene.world.cli([&["worktree"], removal, &[id]].concat()).ok();
        let paused = scene.wait(&["approve", id], 3);
        assert!(paused["message"].as_str().unwrap().contains(&format!("worktree restore {id}")));
        scene.world.cli(["worktree", "restore", id]).ok();
        let run = scene.wait(&["resume", id], 0);
        assert_eq!(read(format!("{}/second", run["workspace"].as_str().unwrap())), "work");
    }
}

#[test]
fn no_step_writes_to_a_read_only_root() {
    let scene = Scene::new(&[("(id `", 2, json!([bash("touch made docs/made")]))]);
    scene.define(
        json!([{"id": "a", "gates": [{"type": "human_approval"}]}, {"id": "b"}]),
        json!({}),
    );
    let waiting = scene.wait(&["start", "p"], 3);
    let (_, docs) = scene.world.add_root("app/docs", &["--read-only"]);
    scene.world.folder("app/docs/inner");
    for workspace in [".", "docs", "docs/inner"] {
        scene.cli(&["start", "p", "--workspace", workspace]).refused("the read-only root docs");
    }
    let paused = scene.wait(&["approve", waiting["id"].as_str().unwrap()], 3);
    assert!(paused["message"].as_str().unwrap().contains("the read-only root docs"));
    scene.wait(&["start", "p", "--workspace", "../dsh-vfs/roots/app"], 3);
    assert_eq!(names(docs), ["inner"]);
}
