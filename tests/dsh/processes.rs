use serde_json::json;

use crate::support::{World, read, write};
use crate::{drive, edit_file, read_file, tool, write_file};

#[test]
fn an_invalid_process_is_refused_and_its_fix_is_saved() {
    let world = World::mounted();
    world.cli(["process", "new", "lightweight-task"]).ok();
    let text = |next: &str| {
        format!(
            "process: {{name: a}}\nphases:\n- id: p\n  links:\n  - id: s\n    on_success: {next}\n"
        )
    };
    write(world.folder(".ntd/bundled/processes").join("b.yaml"), text("end"));
    let script = json!([
        read_file("processes/index.md"),
        tool("glob", json!({"pattern": "*.yaml", "path": "processes"})),
        read_file("processes/my/lightweight-task.md"),
        write_file("processes/my/team/a.yaml", &text("nowhere")),
        read_file("errors.md"),
        write_file("processes/my/team/a.yaml", &text("end")),
        edit_file("processes/my/team/a.yaml", "end", "lost"),
        edit_file("processes/my/team/a.yaml", "end", "next"),
        write_file("processes/builtin/c.yaml", &text("end")),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[0].gave("my/lightweight-task.yaml").gave("builtin/b.yaml");
    calls[1].gave("processes/my/lightweight-task.yaml");
    calls[2].gave("## Flow");
    calls[3].failed("EINVAL");
    calls[4].gave("error, line 6: no step or phase has the id \"nowhere\"");
    calls[5].gave("Created");
    calls[6].failed("EINVAL");
    calls[7].gave("updated");
    calls[8].failed("EROFS");
    assert_eq!(read(world.home.join(".ntd/processes/team/a.yaml")), text("next"));
}
