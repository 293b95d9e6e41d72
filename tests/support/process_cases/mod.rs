//! Process files with the plugin's verdict on each. `PROCESS_CASES` can name another folder with
//! an `expected.json`.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::read;

pub struct Case {
    pub name: String,
    pub bytes: Vec<u8>,
    pub expected: Value,
}

/// Built in, since an ordinary user may be unable to read the checkout.
macro_rules! built_in {
    ($($name:literal)*) => { &[$((concat!($name, ".yaml"), include_bytes!(concat!($name, ".yaml")))),*] };
}

const BUILT_IN: &[(&str, &[u8])] = built_in!("anchors-merge" "bom-chinese" "duplicate-ids-crlf"
    "duplicate-key" "flow-targets" "header-fields" "missing-blocks" "numeric-ids" "tab-indent"
    "top-level-list" "wrong-shapes");

pub fn all() -> Vec<Case> {
    let folder = std::env::var_os("PROCESS_CASES");
    let folder = folder.as_ref().map(Path::new);
    let expected =
        folder.map_or(include_str!("expected.json").into(), |it| read(it.join("expected.json")));
    let case = |(name, expected): (&String, &Value)| {
        let bytes = match folder {
            Some(folder) => fs::read(folder.join(name)).unwrap(),
            None => BUILT_IN.iter().find(|it| it.0 == name).unwrap().1.to_vec(),
        };
        Case { name: name.clone(), bytes, expected: expected.clone() }
    };
    let expected: Value = serde_json::from_str(&expected).unwrap();
    expected["files"].as_object().unwrap().iter().map(case).collect()
}
