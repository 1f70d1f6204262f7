//! Counts, numbers and sums, once there are runs enough to be tallied.

use std::time::Duration;

use musterd::proto::gibson::{
    bank::v1::ListBanksRequest,
    daemon::v1::{GetMissionHistoryRequest, ListMissionsRequest},
};

use super::{count, finished_run, scan_fix_verify, sql, stop};
use crate::support::{Project, Server, in_time};

const COPIES: i32 = 10_000;

/// Copies of the one run, from long ago, three to a microsecond. Each has spent a thousandth of a dollar.
async fn copy_the_run(project: &Project) {
    let id = match project.env.contains_key("MUSTER_DATABASE_URL") {
        true => "CAST(lpad(to_hex(n), 32, '0') AS uuid)",
        false => "unhex(printf('%032x', n))",
    };
    let numbers =
        format!("WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {COPIES})");
    let runs = format!(
        "{numbers} INSERT INTO runs (id, created_at, ended_at, findings, listed, tenant, name, started_by, status) \
         SELECT {id}, 1 + n / 3, CASE WHEN n <> 7 THEN created_at END, 0, listed, tenant, \
         CASE WHEN n % 4 = 0 THEN 'fourth' ELSE 'other' END, started_by, \
         CASE WHEN n = 7 THEN 'running' WHEN n % 10 = 0 THEN 'failed' ELSE 'completed' END FROM runs, numbers"
    );
    sql(project, &runs).await;
    let shares = format!("SELECT bank, bank, {id}, 1000, 1 FROM jobs, numbers WHERE n <= 1200");
    sql(project, &format!("{numbers} INSERT INTO spending (bank, member, run, cost, tokens) {shares}")).await;
}

async fn becomes(project: &Project, rows: &str, wanted: i64) {
    in_time(rows, async {
        while count(project, rows).await != wanted {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

async fn total(server: &Server, status: &str, pattern: &str) -> i32 {
    let request =
        ListMissionsRequest { status_filter: status.into(), name_pattern: pattern.into(), ..Default::default() };
    server.client().daemon().list_missions(request).await.unwrap().into_inner().total
}

/// Every fourth copy is in this history. Those up to `gone` have been deleted.
async fn assert_history(server: &Server, gone: i32) {
    let all = (COPIES - gone) / 4;
    // The pages at 400 and 1,450 each lie in two spans.
    for offset in [0, 400, 1_000, 1_450, all - 7, all] {
        let request = GetMissionHistoryRequest { name: "fourth".into(), offset, limit: 100 };
        let page = server.client().daemon().get_mission_history(request).await.unwrap().into_inner();
        let copy = |id: &str| id.parse::<uuid::Uuid>().unwrap().as_u128() as i32;
        let seen: Vec<_> = page.runs.iter().map(|run| (run.run_number, copy(&run.mission_id))).collect();
        let wanted: Vec<_> = (1..=all - offset).rev().take(100).map(|number| (number, gone + 4 * number)).collect();
        assert_eq!((page.total, seen), (all, wanted), "at {offset}");
    }
}

#[tokio::test]
async fn counts_pages_and_sums_stay_exact_as_runs_are_tallied_end_and_are_deleted() {
    let (project, _) = scan_fix_verify().await;
    project.write("none.toml", "");
    finished_run(&project).await;
    copy_the_run(&project).await;
    let server = project.serve(&["--config", "none.toml"]).await;
    becomes(&project, "tallies WHERE name = 'fourth' AND status = 'failed'", 2).await;
    // The sum, and the share of the run that is open.
    becomes(&project, "spending", 2).await;

    assert_history(&server, 0).await;
    for (status, pattern, wanted) in [
        ("", "", COPIES + 1),
        ("", "*TH*", COPIES),
        ("", "absent", 0),
        ("running", "", 1),
        ("failed", "", 1_000),
        ("failed", "fourth", 500),
        ("completed", "", 9_000),
        ("cancelled", "", 0),
    ] {
        assert_eq!(total(&server, status, pattern).await, wanted, "`{status}`, `{pattern}`");
    }
    sql(&project, "UPDATE runs SET status = 'cancelled', ended_at = 1 WHERE status = 'running'").await;
    assert_eq!((total(&server, "cancelled", "").await, total(&server, "running", "").await), (1, 0));
    stop(server).await;

    // These are the first 200.
    sql(&project, "UPDATE runs SET ended_at = 1 WHERE created_at <= 67").await;
    let server = project.serve(&["--config", "none.toml", "--keep-runs", "1d"]).await;
    becomes(&project, "runs", i64::from(COPIES) + 1 - 200).await;
    becomes(&project, "spending", 1).await;
    assert_history(&server, 200).await;
    assert_eq!((total(&server, "", "").await, total(&server, "failed", "").await), (COPIES + 1 - 200, 980));
    let banks = server.client().banks().list_banks(ListBanksRequest::default()).await.unwrap().into_inner().banks;
    assert_eq!(banks[0].cost_usd, 1.2);
}

#[tokio::test]
async fn a_large_run_that_has_been_read_is_gone_as_soon_as_it_is_deleted() {
    let project = Project::new().await;
    let node = |n| format!("  n{n}: {{type: NODE_TYPE_CONDITION, condition_config: {{expression: 'true'}}}}\n");
    project.write("large.yaml", format!("name: large\nnodes:\n{}", String::from_iter((0..100).map(node))));
    let _server = project.serve(&[]).await;
    let run = project.muster(&["run", "large.yaml", "--json"]).await.exits(0).json();
    let show = ["show", run["id"].as_str().unwrap(), "--json"];
    assert_eq!(project.muster(&show).await.exits(0).json(), run);
    sql(&project, "DELETE FROM events; DELETE FROM runs").await;
    project.muster(&show).await.exits(1).said("there is no run");
}
