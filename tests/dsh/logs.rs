//! Whole folders of DSH's logs against what is known of each. By default the real DSH writes them
//! here. `SESSION_LOGS` can name another folder with an `expected.json`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::agents::{session, spawn};
use crate::support::logs::Log;
use crate::support::{Ran, World, names, read, write};
use crate::{driver, edit_file, write_file};

const UNCOMPRESSED: &str = "- id: session-persistence-jsonl\n  \
                            config: {root: !!js dshHomePath('sessions'), compression: none}\n";

/// A log's header, and the rest of it.
fn unpack(file: &Path) -> (Value, String) {
    let text = match file.extension().is_some_and(|it| it == "zstd") {
        true => {
            String::from_utf8(zstd::decode_all(fs::File::open(file).unwrap()).unwrap()).unwrap()
        }
        false => read(file),
    };
    let (header, rows) = text.split_once('\n').unwrap();
    (serde_json::from_str(header).unwrap(), rows.into())
}

/// Has DSH log a parent, a child and a grandchild in each encoding, and returns their entries.
fn record(world: &World) -> Vec<Value> {
    let script = json!({
        "steps": [spawn("child"), {"text": "All done."}],
        "sessions": [
            session("child", json!([
                write_file("kept.md", "a"),
                edit_file("absent.md", "a", "b"),
                spawn("grandchild"),
                {"reasoning": "Hmm.", "text": "# 梨\n\nRipe 🍐", "usage": {"input": 5, "cached": 9}},
            ])),
            session("grandchild", json!([{"status": 400}])),
        ],
    });
    let usage = |input, output, cached| json!({"inputTokens": input, "outputTokens": output, "cacheReadTokens": cached});
    let by_depth = [
        json!({"status": "completed", "finalOutput": "All done.", "usage": usage(200, 20, 0), "fileCalls": []}),
        json!({
            "label": "child", "mode": "one-shot", "status": "completed", "finalOutput": "# 梨\n\nRipe 🍐",
            "usage": usage(305, 40, 9),
            "fileCalls": [{"path": "kept.md", "isError": false}, {"path": "absent.md", "isError": true}],
        }),
        json!({"label": "grandchild", "mode": "one-shot", "status": "error", "usage": usage(0, 0, 0), "fileCalls": []}),
    ];
    write(world.home.join("plain.yml"), UNCOMPRESSED);
    for (encoding, flags) in [("zstd", &[][..]), ("plain", &["--patch", "plain.yml"])] {
        Ran::of(driver(world, &world.folder(format!("{encoding}-work")), &script).args(flags)).ok();
        fs::rename(world.home.join(".dsh/sessions"), world.home.join(encoding)).unwrap();
    }
    let entry = |file: &str| {
        let header = unpack(&world.home.join(file)).0;
        let depth = header["delegationDepth"].as_u64().unwrap_or(0);
        let mut entry = by_depth[depth as usize].clone();
        (entry["file"], entry["depth"], entry["turns"]) = (file.into(), depth.into(), 1.into());
        (entry["id"], entry["parent"]) = (header["id"].clone(), header["parentSession"].clone());
        entry
    };
    let files =
        world.sh(&world.home, "ls zstd/*/*/session.jsonl.zstd plain/*/*/session.jsonl").ok();
    assert_eq!(files.lines().count(), 6);
    files.lines().map(entry).collect()
}

#[track_caller]
fn compare(folder: &Path, entry: &Value) {
    let status: Value = serde_json::from_str(&read(folder.join("status.json"))).unwrap();
    if !entry["parent"].is_null() {
        assert!(["id", "parent", "depth"].iter().all(|key| status[key] == entry[key]), "{entry}");
    }
    let calls = entry["fileCalls"].as_array().unwrap().iter();
    let written: BTreeSet<_> =
        calls.filter(|call| call["isError"] == false).map(|call| call["path"].as_str()).collect();
    let output = entry["finalOutput"].as_str().or(entry["partialOutput"].as_str());
    assert_eq!(read(folder.join("output.md")), output.unwrap_or(""), "{entry}");
    assert_eq!(status["files"], json!(written), "{entry}");
    for (ours, theirs) in [
        ("/label", "/label"),
        ("/mode", "/mode"),
        ("/turns", "/turns"),
        ("/state", "/status"),
        ("/partial_output", "/partialOutput"),
        ("/usage/input_tokens", "/usage/inputTokens"),
        ("/usage/output_tokens", "/usage/outputTokens"),
        ("/usage/cache_read_tokens", "/usage/cacheReadTokens"),
    ] {
        let [found, expected] = [status.pointer(ours), entry.pointer(theirs)].map(|it| json!(it));
        assert_eq!(found, expected, "{ours} of {entry}");
    }
}

#[test]
fn every_log_gives_what_is_expected_of_it() {
    let world = World::mounted();
    let (source, entries) = match std::env::var_os("SESSION_LOGS").map(PathBuf::from) {
        Some(folder) => {
            let entries = serde_json::from_str(&read(folder.join("expected.json"))).unwrap();
            (folder, entries)
        }
        None => (world.home.clone(), record(&world)),
    };
    let text = |entry: &Value, key: &str| entry[key].as_str().unwrap().to_owned();
    for entry in &entries {
        let file = source.join(text(entry, "file"));
        let folder = world.folder(Path::new(".dsh/sessions/--w--").join(text(entry, "id")));
        fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
    }
    for entry in &entries {
        let parent_of = |child: &&Value| entries.iter().find(|it| it["id"] == child["parent"]);
        let mut line: Vec<_> =
            std::iter::successors(Some(entry), parent_of).map(|it| text(it, "id")).collect();
        line.reverse();
        assert_eq!(json!(line.len() - 1), entry["depth"]);
        let folder = world.mount.join("agents").join(line.join("/"));
        let children = entries.iter().filter(|it| it["parent"] == entry["id"]);
        let mut expected: Vec<_> = children.map(|it| text(it, "id")).collect();
        if entry["parent"].is_null() {
            // Only runs read a top-level session's rows, so they are shown under another header.
            let (mut header, rows) = unpack(&source.join(text(entry, "file")));
            let id = format!("rows-of-{}", line[0]);
            (header["id"], header["origin"]) = (id.clone().into(), "subagent".into());
            header["parentSession"] = "copies".into();
            Log::named(&world.home, "session.jsonl", &header).append_raw(rows.as_bytes());
            compare(&world.mount.join("agents").join(id), entry);
        } else {
            compare(&folder, entry);
            expected.extend(["output.md".into(), "status.json".into()]);
        }
        expected.sort();
        assert_eq!(names(&folder), expected);
    }
    assert!(!entries.is_empty());
    println!("{} logs match", entries.len());
}
