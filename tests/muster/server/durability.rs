use musterd::proto::muster::assignment::Work;
use sea_orm::{ConnectionTrait, Database, DbBackend, TransactionTrait};
use serde_json::json;

use super::{
    stand_in::usual_answer,
    tenant::{Tenant, job_mission, output, tool_mission},
};

impl Tenant {
    async fn crash_and_restart(&mut self) {
        self.server.kill().await;
        self.server.restart().await;
        self.client = self.server.client();
    }

    pub fn database_url(&self) -> String {
        match self.project.env.get("MUSTER_DATABASE_URL") {
            Some(url) => url.to_str().unwrap().to_owned(),
            None => format!("sqlite://{}", self.project.data_dir().join("muster.db").display()),
        }
    }
}

#[tokio::test]
async fn a_run_survives_a_kill_of_the_server_before_every_result() {
    let mut tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let id = tenant.start(&job_mission(&[])).await;
    let job_id = tenant.job_id(&id).await;
    loop {
        let assignment = worker.assignment().await;
        tenant.crash_and_restart().await;
        worker = tenant.worker_saying(worker.hang_up()).await;
        assert!(worker.answer(&assignment, usual_answer(&assignment)).await, "the lease outlives the server");
        if matches!(assignment.work, Some(Work::Delivery(_))) {
            break;
        }
    }
    let job = output(&tenant.ended(&id).await, "fix");
    assert_eq!((&job["job_id"], &job["passes"], &job["turns"]), (&json!(job_id), &json!(3), &json!(3)));
    assert!(tenant.events(&id).await.iter().all(|event| event.r#type != "work.released"));
}

#[tokio::test]
async fn a_lease_that_never_reached_its_worker_is_given_again_when_the_worker_dials() {
    let mut tenant = Tenant::serving(&["--lease", "1h"]).await;
    let worker = tenant.worker().await;
    tenant.start(&job_mission(&[])).await;
    tenant.crash_and_restart().await;
    let hello = worker.hang_up();
    assert!(hello.held.is_empty());
    assert_eq!(tenant.worker_saying(hello).await.turn().await.number, 1);
}

#[tokio::test]
async fn a_timer_outlives_the_server_that_set_it() {
    let mut tenant = Tenant::new().await;
    let id = tenant.start(&job_mission(&[("/timeout", json!("1s"))])).await;
    tenant.crash_and_restart().await;
    assert!(tenant.ended(&id).await.error().contains("timed out"));
}

#[tokio::test]
async fn an_ended_run_leaves_no_work_and_no_timer() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let id = tenant.start(&job_mission(&[("/timeout", json!("2h"))])).await;
    let database = Database::connect(tenant.database_url()).await.unwrap();
    let rows = async || {
        let query = "SELECT run FROM work UNION ALL SELECT run FROM timers UNION ALL SELECT run FROM jobs WHERE open";
        database
            .query_all_raw(sea_orm::Statement::from_string(database.get_database_backend(), query))
            .await
            .unwrap()
            .len()
    };
    assert_eq!(rows().await, 3);
    for _ in 0..7 {
        worker.step(usual_answer).await;
    }
    assert_eq!((tenant.ended(&id).await.status.as_str(), rows().await), ("completed", 0));
}

#[tokio::test]
async fn a_worker_keeps_its_work_through_a_write_outage_longer_than_its_lease() {
    let tenant = Tenant::serving(&["--lease", "1s"]).await;
    let mut worker = tenant.worker().await;
    let id = tenant.start(&tool_mission()).await;
    let call = worker.assignment().await;

    let database = Database::connect(tenant.database_url()).await.unwrap();
    let outage = database.begin().await.unwrap();
    let lock = match database.get_database_backend() {
        DbBackend::Postgres => "LOCK workers, events IN EXCLUSIVE MODE",
        _ => "UPDATE workers SET id = id",
    };
    outage.execute_unprepared(lock).await.unwrap();
    // The length of the outage is the input here; nothing is being waited for.
    tokio::time::sleep(std::time::Duration::from_millis(2_500)).await;
    outage.rollback().await.unwrap();

    tenant.start(&tool_mission()).await;
    worker.step(usual_answer).await;
    assert!(worker.answer(&call, usual_answer(&call)).await);
    assert!(tenant.events(&id).await.iter().all(|event| event.r#type != "work.released"));
}
