//! Each list and history of a store with a million runs: its first page, its last, and its rarest match.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    figures::Figures,
    filling::{self, Filled, ODD, REAL},
    stage::{Setting, call},
};

const PAGE: usize = 50;
/// Enough for PostgreSQL to settle on a plan for each prepared statement.
const ROUNDS: usize = 15;

pub async fn measure(setting: &Setting, runs: u32) -> Result<()> {
    let Filled { stage, ticket, old_job } = &filling::fill(setting, runs).await?;
    let (client, runs, mut figures) = (&stage.client, runs as usize, Figures::new(setting, stage.process()));
    figures.about("", runs);
    let (all, usual) = (runs + 2 * REAL + ODD, runs - runs / 5 + 2 * REAL + 1);
    let unfinished = runs / 11 + 2;
    // A day before the first copy.
    let long_ago = (SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() - 366 * 86_400) * 1_000_000;
    let deep = format!("{long_ago}/{}", uuid::Uuid::nil());

    /// Times a method with each request, and compares what `$seen` makes of its answer with what is wanted.
    macro_rules! list {
        ($service:ident, $method:ident, |$answer:ident| $seen:expr; $($name:literal: $request:tt => $wanted:expr),+ $(,)?) => {$(
            let name = format!("{} {}", heck::AsUpperCamelCase(stringify!($method)), $name);
            let $answer = figures.take(name.trim(), ROUNDS, async || Ok(call!(client.$service(), $method, $request))).await?;
            ensure!($seen == $wanted, "{name} gives {:?}, and not {:?}", $seen, $wanted);
        )+};
    }
    list!(runs, list_runs, |page| page.runs.len();
        "": {} => PAGE,
        "deep": {"page_token": deep} => PAGE,
        "rare name": {"name": "rare"} => 1,
        "rare status": {"status": "failed"} => 1,
        "common status": {"status": "cancelled"} => PAGE,
        "common name, rare status": {"name": "usual", "status": "failed"} => 1,
        "rare name, common status": {"name": "rare", "status": "cancelled"} => 0,
    );
    list!(daemon, list_missions, |page| (page.missions.len(), page.total as usize);
        "": {} => (PAGE, all),
        "deep": {"offset": all - PAGE} => (PAGE, all),
        "active": {"active_only": true} => (1, 1),
        "rare status": {"status_filter": "failed"} => (1, 1),
        "common status": {"status_filter": "completed"} => (PAGE, all - unfinished),
        "rare pattern": {"name_pattern": "RAR"} => (1, 1),
        "common pattern": {"name_pattern": "*a*"} => (PAGE, usual + 2),
        "common pattern, deep": {"name_pattern": "*a*", "offset": usual + 2 - PAGE} => (PAGE, usual + 2),
    );
    list!(daemon, get_mission_history, |page| (page.runs[0].run_number as usize, page.total as usize);
        "": {"name": "usual"} => (usual, usual),
        "deep": {"name": "usual", "offset": usual / 2} => (usual - usual / 2, usual),
        "rare": {"name": "rare"} => (1, 1),
    );
    list!(harness, get_mission_run_history, |page| (page.runs.len(), page.runs[0].run_number as usize);
        "": {"name": "usual"} => (PAGE, usual),
        "deep": {"name": "usual", "page_token": deep} => (PAGE, REAL + 1),
    );
    list!(components, get_mission_run_history, |page| serde_json::from_slice::<Vec<Value>>(&page.runs_json)?.len();
        "as JSON": {"name": "usual"} => PAGE,
    );
    list!(daemon, status, |status| (status.mission_count as usize, status.active_mission_count); "": {} => (all, 1));
    list!(jobs, list_jobs, |page| page.jobs.len();
        "": {} => PAGE,
        "deep": {"page_token": old_job} => PAGE,
        "common bank": {"bank_id": "usual"} => PAGE,
        "rare bank": {"bank_id": "rare"} => 1,
        "open": {"state": "JOB_STATE_OPEN"} => 1,
        "closed": {"state": "JOB_STATE_CLOSED"} => PAGE,
    );
    list!(banks, list_banks, |page| page.banks.iter().map(|bank| bank.cost_usd).sum::<f64>(); "": {} => runs as f64 / 1e3);
    list!(banks, list_members, |page| page.members.len(); "": {"bank_id": "usual"} => 1);
    list!(access, list_audit, |page| page.records.len();
        "": {} => PAGE,
        "rare action": {"action": "change_setting"} => 1,
        "closes": {"action": "close"} => PAGE,
        "deep": {"action": "change_setting", "page_token": deep} => 1,
    );
    list!(board, list_tickets, |page| page.tickets.len();
        "": {} => PAGE,
        "deep": {"page_token": deep} => 2,
        "rare status": {"status": "failed"} => 0,
        "by parent": {"parent_id": ticket} => 0,
        "by parent and status": {"parent_id": ticket, "status": "done"} => 0,
    );
    list!(board, list_comments, |page| page.comments.len(); "": {"ticket_id": ticket} => PAGE);
    list!(board, list_reports, |page| page.reports.len(); "": {} => PAGE, "by ticket": {"ticket_id": ticket} => 1);
    list!(loops, list_firings, |page| page.firings.len(); "": {"name": "nightly", "node_id": "go"} => PAGE);
    list!(loops, list_loops, |page| page.loops.len(); "": {} => 2);
    list!(daemon, list_mission_definitions, |page| page.missions.len(); "": {} => 4);
    list!(daemon, list_agents, |page| page.agents.len(); "": {} => 0);
    list!(daemon, list_tools, |page| page.tools.len(); "": {} => 0);
    list!(daemon, list_plugins, |page| page.plugins.len(); "": {} => 0);
    list!(daemon, list_targets, |page| page.targets.len(); "": {} => 0);
    list!(access, list_grants, |page| page.grants.len(); "": {} => 0);
    list!(secrets, list_secrets, |page| page.secrets.len(); "": {} => 0);
    list!(settings, list_settings, |page| page.settings.is_empty(); "": {} => false);
    figures
        .take("Subscribe", ROUNDS, async || {
            drop(call!(client.daemon(), subscribe, {}));
            Ok(())
        })
        .await?;

    let run = "<tr id=\"run-";
    for (name, path, mark, marks) in [
        ("runs", "/runs", run, PAGE),
        ("runs, deep", &format!("/runs?after={deep}"), run, PAGE),
        ("runs, rare name", "/runs?name=rare", run, 1),
        ("runs, rare status", "/runs?status=failed&name=usual", run, 1),
        ("inbox", "/inbox", "Approve", 1),
        ("board", "/board", "/tickets/", 12),
        ("reports", "/board?status=reports", "/reports/", PAGE),
        ("ticket", &format!("/tickets/{ticket}"), "Fine.", 10),
        ("banks", "/banks", "/banks/", 2),
        ("common bank", "/banks/usual", "/jobs/", 25),
        ("rare bank", "/banks/rare", "/jobs/", 1),
    ] {
        figures.take(&format!("page of {name}"), ROUNDS, async || stage.page(path, mark, marks).await).await?;
    }
    for command in ["runs", "job list", "ticket list"] {
        let arguments: Vec<_> = command.split(' ').collect();
        let listed = figures.often(&format!("muster {command}"), async || stage.place.cli(&arguments)).await?;
        ensure!(listed.lines().count() >= PAGE, "`muster {command}` lists too little");
    }
    Ok(())
}
