//! What the stand-in holds. Each list is in the order of its last updates.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

/// 2026-01-01.
const START: i64 = 1_767_225_600;

#[derive(Default)]
pub struct Repo {
    pub id: usize,
    pub parent: Option<String>,
    pub is_private: bool,
    pub items: Vec<Value>,
    pub comments: Vec<Value>,
    pub review_comments: Vec<Value>,
    pub pulls: BTreeMap<u64, Pull>,
    /// Deleted items, and transferred ones with their new place.
    pub gone: BTreeMap<u64, Option<(String, u64)>>,
    last_number: u64,
    seconds: i64,
}

#[derive(Default)]
pub struct Pull {
    pub head: String,
    pub diff: Vec<u8>,
    pub files: Vec<Value>,
    pub reviews: Vec<Value>,
    pub check_runs: Vec<Value>,
    pub statuses: Vec<Value>,
    /// The first comment of each resolved thread.
    pub resolved: Vec<u64>,
}

/// About as long as GitHub's, which is most of a reply.
fn user(login: &str) -> Value {
    let links = ["avatar", "html", "followers", "following", "gists", "starred", "repos", "events"];
    let links = links.map(|link| format!("https://api.github.com/users/{login}/{link}{{/more}}"));
    json!({"login": login, "id": 1, "type": "User", "links": links.join(" ")})
}

fn merge(target: &mut Value, fields: Value) {
    target.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
}

impl Repo {
    pub(super) fn new(id: usize) -> Self {
        Self { id, ..Self::default() }
    }

    fn tick(&mut self) -> Value {
        self.seconds += 1;
        json!(Timestamp::from_second(START + self.seconds).unwrap())
    }

    pub fn item(&self, number: u64) -> Option<&Value> {
        self.items.iter().rfind(|item| item["number"] == number)
    }

    pub fn issue(&mut self, title: &str, body: &str) -> u64 {
        self.last_number += 1;
        let now = self.tick();
        self.items.push(json!({
            "number": self.last_number, "title": title, "body": body, "user": user("author"),
            "state": "open", "state_reason": null, "labels": [], "assignees": [], "milestone": null,
            "comments": 0, "created_at": now, "updated_at": now, "closed_at": null,
        }));
        self.last_number
    }

    /// Sets fields of an item, which updates it.
    pub fn edit(&mut self, number: u64, fields: Value) {
        let position = self.items.iter().rposition(|item| item["number"] == number).unwrap();
        let mut item = self.items.remove(position);
        merge(&mut item, fields);
        item["updated_at"] = self.tick();
        self.items.push(item);
    }

    pub fn close(&mut self, number: u64) {
        let now = self.tick();
        self.edit(number, json!({"state": "closed", "closed_at": now}));
    }

    pub fn remove(&mut self, number: u64, new_place: Option<(&str, u64)>) {
        self.items.retain(|item| item["number"] != number);
        self.comments.retain(|comment| comment["number"] != number);
        self.gone.insert(number, new_place.map(|(repo, number)| (repo.into(), number)));
    }

    fn new_comment(&mut self, number: u64, body: &str) -> Value {
        let now = self.tick();
        // Past 32 bits, as GitHub's are.
        let id = 5_000_000_000 + self.seconds;
        json!({"id": id, "number": number, "body": body, "user": user("commenter"), "created_at": now, "updated_at": now})
    }

    fn recount(&mut self, number: u64, change: i64) {
        let count = self.item(number).unwrap()["comments"].as_i64().unwrap();
        self.edit(number, json!({"comments": count + change}));
    }

    pub fn comment(&mut self, number: u64, body: &str) {
        let comment = self.new_comment(number, body);
        self.comments.push(comment);
        self.recount(number, 1);
    }

    fn take_comment(&mut self, body: &str) -> Value {
        self.comments.remove(self.comments.iter().position(|one| one["body"] == body).unwrap())
    }

    /// It leaves the item's own time alone, which is the harder case.
    pub fn edit_comment(&mut self, body: &str, fields: Value) {
        let mut comment = self.take_comment(body);
        merge(&mut comment, fields);
        comment["updated_at"] = self.tick();
        self.comments.push(comment);
    }

    pub fn delete_comment(&mut self, body: &str) {
        let number = self.take_comment(body)["number"].as_u64().unwrap();
        self.recount(number, -1);
    }

    /// A pull request that changes one line in each of `f1`, `f2` and so on.
    pub fn pull(&mut self, title: &str, files: usize) -> u64 {
        let number = self.issue(title, "");
        self.edit(number, json!({"draft": false, "pull_request": {"merged_at": null}}));
        self.push(number, files, "new");
        number
    }

    pub fn push(&mut self, number: u64, files: usize, line: &str) {
        self.edit(number, json!({}));
        let pull = self.pulls.entry(number).or_default();
        (pull.head, pull.diff, pull.files) =
            (format!("{:040x}", self.seconds), Vec::new(), Vec::new());
        for name in (1..=files).map(|index| format!("f{index}")) {
            let patch = format!("@@ -1 +1 @@\n-old\n+{line} {name}");
            pull.diff.extend(
                format!("diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n{patch}\n")
                    .bytes(),
            );
            pull.files.push(json!({"filename": name, "status": "modified", "additions": 1, "deletions": 1, "patch": patch}));
        }
    }

    /// Returns its id.
    pub fn review_comment(&mut self, number: u64, body: &str, fields: Value) -> u64 {
        let mut comment = self.new_comment(number, body);
        merge(&mut comment, fields);
        let id = comment["id"].as_u64().unwrap();
        self.review_comments.push(comment);
        self.edit(number, json!({}));
        id
    }

    /// Adds issues with `comments` comments each.
    pub fn fill(&mut self, issues: usize, comments: usize, text: &str) {
        for _ in 0..issues {
            let number = self.issue(&format!("Issue {}", self.last_number + 1), text);
            (0..comments)
                .for_each(|index| self.comment(number, &format!("remark {number}.{index} {text}")));
        }
    }
}
