//! The few fields that we take from GitHub's replies. Any may be null or absent, and a state is
//! text, since GitHub adds new ones.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::failure::{Cause, Result};

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let parsed = serde_json::from_slice(bytes).and_then(|mut value| {
        drop_nulls(&mut value);
        serde_json::from_value(value)
    });
    parsed.map_err(|_| Cause::Unreachable.because("the answer is not the JSON of GitHub's API"))
}

fn drop_nulls(value: &mut Value) {
    let is_kept = |inner: &mut Value| {
        drop_nulls(inner);
        !inner.is_null()
    };
    match value {
        Value::Array(entries) => entries.retain_mut(is_kept),
        Value::Object(fields) => fields.retain(|_, field| is_kept(field)),
        _ => {}
    }
}

/// Declares structs in which a missing field takes its default.
macro_rules! lenient {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Default, Clone, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$note])* pub $field: $type),* }
    )*};
}

lenient! {
    User { login: String }
    Label { name: String }
    Milestone { title: String }
    PullMark { merged_at: Option<Timestamp> }
    Parent { full_name: String }

    About {
        full_name: String,
        has_issues: bool,
        /// Pull requests count too.
        open_issues_count: i64,
        parent: Option<Parent>,
    }

    /// An issue, or the part of a pull request that is one.
    Item {
        number: u64,
        title: String,
        state: String,
        state_reason: String,
        draft: bool,
        user: User,
        labels: Vec<Label>,
        assignees: Vec<User>,
        milestone: Option<Milestone>,
        comments: usize,
        created_at: Timestamp,
        updated_at: Timestamp,
        closed_at: Option<Timestamp>,
        pull_request: Option<PullMark>,
        html_url: String,
        repository_url: String,
        body: String,
    }

    /// A comment in the conversation, or in a review.
    Comment {
        id: u64,
        user: User,
        created_at: Timestamp,
        updated_at: Timestamp,
        body: String,
        #[serde(skip_serializing)]
        issue_url: String,
        #[serde(skip_serializing)]
        pull_request_url: String,
        in_reply_to_id: Option<u64>,
        path: String,
        /// `None` once a push has changed the line, and for a comment on a whole file.
        line: Option<u64>,
        original_line: Option<u64>,
        side: String,
    }

    Branch { label: String, r#ref: String, sha: String }

    Pull {
        number: u64,
        updated_at: Timestamp,
        draft: bool,
        merged_at: Option<Timestamp>,
        head: Branch,
        base: Branch,
        /// This and the rest are not in lists.
        mergeable_state: String,
        changed_files: usize,
        additions: u64,
        deletions: u64,
    }

    Review { user: User, state: String, submitted_at: Option<Timestamp>, body: String }

    ChangedFile {
        filename: String,
        previous_filename: Option<String>,
        status: String,
        additions: u64,
        deletions: u64,
        #[serde(skip_serializing)]
        patch: Option<String>,
    }

    CheckRun { name: String, status: String, conclusion: Option<String> }
    CheckRuns { check_runs: Vec<CheckRun> }
    CommitStatus { context: String, state: String }
    CommitStatuses { statuses: Vec<CommitStatus> }

    /// What only requests for one pull request can give. A `None` is what GitHub would not tell.
    Detail {
        pull: Pull,
        /// The item's `updated_at` when this was fetched.
        as_of: Timestamp,
        files: Option<Vec<ChangedFile>>,
        reviews: Option<Vec<Review>>,
        /// Outcomes and names.
        checks: Option<Vec<(String, String)>>,
        /// The first comment of each resolved thread.
        resolved: Option<Vec<u64>>,
    }
}

impl User {
    /// GitHub's own name for a deleted account.
    pub fn name(&self) -> &str {
        if self.login.is_empty() { "ghost" } else { &self.login }
    }
}

impl Item {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    pub fn merged_at(&self, pull: Option<&Pull>) -> Option<Timestamp> {
        self.pull_request.as_ref()?.merged_at.or_else(|| pull?.merged_at)
    }
}

impl Comment {
    /// The number of its item, which the repository-wide lists give only as a URL.
    pub fn number(&self) -> Option<u64> {
        let number = |url: &str| url.rsplit('/').next()?.parse().ok();
        number(&self.issue_url).or_else(|| number(&self.pull_request_url))
    }
}

impl Pull {
    /// Says which diff it has.
    pub fn commits(&self) -> String {
        format!("{}...{}", self.base.sha, self.head.sha)
    }
}
