//! A pull request's diff.

use serde_json::json;

use super::failures::error;
use super::{QUICK, Scene, has};
use crate::support::names;

fn downloads(scene: &Scene) -> usize {
    scene.requests().iter().filter(|seen| seen.wants_diff).count()
}

#[test]
fn a_diff_is_downloaded_once_for_each_head_commit() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").pull("Change", 40);
    let parts = scene.sh("for i in $(seq 40); do cat prs/o/r/1/diff/$i; done").ok();
    assert_eq!(parts.as_bytes(), scene.github.repo("o/r").pulls[&1].diff);
    assert_eq!(parts, scene.cat("prs/o/r/1/diff/all"));
    assert_eq!(names(scene.path("prs/o/r/1/diff")).len(), 42);
    scene.remount();
    scene.outwait_the_check();
    has(&scene.cat("prs/o/r/1/diff/index.md"), &["40 files", "2. `f2` modified +1 -1"]);
    scene.sh("cat prs/o/r/1/diff/41").refused("No such file");
    scene.explains("has 40 files");
    assert_eq!(downloads(&scene), 1);

    scene.github.repo("o/r").push(1, 2, "pushed");
    scene.outwait_the_check();
    has(&scene.cat("prs/o/r/1/diff/2"), &["+pushed f2"]);
    assert_eq!(downloads(&scene), 1);
    assert_eq!(names(scene.path("prs/o/r")), ["1.md", "index.md"]);
}

#[test]
fn every_kind_of_change_in_gits_own_diff_is_named() {
    let scene = Scene::new("");
    let script = r#"git init -q; seq 50 > 'old name'; echo x > gone; echo x > mode; printf '\0a' > bin; mkdir src; echo '-- a' > src/AGENTS.md
        git add -A; git commit -qm one
        mv 'old name' 'néw "name"'; rm gone; chmod +x mode; printf '\0b' > bin; printf '++ b\ndiff --git a/x b/x' > src/AGENTS.md; printf 'caf\351\n' > 'a b/ü' 2>/dev/null || { mkdir 'a b'; printf 'caf\351\n' > 'a b/ü'; }
        git add -A; git diff --cached > ~/diff"#;
    scene.world.sh(&scene.world.folder("source"), script).ok();
    scene.github.repo("o/r").pull("Change", 6);
    scene.github.repo("o/r").pulls.get_mut(&1).unwrap().diff =
        std::fs::read(scene.world.home.join("diff")).unwrap();
    let rows = [
        "1. `a b/ü` added +1 -0\n",
        "2. `bin` modified +0 -0 (binary)\n",
        "3. `gone` deleted +0 -1\n",
        "4. `mode` modified +0 -0\n",
        "5. `néw \"name\"` renamed from `old name` +0 -0\n",
        "6. `src/AGENTS.md` modified +2 -1\n",
    ];
    has(&scene.cat("prs/o/r/1/diff/index.md"), &rows);
    scene.sh("cd prs/o/r/1/diff; cmp all ~/diff; cat [1-6] | cmp - all; cmp 6 src/AGENTS.md.diff; test ! -e src/AGENTS.md").ok();
}

/// https://github.com/can1357/oh-my-pi/issues/5350, https://github.com/reviewdog/reviewdog/issues/2150
/// and https://github.com/handarbeit/fabrik/issues/1427
#[test]
fn u3_u15_u16_a_diff_that_is_too_large_is_rebuilt_and_not_asked_for_again() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").pull("Many files", 3100);
    scene.github.repo("o/r").pull("Many lines", 1);
    scene.github.repo("o/r").push(2, 1, &"line\n+".repeat(20_001));
    for _ in 0..2 {
        has(
            &scene.cat("prs/o/r/1/diff/index.md"),
            &["406", "only 3000 of the 3100", "3000. `f3000`"],
        );
        has(&scene.cat("prs/o/r/1/diff/all"), &["# GitHub lists only 3000", "+new f3000\n"]);
        assert!(scene.cat("prs/o/r/2/diff/1").lines().count() > 20_000);
        scene.outwait_the_check();
    }
    assert_eq!(downloads(&scene), 2);
    has(&scene.cat("prs/o/r/1.md"), &["Files: 3100", "and 3000 more"]);
}

#[test]
fn a_rebuilt_diff_applies_with_git_and_names_its_gaps() {
    let scene = Scene::new("");
    scene.github.repo("o/r").pull("Change", 1);
    scene.github.repo("o/r").pulls.get_mut(&1).unwrap().files.extend([
        json!({"filename": "a \"b\"", "status": "added", "additions": 1, "patch": "@@ -0,0 +1 @@\n+x"}),
        json!({"filename": "gone", "status": "removed", "deletions": 1, "patch": "@@ -1 +0,0 @@\n-old"}),
        json!({"filename": "to", "previous_filename": "from", "status": "renamed"}),
        json!({"filename": "huge", "status": "changed", "additions": 9000}),
    ]);
    scene
        .github
        .fail(|seen| seen.wants_diff.then(|| error(422, "Sorry, this diff is not available")));
    has(
        &scene.cat("prs/o/r/1/diff/index.md"),
        &["not available", "`to` renamed from `from`", "`huge` modified +9000 -0 (no patch)"],
    );
    let script = "git init -q; echo old | tee f1 gone from >/dev/null; cat ~/dsh-vfs/prs/o/r/1/diff/[1-4] | git apply; grep . *";
    assert_eq!(
        scene.world.sh(&scene.world.folder("copy"), script).ok(),
        "a \"b\":x\nf1:new f1\nto:old\n"
    );
}
