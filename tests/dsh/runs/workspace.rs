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
    assert_eq!(scene.wait(&["start", "p", "--worktree"], 0)["lease"]["kept"], false);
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
