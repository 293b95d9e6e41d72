use serde_json::json;

use crate::support::World;
use crate::support::github::GitHub;
use crate::{drive, read_file, tool, write_file};

#[test]
fn issues_are_read_and_searched_and_a_diff_is_read_in_each_workspace() {
    for workspace in ["", "roots/app"] {
        let github = GitHub::start();
        let world = World::with_github(&github);
        world.cli(["mount"]).ok();
        world.add_clone("app", "https://github.com/o/r");
        github.repo("o/r").fill(20, 2, "text");
        github.repo("o/r").comment(7, "It panics at dawn");
        github.repo("o/r").pull("Change", 3);
        let script = json!([
            read_file("issue://12"),
            tool("grep", json!({"pattern": "panics", "path": "issue://o/r"})),
            tool("grep", json!({"pattern": "Change", "path": world.mount})),
            tool("glob", json!({"pattern": "21*", "path": world.mount})),
            read_file("pr://21"),
            read_file(world.mount.join("prs/o/r/21/diff/2").to_str().unwrap()),
            read_file("issue://?state=all&limit=2"),
            write_file("issue://12", "mine"),
            read_file("issue://99"),
        ]);
        let calls = drive(&world, &world.mount.join(workspace), &script);
        calls[0].gave("o/r#12").gave("remark 12.1");
        calls[1].gave("7.md").gave("It panics at dawn");
        calls[2].gave("prs/o/r/21.md");
        calls[3].gave("prs/o/r/21.md");
        calls[4].gave("`f3` modified").gave("prs/o/r/21/diff/index.md");
        calls[5].gave("+new f2");
        calls[6].gave("#19 ");
        calls[7].failed("EROFS");
        calls[8].failed("not found");
        assert_eq!(github.take_requests().iter().filter(|seen| seen.wants_diff).count(), 1);
    }
}
