//! The stand-in's answers: paging by `Link`, ETags, redirects, quotas and the limits on diffs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};

use super::{Hub, Repo, Seen, TOKEN};

const PARAMETERS: [&str; 7] = ["after", "direction", "page", "per_page", "since", "sort", "state"];
const MOST_FILES_IN_A_DIFF: usize = 300;
const MOST_LINES_IN_A_DIFF: usize = 20_000;
const MOST_LISTED_FILES: usize = 3000;
/// Past this many entries, only a cursor works.
const MOST_BY_PAGE_NUMBER: usize = 1000;

type Headers = Vec<(&'static str, String)>;
type Answer = (u16, Headers, Vec<u8>);

pub(super) fn reply(status: u16, headers: Headers, body: String) -> Response {
    respond((status, headers, body.into()))
}

fn respond((status, headers, body): Answer) -> Response {
    let response =
        headers.into_iter().fold(Response::builder(), |all, (name, value)| all.header(name, value));
    // Of unknown length, so that a header can promise more than there is.
    let body = Body::from_stream(Body::from(body).into_data_stream());
    response.status(status).body(body).unwrap()
}

fn ok(body: &Value) -> Answer {
    (200, Vec::new(), body.to_string().into())
}

fn error(status: u16, message: &str) -> Answer {
    (status, Vec::new(), json!({"message": message}).to_string().into())
}

struct Request<'a> {
    seen: &'a Seen,
    base: String,
    name: &'a str,
    repo: &'a Repo,
    rest: &'a [&'a str],
    query: BTreeMap<String, String>,
}

impl Hub {
    pub(super) fn answer(
        &mut self,
        seen: &Seen,
        known_tag: Option<String>,
        body: &[u8],
    ) -> Response {
        let (mut status, mut headers, mut body) = self.route(seen, body);
        let mut hasher = DefaultHasher::new();
        (&body, &seen.token).hash(&mut hasher);
        let tag = format!("W/\"{:x}\"", hasher.finish());
        if status == 200 && known_tag.as_ref() == Some(&tag) {
            (status, headers, body) = (304, Vec::new(), Vec::new());
        }
        let limit: u64 = if seen.token.is_some() { 5000 } else { 60 };
        self.used += u64::from(status != 304 || seen.token.is_none());
        if self.used > limit {
            (status, headers, body) = error(403, "API rate limit exceeded");
        }
        headers.extend([
            ("etag", tag),
            ("x-ratelimit-limit", limit.to_string()),
            ("x-ratelimit-remaining", limit.saturating_sub(self.used).to_string()),
            ("x-ratelimit-reset", (jiff::Timestamp::now().as_second() + 1800).to_string()),
        ]);
        respond((status, headers, body))
    }

    fn route(&mut self, seen: &Seen, body: &[u8]) -> Answer {
        let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
        let query: BTreeMap<String, String> = serde_urlencoded::from_str(query).unwrap();
        if query.keys().any(|key| !PARAMETERS.contains(&key.as_str())) {
            self.violations.push(format!("an unknown parameter: {seen:?}"));
        }
        let is_server = !seen.host.starts_with("127.") && !seen.host.starts_with("api.");
        let (prefix, graphql) =
            if is_server { ("/api/v3", "/api/graphql") } else { ("", "/graphql") };
        if seen.token.as_ref().is_some_and(|token| !token.starts_with(TOKEN)) {
            return error(401, "Bad credentials");
        } else if path == graphql {
            return self.graphql(seen, &serde_json::from_slice(body).unwrap());
        }
        let scheme = if seen.host.starts_with("127.") { "http" } else { "https" };
        let base = format!("{scheme}://{}{prefix}", seen.host);
        let names: Vec<_> =
            path.strip_prefix(prefix).unwrap_or_default().split('/').skip(1).collect();
        let (found, rest) = match &names[..] {
            ["repos", owner, name, rest @ ..] => {
                let name = format!("{owner}/{name}").to_lowercase();
                if let Some(new) = self.renamed.get(&name) {
                    let place = [format!("{base}/repositories/{}", self.repos[new].id)].into_iter();
                    let place: Vec<_> = place.chain(rest.iter().map(ToString::to_string)).collect();
                    let place = format!(
                        "{}?{}",
                        place.join("/"),
                        serde_urlencoded::to_string(&query).unwrap()
                    );
                    return (301, vec![("location", place)], Vec::new());
                }
                (self.repos.get_key_value(&name), rest)
            }
            ["repositories", id, rest @ ..] => {
                (self.repos.iter().find(|(_, repo)| repo.id.to_string() == *id), rest)
            }
            _ => {
                self.violations.push(format!("an unknown route: {seen:?}"));
                (None, &[][..])
            }
        };
        let found =
            found.filter(|(_, repo)| !repo.is_private || seen.token.as_deref() == Some(TOKEN));
        let answer =
            found.and_then(|(name, repo)| Request { seen, base, name, repo, rest, query }.answer());
        answer.unwrap_or_else(|| error(404, "Not Found"))
    }

    fn graphql(&self, seen: &Seen, query: &Value) -> Answer {
        if seen.token.is_none() {
            return error(401, "This endpoint requires you to be authenticated.");
        } else if self.lacks_graphql {
            return ok(
                &json!({"data": null, "errors": [{"message": "Field 'reviewThreads' doesn't exist"}]}),
            );
        }
        let asked = &query["variables"];
        let repo = &self.repos
            [&format!("{}/{}", asked["owner"].as_str().unwrap(), asked["name"].as_str().unwrap())];
        let resolved = &repo.pulls[&asked["number"].as_u64().unwrap()].resolved;
        let firsts = repo
            .review_comments
            .iter()
            .filter(|one| one["number"] == asked["number"] && one["in_reply_to_id"].is_null());
        let thread = |first: &Value| json!({"isResolved": resolved.iter().any(|id| first["id"] == *id), "comments": {"nodes": [{"databaseId": first["id"]}]}});
        let threads = json!({"pageInfo": {"hasNextPage": false}, "nodes": firsts.map(thread).collect::<Vec<_>>()});
        ok(&json!({"data": {"repository": {"pullRequest": {"reviewThreads": threads}}}}))
    }
}

impl Request<'_> {
    fn answer(&self) -> Option<Answer> {
        let repo = self.repo;
        let number = self.rest.get(1).and_then(|text| text.parse::<u64>().ok());
        if let Some(gone) = number.and_then(|number| repo.gone.get(&number)) {
            return Some(match gone {
                Some((name, number)) => (
                    301,
                    vec![("location", format!("{}/repos/{name}/issues/{number}", self.base))],
                    Vec::new(),
                ),
                None => error(410, "This issue was deleted"),
            });
        }
        let its_own = |comment: &&Value| number.is_some_and(|number| comment["number"] == number);
        let pull = || repo.pulls.get(&number?);
        let at = |commit: &str| repo.pulls.values().find(|pull| pull.head == commit);
        Some(match self.rest {
            [] => ok(&json!({
                "full_name": self.name,
                "has_issues": repo.parent.is_none(),
                "open_issues_count": repo.items.iter().filter(|item| item["state"] == "open").count(),
                "parent": repo.parent.as_ref().map(|name| json!({"full_name": name})),
            })),
            ["issues"] => self.page(self.by_update(&repo.items, true), Self::issue),
            ["pulls"] => {
                let pulls = self
                    .by_update(&repo.items, true)
                    .filter(|item| item["pull_request"].is_object());
                self.page(pulls, |request, item| request.pull(item, false))
            }
            ["issues", "comments"] => {
                self.page(self.by_update(&repo.comments, false), Self::comment)
            }
            ["pulls", "comments"] => {
                self.page(self.by_update(&repo.review_comments, false), Self::comment)
            }
            ["issues", _] => ok(&self.issue(repo.item(number?)?)),
            ["issues", _, "comments"] => {
                self.page(repo.comments.iter().filter(its_own), Self::comment)
            }
            ["pulls", _, "comments"] => {
                self.page(repo.review_comments.iter().filter(its_own), Self::comment)
            }
            ["pulls", _] if self.seen.wants_diff => {
                let pull = pull()?;
                let lines = pull.diff.iter().filter(|byte| **byte == b'\n').count();
                match pull.files.len() > MOST_FILES_IN_A_DIFF || lines > MOST_LINES_IN_A_DIFF {
                    true => error(406, "Sorry, the diff exceeded the maximum size."),
                    false => (200, Vec::new(), pull.diff.clone()),
                }
            }
            ["pulls", _] => ok(&self.pull(pull().and(repo.item(number?))?, true)),
            ["pulls", _, "files"] => {
                self.page(pull()?.files.iter().take(MOST_LISTED_FILES), |_, file| file.clone())
            }
            ["pulls", _, "reviews"] => {
                self.page(pull()?.reviews.iter(), |_, review| review.clone())
            }
            ["commits", commit, "check-runs"] => ok(&json!({"check_runs": at(commit)?.check_runs})),
            ["commits", commit, "status"] => ok(&json!({"statuses": at(commit)?.statuses})),
            _ => return None,
        })
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    fn by_update<'a>(
        &'a self,
        all: &'a [Value],
        has_state: bool,
    ) -> impl Iterator<Item = &'a Value> {
        assert_eq!(
            (self.parameter("sort"), self.parameter("direction")),
            (Some("updated"), Some("desc"))
        );
        let since = self.parameter("since").filter(|_| self.rest != ["pulls"]);
        let state = self.parameter("state").unwrap_or("open");
        let recent = all
            .iter()
            .rev()
            .take_while(move |one| since.is_none() || one["updated_at"].as_str() >= since);
        recent.filter(move |one| !has_state || state == "all" || one["state"] == state)
    }

    fn page<'a>(
        &self,
        entries: impl Iterator<Item = &'a Value>,
        show: fn(&Self, &Value) -> Value,
    ) -> Answer {
        let number = |name| self.parameter(name).map(|text| text.parse::<usize>().unwrap());
        let (size, page) = (number("per_page").unwrap_or(30).min(100), number("page").unwrap_or(1));
        let (has_cursor, start) =
            (self.rest == ["issues"], number("after").unwrap_or((page - 1) * size));
        if has_cursor && number("after").is_none() && start >= MOST_BY_PAGE_NUMBER {
            return error(
                422,
                "Pagination with the page parameter is not supported for large datasets",
            );
        }
        let mut entries = entries.skip(start);
        let (status, mut headers, body) =
            ok(&entries.by_ref().take(size).map(|entry| show(self, entry)).collect());
        if entries.next().is_some() {
            let mut query = self.query.clone();
            query.insert("page".into(), (page + 1).to_string());
            query.extend(has_cursor.then(|| ("after".into(), (start + size).to_string())));
            let list =
                format!("{}/repositories/{}/{}", self.base, self.repo.id, self.rest.join("/"));
            let query = serde_urlencoded::to_string(query).unwrap();
            headers.push((
                "link",
                format!("<{list}?page=1>; rel=\"first\", <{list}?{query}>; rel=\"next\""),
            ));
        }
        (status, headers, body)
    }

    fn issue(&self, item: &Value) -> Value {
        let mut item = item.clone();
        item["repository_url"] = json!(format!("{}/repos/{}", self.base, self.name));
        item["html_url"] =
            json!(format!("https://github.com/{}/issues/{}", self.name, item["number"]));
        item
    }

    fn comment(&self, comment: &Value) -> Value {
        let mut comment = comment.clone();
        let number = comment.as_object_mut().unwrap().remove("number").unwrap();
        let link = if self.rest[0] == "pulls" { "pull_request_url" } else { "issue_url" };
        comment[link] =
            json!(format!("{}/repos/{}/{}/{number}", self.base, self.name, self.rest[0]));
        comment
    }

    fn pull(&self, item: &Value, is_whole: bool) -> Value {
        let pull = &self.repo.pulls[&item["number"].as_u64().unwrap()];
        let mut shown = item.clone();
        shown["merged_at"] = item["pull_request"]["merged_at"].clone();
        shown["head"] = json!({"label": "fork:topic", "ref": "topic", "sha": pull.head});
        shown["base"] = json!({"label": "o:main", "ref": "main", "sha": "b".repeat(40)});
        if is_whole {
            shown["mergeable_state"] = json!("blocked");
            ["changed_files", "additions", "deletions"]
                .iter()
                .for_each(|count| shown[count] = json!(pull.files.len()));
        }
        shown
    }
}
