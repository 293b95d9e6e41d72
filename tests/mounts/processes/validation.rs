use std::fs;
use std::path::Path;

use rustix::io::Errno;
use serde_json::{Value, json};

use super::{Scene, broken, process};
use crate::support::process_cases::{self, Case};
use crate::support::{errno, names, read, write};

const OUR_CODES: [&str; 7] = [
    "unreachable_step",
    "unbounded_cycle",
    "gate_cannot_fail",
    "gate_cannot_pass",
    "ignored_key",
    "unknown_gate_type",
    "bad_trigger",
];

fn diagnostics(verdict: &Value) -> Vec<Value> {
    let of = |severity: &'static str| {
        verdict[format!("{severity}s")].as_array().unwrap().iter().map(move |it| {
            json!({"severity": severity, "rule": it["code"], "path": it["path"], "line": it["line"]})
        })
    };
    of("error").chain(of("warning")).collect()
}

fn codes(verdict: &Value) -> Vec<String> {
    let short = |it: &Value| format!("{} {}", it["rule"].as_str().unwrap(), it["line"]);
    diagnostics(verdict).iter().map(short).collect()
}

#[test]
fn each_case_gets_the_plugins_verdict_from_validate_and_from_a_save() {
    let scene = Scene::new();
    for (index, Case { name, bytes, expected: case }) in
        process_cases::all().into_iter().enumerate()
    {
        for (kind, place) in [("experts", ".dsh/experts"), ("skills", ".ntd/bundled/skills")] {
            _ = fs::remove_dir_all(scene.world.home.join(place));
            for name in case["refs"][kind].as_array().into_iter().flatten() {
                scene.world.folder(Path::new(place).join(name.as_str().unwrap()));
            }
        }
        let verdict = scene.validate(&bytes);
        let mut found = diagnostics(&verdict);
        found.retain(|it| !OUR_CODES.iter().any(|ours| it["rule"] == *ours));
        assert_eq!(json!(found), case["diagnostics"], "{name}");
        for key in ["valid", "phases", "steps", "name", "version", "hash"] {
            assert_eq!(verdict[key], case[key], "{key} of {name}");
        }
        write(scene.world.home.join("case"), &bytes);
        let saved = scene.sh(&format!("cp case MY/{index}.yaml"));
        let stored = fs::read(scene.real.join(format!("{index}.yaml"))).ok();
        assert_eq!(
            (saved.code == Some(0), stored),
            (case["valid"] == true, (case["valid"] == true).then_some(bytes))
        );
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_result_of_a_clean_one() {
    let scene = Scene::new();
    let clean = broken("周报")
        + "        review_prompt: |\n          第一行\n          two\n        colour: |\n          红\n";
    let without_hash = |content: &str| {
        let mut verdict = scene.validate(content);
        verdict["hash"].take();
        verdict
    };
    let expected = without_hash(&clean);
    assert_eq!(codes(&expected), ["dangling_flow 11", "unknown_key 15"]);
    let crlf = clean.replace('\n', "\r\n");
    for variant in
        [&crlf, &format!("\u{feff}{crlf}"), &format!("\u{feff}{clean}"), clean.trim_end()]
    {
        assert_eq!(without_hash(variant), expected);
    }
    for name in ["a.yml", "B.YAML", "周报 2.yaml"] {
        let content = format!("\u{feff}{}", process("周报").replace('\n', "\r\n").trim_end());
        write(scene.my.join(name), &content);
        assert_eq!(read(scene.real.join(name)), content);
        assert!(read(scene.my.join(name).with_extension("md")).starts_with("# The 周报\n"));
    }
    assert_eq!(scene.ids("").len(), 3);
}

#[test]
fn another_encoding_is_named_as_the_cause() {
    let scene = Scene::new();
    let wide: Vec<_> = process("a").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gbk = [process("a").as_bytes(), b"# \xd6\xdc\xb1\xa8\n"].concat();
    for (bytes, line) in [([b"\xff\xfe", &wide[..]].concat(), 1), (wide, 1), (gbk, 11)] {
        let verdict = scene.validate(bytes);
        assert_eq!(codes(&verdict), [format!("bad_encoding {line}")]);
        assert!(verdict["errors"][0]["message"].as_str().unwrap().contains("save it as UTF-8"));
    }
}

#[test]
fn scalars_and_lines_follow_yaml_1_2() {
    let scene = Scene::new();
    let with_id = |id: &str| codes(&scene.validate(process("a").replace("work", id)));
    for text in
        ["yes", "off", "2024-01-02", "1_000", "0b1", "inf", "1e", "!!str 7", "!mine 7", "'7'"]
    {
        assert_eq!(with_id(text), [""; 0], "{text}");
    }
    for other in
        ["007", "1e3", "0x10", "0o7", "-.5", ".inf", "True", "~", "", "!!int '7'", "\u{3000}"]
    {
        assert_eq!(with_id(other), ["missing_link_id 9"], "{other}");
    }
    let merging = "      - {<<: *w, id: other}\n";
    let merging = process("a").replace("- id: work", "- &w\n        id: work") + merging;
    assert_eq!(codes(&scene.validate(format!("%YAML 1.1\n---\n{merging}"))), [""; 0]);
    let repeated = merging.replace("{<<: *w, id: other}", "*w");
    assert_eq!(codes(&scene.validate(repeated)), ["duplicate_link_id null"]);
    assert_eq!(codes(&scene.validate(process("a") + "---\nb: 1\n")), ["yaml_syntax 11"]);
    assert_eq!(
        codes(&scene.validate(process("a") + "x:\n  - 1\ny:\n- 1\n")),
        ["unknown_key 12", "unknown_key 14"]
    );
    assert_eq!(scene.validate(process(r#""\ud83d\ude00""#))["name"], "😀");
    assert_eq!(codes(&scene.validate("# nothing\n")), ["not_a_map null"]);
}

#[test]
fn the_flow_is_checked_beyond_the_plugins_rules() {
    let scene = Scene::new();
    let check = |rest: &str| codes(&scene.validate(process("a") + rest));
    let second = "      - {id: two, prompt: p}\n";
    assert_eq!(check(&format!("        on_success: end\n{second}")), ["unreachable_step 12"]);
    assert_eq!(check(&format!("        on_success: break\n{second}")), [""; 0]);
    let cycle = "      - {id: two, prompt: p, on_success: main}\n";
    assert_eq!(check(cycle), ["unbounded_cycle 11"]);
    assert_eq!(check(&format!("{cycle}limits: {{max_step_executions: 9}}\n")), [""; 0]);
    let gates = "        on_success: end\n        on_gate_fail: two\n        gates:\n        - {min_score: 0}\n        \
                 - {min_score: 101}\n        - {name: g}\n        - {type: human_approval}\n        - {min_score: 1}\n";
    let expected = ["gate_cannot_fail 14", "gate_cannot_pass 15", "gate_cannot_fail null"];
    assert_eq!(check(&format!("{gates}{second}")), expected);
}

#[test]
fn a_slip_in_a_gate_or_a_trigger_gets_a_warning() {
    let scene = Scene::new();
    let check = |rest: &str| codes(&scene.validate(process("a") + rest));
    let gate = |gate: &str| check(&format!("        gates: [{gate}]\n"));
    assert_eq!(gate("{Type: human_approval, min_score: 1}"), ["ignored_key 11"]);
    for kind in ["human-approval", "[human_approval]", "7"] {
        assert_eq!(gate(&format!("{{type: {kind}}}")), ["unknown_gate_type 11"], "{kind}");
    }
    assert_eq!(check("abnormal_handler: {triggers_on: [failed]}\n"), ["ignored_key 11"]);
    assert_eq!(gate("{type: ' artifact_present', artifact: a}"), [""; 0]);
    let triggers = |list: &str| check(&format!("abnormal_handler: {{trigger_on: {list}}}\n"));
    for slip in ["[failed, capped_steps]", "failed", "[7]"] {
        assert_eq!(triggers(slip), ["bad_trigger 11"], "{slip}");
    }
    assert_eq!(triggers("[failed, capped_step, capped_token]"), [""; 0]);
}

#[test]
fn bombs_and_oversized_files_are_refused() {
    let scene = Scene::new();
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = (1..30).map(level).fold("a0: &a0 [x]\n".to_owned(), |all, next| all + &next);
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(900_000), "*a,".repeat(900));
    let bombs = [
        laughs,
        wide,
        "[".repeat(500_000),
        "- ".repeat(500_000),
        "a: &a [*a]".into(),
        "a: *b".into(),
    ];
    for bomb in bombs {
        assert_eq!(scene.validate(bomb)["errors"][0]["code"], "yaml_syntax");
    }
    let many = scene.validate(process("a") + &"      - x\n".repeat(100_000));
    assert_eq!((many["errors"].as_array().unwrap().len(), &many["steps"]), (1000, &json!(100_001)));
    let large = process("a") + &"#".repeat(1 << 20);
    assert_eq!(codes(&scene.validate(&large)), ["too_large 1"]);
    scene.cli("validate /dev/zero").refused("");
    let file = fs::File::create(scene.my.join("large.yaml")).unwrap();
    std::io::Write::write_all(&mut &file, large.as_bytes()).unwrap();
    assert_eq!(errno(file.sync_all()), Some(Errno::FBIG));
    assert_eq!(names(&scene.my), [""; 0]);
}

#[test]
fn a_terminal_gets_the_line_and_a_caret() {
    let scene = Scene::new();
    write(scene.world.home.join("a.yaml"), process("a") + "      - {prompt: 好的, id: 7}\n");
    let shown = scene
        .sh("script -qec 'dsh-vfs process validate a.yaml' /dev/null")
        .stdout
        .replace('\r', "");
    let expected = "a.yaml:11:26: error: the step's id must be text: put it in quotes \
                    [missing_link_id at phases.0.links.1.id]\n    \
                    11 |       - {prompt: 好的, id: 7}\n       |                            ^\n";
    assert!(shown.starts_with(expected), "{shown}");
    assert!(!scene.cli("validate a.yaml").stdout.contains('^'));
}
