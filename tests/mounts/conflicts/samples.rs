//! The cases in `cases/`, and random merges against git's own answers.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use super::Repo;
use crate::support::write;

macro_rules! cases {
    ($($name:literal),*) => {
        [$((include_str!(concat!("cases/", $name, "/case.json")), &include_bytes!(concat!("cases/", $name, "/input"))[..])),*]
    };
}

#[test]
fn every_sample_case() {
    let repo = Repo::new();
    for (case, input) in cases![
        "01-merge-two-blocks",
        "02-diff3-per-id-bulk",
        "03-zdiff3-both",
        "04-crlf",
        "05-empty-side-and-blank-tail",
        "06-marker-size-12",
        "07-lookalikes-only",
        "08-add-add",
        "09-rebase-sides"
    ] {
        let case: Value = serde_json::from_str(case).unwrap();
        let (text, each) = (
            |value: &Value| value.as_str().unwrap_or_default().to_owned(),
            |key| case[key].as_array().unwrap().iter(),
        );
        let path = text(&case["path"]);
        repo.start_over();
        write(repo.top.join(&path), input);
        write(repo.top.join(".gitattributes"), text(&case["gitattributes"]));
        for (stage, side) in (1..)
            .zip(["base", "ours", "theirs"])
            .filter(|(_, side)| case["stages"][side].is_string())
        {
            write(repo.world.home.join("stage"), text(&case["stages"][side]));
            repo.sh(&format!("printf '100644 %s {stage}\\t{path}\\n' $(git hash-object -w ~/stage) | git update-index --index-info"));
        }
        assert_eq!(
            repo.numbers(),
            (1..=case["block_count"].as_u64().unwrap()).collect::<Vec<_>>(),
            "{path}"
        );
        for (number, block) in (1..).zip(each("blocks")) {
            let base =
                if block["base"].is_null() { &block["base_from_index"] } else { &block["base"] };
            assert_eq!(
                ["ours", "theirs", "base"].map(|side| repo.read(&format!("{number}/{side}"))),
                [&block["ours"], &block["theirs"], base].map(text)
            );
            assert!(
                repo.read(&format!("{number}/info.md"))
                    .contains(&format!("lines {}-{}", block["start_line"], block["end_line"]))
            );
        }
        let target = |step: &Value| {
            step["target"].as_u64().map_or("all".into(), |number| format!("{number}/block"))
        };
        for step in each("rejected") {
            assert!(repo.save(&target(step), text(&step["content"])).is_some(), "{step}");
            repo.assert_file(&path, input);
        }
        each("resolution").for_each(|step| repo.resolve(&target(step), text(&step["content"])));
        repo.assert_file(&path, text(&case["expected"]).as_bytes());
        assert_eq!(repo.numbers().len() as u64, case["blocks_left"]);
    }
}

#[test]
fn taking_one_side_everywhere_equals_gits_own_strategy_option() {
    const LINES: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "", "}", "=== x"];
    type Line = (usize, (u8, usize), (u8, usize));
    // Each side keeps, drops, replaces or adds to each line of the base.
    let edit = || (0..8_u8, 0..LINES.len());
    let file = (
        prop::collection::vec((0..LINES.len(), edit(), edit()), 1..30),
        any::<[bool; 3]>(),
        0..4_u8,
    );
    let render = |(lines, ends_whole, form): &(Vec<Line>, [bool; 3], u8), side: usize| {
        let ending = if *form == 0 { "\r\n" } else { "\n" };
        let kept =
            lines.iter().flat_map(|(line, ours, theirs)| match [(7, 0), *ours, *theirs][side] {
                (0, _) => vec![],
                (1, other) => vec![LINES[other]],
                (2, other) => vec![LINES[*line], LINES[other]],
                _ => vec![LINES[*line]],
            });
        let (bom, end) =
            (if *form == 1 { "\u{feff}" } else { "" }, if ends_whole[side] { ending } else { "" });
        format!("{bom}{}{end}", kept.collect::<Vec<_>>().join(ending))
    };
    let repo = Repo::new();
    let seed = std::env::var("MODEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let config = Config {
        cases: 4,
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&prop::collection::vec(file, 60), |files| {
        let texts: Vec<_> = files.iter().enumerate().map(|(n, file)| (format!("f{n}"), [0, 1, 2].map(|side| render(file, side)))).collect();
        repo.start_over();
        repo.diverge(&texts.iter().map(|(name, sides)| (&**name, sides.each_ref().map(String::as_bytes))).collect::<Vec<_>>());
        for (style, side) in ["merge", "diff3", "zdiff3"].into_iter().flat_map(|style| [(style, "ours"), (style, "theirs")]) {
            let merge = format!("git -c merge.conflictStyle={style} merge -q --no-commit");
            repo.sh(&format!("{merge} -X {side} topic; mkdir -p ~/gits; cp f* ~/gits; git reset -q --hard; ! {merge} topic"));
            prop_assert!(repo.numbers().len() > 20 && !repo.read("index.md").contains("the whole file"));
            repo.resolve("all", format!("@{side}"));
            for (name, sides) in &texts {
                let [ours, gits] = [repo.top.clone(), repo.world.home.join("gits")].map(|folder| crate::support::read(folder.join(name)));
                prop_assert_eq!(ours, gits, "{} in {}: {:?}", side, style, sides);
            }
            repo.sh("git reset -q --hard");
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| {
        panic!("{}", failure.to_string().split("minimal failing").next().unwrap())
    });
}
