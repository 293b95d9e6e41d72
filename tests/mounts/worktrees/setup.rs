//! What a lease gets besides its checkout.

use super::{ADD_SUBMODULE, Project};
use crate::support::{eventually, read, write};

const NODE_MODULES: &str = "mkdir -p node_modules/{p,.bin}; echo p > node_modules/p/index.js; chmod +x node_modules/p/index.js
    ln -s ../p/index.js node_modules/.bin/p; ln -s $PWD/node_modules/p node_modules/absolute";
const FAILING_HOOK: &str =
    "printf '#!/bin/sh\\necho parent hook >&2; exit 1\\n' > $hook; chmod +x $hook";

#[test]
fn the_projects_configuration_is_copied_and_stays_out_of_commits() {
    let prepare =
        "mkdir -p .dsh/skills; echo tracked > .dsh/shared.md; git add -A; git commit -qm shared
        echo changed > .dsh/shared.md; echo skill > '.dsh/skills/a [1].md'";
    let project = Project::configured("", prepare);
    let [lease, edited] = ["x", "y"].map(|slug| project.create(slug));
    assert_eq!(edited.step(".dsh"), "done: copied 1 file");
    assert_eq!(
        project.sh_in(&edited.real, "cat .dsh/shared.md .dsh/skills/*; ls .dsh"),
        "tracked\nskill\nshared.md\nskills\n"
    );
    assert_eq!(project.sh_in(&lease.mounted, "git add -A; git status --short"), "");
    assert_eq!(project.assert_released("x")["ignored"].to_string(), "[]");
    write(edited.mounted.join(".dsh/skills/a [1].md"), "better");
    project.assert_kept("y", "a [1].md");
}

#[test]
fn only_what_matches_and_is_ignored_and_untracked_is_included() {
    let prepare = "printf '\\xef\\xbb\\xbf.env\\r\\n**/*.key\\r\\nloose\\r\\na.txt\\r\\nlink.log\\r\\n[bad\\r\\n' > .worktreeinclude
        mkdir -p build/deep; echo 1 > .env; chmod 600 .env; echo 2 > build/deep/a.key; touch build/other loose other.log
        ln -s a.txt link.log; echo changed > a.txt";
    let project = Project::configured("", prepare);
    project.create("earlier");
    let lease = project.create("x");
    assert_eq!(lease.step(".worktreeinclude"), "done: copied 3 files");
    let found = project
        .sh_in(&lease.real, "git ls-files -o; stat -c %a .env; readlink link.log; cat a.txt");
    assert_eq!(found, ".env\nbuild/deep/a.key\nlink.log\n600\na.txt\none\n");
    assert_eq!(project.assert_released("x")["ignored"].to_string(), "[]");
}

// https://github.com/anthropics/claude-code/issues/66993
// https://github.com/anthropics/claude-code/issues/88747
#[test]
fn w12_w14_the_config_is_untouched_and_the_leases_own_hook_runs() {
    let prepare = format!(
        "mkdir hooks; hook=hooks/pre-commit; {FAILING_HOOK}; git add -A; git commit -qm hook; git config core.hooksPath hooks"
    );
    let project = Project::configured("", &prepare);
    let config = read(project.top.join(".git/config"));
    let lease = project.create("x");
    project
        .world
        .sh(&lease.mounted, "sed -i s/parent/own/ hooks/pre-commit; git commit -qam x")
        .refused("own hook");
    project.worktree("remove x --discard").ok();
    assert_eq!(read(project.top.join(".git/config")), config);

    project.sh("git config core.hooksPath $PWD/hooks");
    assert!(project.create("y").step("hooks").starts_with("skipped: core.hooksPath is absolute"));
}

// https://github.com/bloknayrb/tandem/issues/2030
#[test]
fn w13_untracked_and_shared_hooks_still_run() {
    let husky = "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_; hook=.husky/_/pre-commit";
    for place in [husky, "hook=.git/hooks/pre-commit"] {
        let project = Project::configured("", &format!("{place}; {FAILING_HOOK}"));
        project
            .world
            .sh(&project.create("x").mounted, "git commit -q --allow-empty -m x")
            .refused("parent hook");
        project.assert_released("x");
    }
}

// https://github.com/anthropics/claude-code/issues/40259
// https://github.com/gfargo/coco/pull/1152
#[test]
fn w15_w16_dependencies_are_neither_changes_nor_staged() {
    for sharing in ["clone", "link"] {
        let project = Project::configured(
            &format!("worktrees: {{dependencies: {{node_modules: {sharing}}}}}"),
            NODE_MODULES,
        );
        // Here the lease's own ignore file does not cover them.
        project.sh(
            "git switch -qc bare; git rm -q .gitignore; git commit -qm bare; git switch -q main",
        );
        for arguments in ["x", "x --base bare"] {
            let lease = project.create(arguments);
            assert_eq!(lease.real.join("node_modules").is_symlink(), sharing == "link");
            assert_eq!(
                project.sh_in(
                    &lease.mounted,
                    "git add -A; git status --short; cat node_modules/.bin/p"
                ),
                "p\n"
            );
            project.assert_released("x");
            project.wait_until_sifted();
            assert_eq!(read(project.top.join("node_modules/p/index.js")), "p\n");
        }
    }
}

// https://github.com/webjsdev/webjs/pull/1447
#[test]
fn w17_changing_dependencies_in_a_lease_leaves_the_parents_whole() {
    let project = Project::configured("", NODE_MODULES);
    let script = "test -x node_modules/p/index.js; echo x >> node_modules/p/index.js; rm node_modules/absolute/*; rm -rf node_modules/*";
    project.sh_in(&project.create("x").real, script);
    assert_eq!(project.sh("cat node_modules/absolute/index.js"), "p\n");

    project.world.configure("worktrees: {dependencies: {node_modules: link}}");
    project.restart();
    assert!(project.worktree("create y").stderr.contains("warning: node_modules is a link"));
}

#[test]
fn a_ready_copy_is_used_only_while_it_matches_the_parent() {
    let project = Project::configured("", NODE_MODULES);
    // A key's folder is deleted and made again for each copy.
    let ready = || {
        let first = |key: &std::path::PathBuf| Some(key.read_dir().ok()?.next()?.ok()?.path());
        project.shelved("dependencies").iter().find_map(first)
    };
    let inode =
        |folder: &std::path::Path| std::os::unix::fs::MetadataExt::ino(&folder.metadata().unwrap());
    project.create("first");
    eventually(|| ready().is_some());
    let stocked = inode(&ready().unwrap());
    assert_eq!(inode(&project.create("second").real.join("node_modules")), stocked);

    eventually(|| ready().is_some());
    write(ready().unwrap().join("p/index.js"), "tampered");
    assert_eq!(read(project.create("third").real.join("node_modules/p/index.js")), "p\n");
    eventually(|| {
        ready().is_some_and(|copy| {
            std::fs::read(copy.join("p/index.js")).is_ok_and(|text| text == b"p\n")
        })
    });
    write(project.top.join("node_modules/p/index.js"), "q\n");
    assert_eq!(read(project.create("fourth").real.join("node_modules/p/index.js")), "q\n");
}

// https://github.com/djust-org/djust/issues/1810
#[test]
fn w18_a_virtualenv_runs_the_leases_code() {
    let prepare = r#"touch src/mine.py; git add -A; git commit -qm module; python3 -m venv --without-pip .venv
        printf '%s\n' $PWD/src ${PWD}le > $(echo .venv/lib/*/site-packages)/mine.pth
        printf '#!%s\nimport mine, sys\nprint(mine.__file__, sys.prefix)\n' $PWD/.venv/bin/python > .venv/bin/tool; chmod +x .venv/bin/tool"#;
    let project = Project::configured("", prepare);
    let lease = project.create("x");
    let real = lease.real.display();
    assert_eq!(
        project.sh_in(&lease.mounted, ".venv/bin/tool"),
        format!("{real}/src/mine.py {real}/.venv\n")
    );
    assert!(
        project.sh_in(&lease.real, "cat .venv/lib/*/site-packages/mine.pth").ends_with("/apple\n")
    );
    assert!(lease.step(".venv").contains("editable installs"));
}

// https://github.com/pingdotgg/t3code/issues/7672
#[test]
fn w19_each_skipped_step_is_reported() {
    let prepare = format!(
        "{ADD_SUBMODULE}; mkdir vendor .venv node_modules; touch vendor/a .git/hooks/post-checkout"
    );
    let project = Project::configured("worktrees: {dependencies: {.venv/: none}}", &prepare);
    let said = project.worktree("create x").stderr;
    for line in [
        "submodules: skipped: they start empty",
        "vendor: skipped: git does not ignore it",
        ".venv: skipped: config.yaml",
        "node_modules: copied",
        "the post-checkout hook was not run",
    ] {
        assert!(said.contains(line), "{line} in {said}");
    }
    project.world.configure("worktrees: {dependencies: {../x: link}}");
    project
        .world
        .sh(&project.top, "dsh-vfs unmount; dsh-vfs mount")
        .refused("not a dependency folder");
}
