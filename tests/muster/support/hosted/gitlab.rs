//! GitLab's REST API, version 4.

use serde_json::{Value, json};

use super::{
    Answer, Call, Entry, Hosted, World,
    world::{USERS, user_id},
};

pub(super) fn answer(world: &mut World, call: &Call) -> Answer {
    if call.header("private-token") != Hosted::TOKEN {
        return refusal(401, "401 Unauthorized");
    }
    let Some(below) = call.path.strip_prefix("/api/v4/projects/acme%2Fapi") else {
        return refusal(404, "404 Project Not Found");
    };
    let path: Vec<_> = below.split('/').skip(1).collect();
    let is_listed = |entry: &Entry| entry.branches.is_some() == (path.first() == Some(&"merge_requests"));
    match (&*call.method, &path[..], path.get(1).and_then(|number| world.entry(number)).filter(is_listed)) {
        ("GET", [], _) => {
            Answer::new(200, json!({"id": 1, "path_with_namespace": "acme/api", "default_branch": "main"}))
        }
        ("GET", ["members", "all", id], _) => match USERS[id.parse::<usize>().unwrap() - 1] {
            "stranger" => refusal(404, "404 Not found"),
            name => Answer::new(200, json!({"username": name, "access_level": if name == "guest" { 10 } else { 30 }})),
        },
        ("GET", ["issues" | "merge_requests"], _) => {
            let listed = world.entries.iter().rev().filter(|entry| {
                is_listed(entry)
                    && entry.passes(call.param("labels"), call.param("updated_after"))
                    && call.param("state").is_none_or(|wanted| wanted == "all" || wanted == state(entry))
                    && call.param("source_branch").is_none_or(|branch| entry.is_from(branch))
            });
            world.linked_page(call, listed.map(|entry| item(world, entry)))
        }
        ("POST", ["issues"], _) => {
            let labels = call.text("labels").split_terminator(',').map(str::to_owned).collect();
            let made = world.add(with_quick_actions(Entry { labels, ..posted(call) }));
            Answer::new(201, item(world, &made))
        }
        ("POST", ["merge_requests"], _) => open(world, call),
        ("GET", [_, _, "notes"], Some(on)) => {
            world.linked_page(call, on.comments.iter().enumerate().rev().map(|(index, text)| note(index + 1, text)))
        }
        ("POST", [_, _, "notes"], Some(on)) => {
            if closes(&call.text("body")) {
                world.entries[on.number - 1].state = "closed";
            }
            Answer::new(201, note(world.comment(&on, call.text("body")), &call.text("body")))
        }
        ("GET", ["merge_requests", _], Some(request)) => Answer::new(200, item(world, &request)),
        ("PUT", ["merge_requests", _], Some(request)) if call.body["state_event"] == "close" => {
            let closed = world.close(&request);
            Answer::new(200, item(world, &closed))
        }
        ("PUT", ["merge_requests", _, "merge"], Some(request)) if request.state != "open" || request.blocked => {
            refusal(405, "405 Method Not Allowed")
        }
        ("PUT", ["merge_requests", _, "merge"], Some(request)) if call.body["sha"] != item(world, &request)["sha"] => {
            refusal(409, "SHA does not match HEAD of source branch")
        }
        ("PUT", ["merge_requests", _, "merge"], Some(request)) => {
            let merged = world.merge(&request);
            Answer::new(200, item(world, &merged))
        }
        _ => refusal(404, "404 Not found"),
    }
}

fn open(world: &mut World, call: &Call) -> Answer {
    let (head, base) = (call.text("source_branch"), call.text("target_branch"));
    if let Some(old) = world.entries.iter().find(|old| old.state == "open" && old.is_from(&head) && !old.from_fork) {
        let message = format!("Another open merge request already exists for this source branch: !{}", old.number);
        return Answer::new(409, json!({"message": [message]}));
    }
    if world.tip(&head).and(world.tip(&base)).is_none() {
        return Answer::new(400, json!({"message": {"source_branch": ["does not exist"]}}));
    }
    let made = world.add(with_quick_actions(Entry { branches: Some((head, base)), ..posted(call) }));
    Answer::new(201, item(world, &made))
}

fn posted(call: &Call) -> Entry {
    Entry::posted(call.text("title"), call.text("description"))
}

/// `/close` stands for all quick actions.
fn closes(text: &str) -> bool {
    text.replace('\r', "").lines().any(|line| line.trim_end() == "/close")
}

fn with_quick_actions(entry: Entry) -> Entry {
    Entry { state: if closes(&entry.body) { "closed" } else { "open" }, ..entry }
}

fn refusal(status: u16, message: &str) -> Answer {
    Answer::new(status, json!({"message": message}))
}

fn state(entry: &Entry) -> &str {
    if entry.state == "open" { "opened" } else { entry.state }
}

fn item(world: &World, entry: &Entry) -> Value {
    let page = if entry.branches.is_some() { "merge_requests" } else { "issues" };
    let mut item = json!({
        "id": 1000 + entry.number, "iid": entry.number, "project_id": 1, "title": entry.title, "description": entry.body,
        "state": state(entry), "labels": entry.labels, "author": {"id": user_id(entry.author), "username": entry.author},
        "web_url": format!("{}/acme/api/-/{page}/{}", world.url, entry.number),
        "created_at": "2020-01-01T00:00:00.000Z", "updated_at": format!("{:.3}", entry.updated),
    });
    if let Some((head, base)) = &entry.branches {
        let request = json!({
            "source_branch": head, "target_branch": base, "sha": world.tip(head), "merge_commit_sha": entry.merge_commit,
            "source_project_id": 1 + u32::from(entry.from_fork), "target_project_id": 1, "squash_commit_sha": null,
            "detailed_merge_status": if entry.blocked { "ci_still_running" } else { "mergeable" },
        });
        request.as_object().unwrap().iter().for_each(|(name, value)| item[name] = value.clone());
    }
    item
}

fn note(id: usize, text: &str) -> Value {
    json!({"id": id, "body": text, "system": false, "author": {"id": user_id("bot"), "username": "bot"}})
}
