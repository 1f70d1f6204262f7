//! GitHub Enterprise Server. A test holds these calls and answers to GitHub's OpenAPI description.

use serde_json::{Value, json};

use super::{Answer, Call, Entry, Hosted, World, world::user_id};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub(super) fn answer(world: &mut World, call: &Call) -> Answer {
    if call.header("user-agent").is_empty() {
        return refusal(403, "Request forbidden by administrative rules.");
    }
    if call.header("authorization") != format!("Bearer {}", Hosted::TOKEN) {
        return refusal(401, "Bad credentials");
    }
    let Some(below) = call.path.strip_prefix("/api/v3/repos/acme/api") else { return refusal(404, "Not Found") };
    let path: Vec<_> = below.split('/').skip(1).collect();
    let in_state = |entry: &&Entry| match call.param("state").unwrap_or("open") {
        "all" => true,
        state => (state == "open") == (entry.state == "open"),
    };
    let mut listed: Vec<_> = world.entries.iter().rev().filter(in_state).cloned().collect();
    if call.param("sort") == Some("updated") {
        listed.sort_by_key(|entry| std::cmp::Reverse(entry.updated));
    }
    match (&*call.method, &path[..], path.get(1).and_then(|number| world.entry(number))) {
        ("GET", [], _) => Answer::new(200, repository(world, 1)),
        ("GET", ["assignees"], _) => {
            world.linked_page(call, ["bot", "member", "private-member"].into_iter().map(|name| user(world, name)))
        }
        ("GET", ["issues"], _) => {
            let listed = listed.iter().filter(|entry| entry.passes(call.param("labels"), call.param("since")));
            world.linked_page(call, listed.map(|entry| issue(world, entry)))
        }
        ("POST", ["issues"], _) => {
            let labels = serde_json::from_value(call.body["labels"].clone()).unwrap_or_default();
            let made = world.add(Entry { labels, ..Entry::posted(call.text("title"), call.text("body")) });
            Answer::new(201, issue(world, &made))
        }
        ("GET", ["issues", _, "comments"], Some(on)) => {
            world.linked_page(call, on.comments.iter().zip(1..).map(|(text, id)| comment(world, &on, id, text)))
        }
        ("POST", ["issues", _, "comments"], Some(_)) if call.text("body").chars().count() > 65_536 => {
            invalid("IssueComment", "body is too long (maximum is 65536 characters)")
        }
        ("POST", ["issues", _, "comments"], Some(on)) => {
            let id = world.comment(&on, call.text("body"));
            Answer::new(201, comment(world, &on, id, &call.text("body")))
        }
        ("GET", ["pulls"], _) => {
            let head = call.param("head").and_then(|head| head.strip_prefix("acme:"));
            let listed = listed.iter().filter(|entry| head.is_none_or(|head| entry.is_from(head) && !entry.from_fork));
            world.linked_page(call, listed.filter(|entry| entry.branches.is_some()).map(|entry| pull(world, entry)))
        }
        ("POST", ["pulls"], _) => open(world, call),
        ("GET", ["pulls", _], Some(request)) => Answer::new(200, pull(world, &request)),
        ("PATCH", ["pulls", _], Some(request)) if call.body["state"] == "closed" => {
            let closed = world.close(&request);
            Answer::new(200, pull(world, &closed))
        }
        ("PUT", ["pulls", _, "merge"], Some(request)) if request.state != "open" => {
            refusal(405, "Pull Request is not mergeable")
        }
        ("PUT", ["pulls", _, "merge"], Some(request)) if call.body["sha"] != pull(world, &request)["head"]["sha"] => {
            refusal(409, "Head branch was modified. Review and try the merge again.")
        }
        ("PUT", ["pulls", _, "merge"], Some(request)) => {
            let sha = world.merge(&request).merge_commit;
            Answer::new(200, json!({"sha": sha, "merged": true, "message": "Pull Request successfully merged"}))
        }
        _ => refusal(404, "Not Found"),
    }
}

fn open(world: &mut World, call: &Call) -> Answer {
    let (head, base) = (call.text("head"), call.text("base"));
    if world.entries.iter().any(|entry| entry.state == "open" && entry.is_from(&head) && !entry.from_fork) {
        return invalid("PullRequest", &format!("A pull request already exists for acme:{head}."));
    }
    if world.tip(&head).and(world.tip(&base)).is_none() {
        return invalid("PullRequest", &format!("No commits between {base} and {head}"));
    }
    let made =
        world.add(Entry { branches: Some((head, base)), ..Entry::posted(call.text("title"), call.text("body")) });
    Answer::new(201, pull(world, &made))
}

fn refusal(status: u16, message: &str) -> Answer {
    Answer::new(status, json!({"message": message, "documentation_url": "https://docs.github.com/rest"}))
}

fn invalid(resource: &str, message: &str) -> Answer {
    let mut answer = refusal(422, "Validation Failed");
    answer.body["errors"] = json!([{"resource": resource, "code": "custom", "message": message}]);
    answer
}

/// Adds the fields that GitHub always sends and nothing here reads.
fn padded(mut object: Value, url: &str, urls: &str, fillers: &[(Value, &str)]) -> Value {
    (object["url"], object["node_id"]) = (url.into(), "MDE6".into());
    for name in urls.split_whitespace() {
        object[format!("{name}_url")] = format!("{url}/{name}").into();
    }
    for (value, names) in fillers {
        names.split_whitespace().for_each(|name| object[name] = value.clone());
    }
    object
}

fn user(world: &World, name: &str) -> Value {
    let user = json!({"login": name, "id": user_id(name), "type": "User", "site_admin": false, "gravatar_id": ""});
    let urls = "avatar events followers following gists html organizations received_events repos starred subscriptions";
    padded(user, &world.url, urls, &[])
}

fn repository(world: &World, id: u32) -> Value {
    let repository = json!({"id": id, "name": "api", "full_name": "acme/api", "default_branch": "main", "owner": user(world, "member")});
    let urls = "archive assignees blobs branches collaborators comments commits compare contents contributors deployments \
                downloads events forks git_commits git_refs git_tags hooks html issue_comment issue_events issues keys \
                labels languages merges milestones notifications pulls releases stargazers statuses subscribers \
                subscription tags teams trees clone git ssh svn";
    let fillers = [
        (json!(null), "description homepage language mirror_url license"),
        (
            json!(false),
            "fork private archived disabled has_downloads has_issues has_projects has_wiki has_pages has_discussions",
        ),
        (json!(0), "forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count"),
        (json!(0), "network_count subscribers_count"),
        (json!(LONG_AGO), "pushed_at created_at updated_at"),
    ];
    padded(repository, &world.url, urls, &fillers)
}

/// What issues and pull requests both have.
fn item(world: &World, entry: &Entry) -> Value {
    let label = |name: &String| {
        let label = json!({"id": 1, "name": name, "description": "", "color": "00aabb", "default": false});
        padded(label, &world.url, "", &[(json!(null), "archived_at archived_by")])
    };
    let page = if entry.branches.is_some() { "pull" } else { "issues" };
    let item = json!({
        "id": 1000 + entry.number, "number": entry.number, "title": entry.title, "body": entry.body,
        "state": if entry.state == "open" { "open" } else { "closed" },
        "html_url": format!("{}/acme/api/{page}/{}", world.url, entry.number),
        "user": user(world, entry.author),
        "author_association": match entry.author { "stranger" | "private-member" => "NONE", "guest" => "CONTRIBUTOR", _ => "MEMBER" },
        "labels": Vec::from_iter(entry.labels.iter().map(label)),
        "comments": entry.comments.len(), "locked": false, "created_at": LONG_AGO, "updated_at": entry.updated.to_string(),
    });
    padded(item, &world.url, "comments", &[(json!(null), "assignee closed_at milestone")])
}

fn issue(world: &World, entry: &Entry) -> Value {
    let mut issue = padded(item(world, entry), &world.url, "events labels repository", &[]);
    if entry.branches.is_some() {
        issue["pull_request"] = json!({"url": world.url, "html_url": null, "diff_url": null, "patch_url": null});
    }
    issue
}

fn pull(world: &World, entry: &Entry) -> Value {
    let end = |branch: &str, id| {
        let (sha, user) = (world.tip(branch).unwrap_or("0".repeat(40)), user(world, "member"));
        json!({"label": format!("acme:{branch}"), "ref": branch, "sha": sha, "repo": repository(world, id), "user": user})
    };
    let (head, base) = entry.branches.as_ref().unwrap();
    let links = "comments commits statuses html issue review_comments review_comment self".split(' ');
    let fields = [
        (end(head, 1 + u32::from(entry.from_fork)), "head"),
        (end(base, 1), "base"),
        (links.map(|name| (name, json!({"href": world.url}))).collect(), "_links"),
        (json!(entry.merge_commit), "merge_commit_sha"),
        (json!(entry.state == "merged"), "merged"),
        (json!((entry.state == "merged").then_some(LONG_AGO)), "merged_at"),
        (json!(if entry.blocked { "blocked" } else { "clean" }), "mergeable_state"),
        (json!(true), "mergeable maintainer_can_modify"),
        (json!(null), "auto_merge merged_by"),
        (json!(0), "additions changed_files commits deletions review_comments"),
    ];
    padded(item(world, entry), &world.url, "commits diff issue patch review_comment review_comments statuses", &fields)
}

fn comment(world: &World, on: &Entry, id: usize, text: &str) -> Value {
    let html_url = format!("{}/acme/api/issues/{}#issuecomment-{id}", world.url, on.number);
    let comment = json!({"id": id, "body": text, "html_url": html_url, "user": user(world, "bot")});
    padded(comment, &world.url, "issue", &[(json!(LONG_AGO), "created_at updated_at")])
}
