//! Follows a run to its end, through restarts of its server: `watch`, and the rest of `run`, `retry`, `do` and `demo`.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::time::{MissedTickBehavior, interval};

use super::{bank, runs, sign_in::sign_in, staffing::check_staffing, start::Start, supervise::Chatter};
use crate::{
    cli::{
        exit::{self, Exit},
        output::{self, Format, paint},
        server::{Duty, Need, Session},
        settings::Settings,
        signals::{self, Signals},
        view::{self, Progress},
    },
    config::Config,
    proto::muster::{self as api, AwaitGoalRequest, WatchRunRequest},
    types::RunId,
};

/// How long the server of a run that is being followed may be away.
const PATIENCE: Duration = Duration::from_mins(10);
const FRAME: Duration = Duration::from_millis(80);

pub async fn watch(settings: Settings, id: RunId, format: Format) -> Result<()> {
    conclude(&attend(settings, id, None).await?, format)
}

/// Prints a run that has ended, and fails unless it completed.
pub fn conclude(run: &api::Run, format: Format) -> Result<()> {
    if format.json {
        output::json(&view::json(run)?)?;
    } else if view::is_live() && console::user_attended() {
        output::data(view::outcome(run))?;
    } else {
        output::data(view::report(run))?;
    }
    let is_met = run.goal.as_ref().is_none_or(|goal| goal.status == "met");
    if run.status == "completed" && is_met { Ok(()) } else { Err(Exit::RunFailed.into()) }
}

/// Follows a run to its end, after starting it if `start` is given.
pub async fn attend(settings: Settings, id: RunId, start: Option<&Start>) -> Result<api::Run> {
    let config = start.map(|_| settings.load_config()).transpose()?.flatten();
    let mut signals = Signals::catch()?;
    let mut session = Session::new(settings, Need::AnyServer).await?;
    session.patience = PATIENCE;
    let mut may_exist = start.is_none();
    let attending = async {
        let run = match start {
            Some(start) => {
                session.locate().await?;
                if let Some(plan) = &start.plan {
                    check_staffing(&session, plan, config.as_ref())?;
                }
                let applied = match config {
                    Some(config) => Some(session.equip(config, start.duty).await?),
                    None => None,
                };
                if let Some(name) = &start.sign_in {
                    output::note("ANTHROPIC_API_KEY is not set, so this run uses your subscription");
                    let bank = bank::find(&mut session, name).await?;
                    sign_in(&mut session, &bank, None).await?;
                }
                may_exist = true;
                start.send(&mut session, applied).await?
            }
            None => runs::get(&mut session, id).await?,
        };
        if start.is_some() && session.is_temporary() && !session.has_worker() && needs_any_worker(&run) {
            session.equip(Config::default(), Duty::Any).await?;
        }
        let watch = session.settings.command_line(&format!("watch {id}"));
        pursue(&mut session, run, start.is_some())
            .await
            .with_context(|| format!("stopped following the run (`{watch}` returns to it)"))
    };
    let result = signals.or(attending).await;
    if result.as_ref().is_err_and(signals::caused) && may_exist {
        say_how_to_return(&session, id);
    }
    signals.or(session.close().map(|()| result)).await
}

/// Whether it has work that a worker with no config can do.
fn needs_any_worker(run: &api::Run) -> bool {
    run.nodes.iter().any(|node| {
        matches!(node.kind.as_str(), "script" | "shell" | "source" | "sink" | "gate" | "transform" | "trigger")
    })
}

fn say_how_to_return(session: &Session, id: RunId) {
    let (state, verb) = match session.host() {
        Some(_) => ("The run is saved. Its server was this command, so it waits for the next one.", "Continue"),
        None if session.has_worker() => ("The run goes on, but without this command's worker.", "Follow"),
        None => ("The run goes on.", "Follow"),
    };
    let command = |name| paint(session.settings.command_line(&format!("{name} {id}"))).cyan();
    output::note(format!("\n{state}\n  {verb:8}  {}\n  Cancel    {}", command("watch"), command("stop")));
}

/// Follows a run, and then each further run of its goal. Returns the last.
async fn pursue(session: &mut Session, mut run: api::Run, mut equipped: bool) -> Result<api::Run> {
    loop {
        run = follow(session, run, &mut equipped).await?;
        if run.goal.is_none() {
            return Ok(run);
        }
        let request = AwaitGoalRequest { run_id: run.id.clone() };
        let goal = session.call(async |client| client.loops().await_goal(request.clone()).await).await?;
        let Some(next) = &goal.next_run_id else { return Ok(api::Run { goal: Some(goal), ..run }) };
        output::note(format!("the goal is not met after run {} of at most {}\n", goal.number, goal.max_runs));
        run = runs::get(session, next).await?;
    }
}

async fn follow(session: &mut Session, run: api::Run, equipped: &mut bool) -> Result<api::Run> {
    let mut progress = Progress::new(&run);
    let mut request = WatchRunRequest { run_id: run.id.clone(), since_seq: 0 };
    let mut chatter = Chatter::of(&run.id);
    let mut frames = interval(FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
    'run: loop {
        let mut events = session.call(async |client| client.runs().watch_run(request.clone()).await).await?;
        chatter.listen(session).await?;
        // A watcher that has become the server is all that the run has.
        if run.ended_at.is_none() && session.host().is_some() && !std::mem::replace(equipped, true) {
            match session.settings.load_config()? {
                Some(config) => drop(session.equip(config, Duty::Any).await?),
                None if needs_any_worker(&run) => drop(session.equip(Config::default(), Duty::Any).await?),
                None => output::note("there is no muster.toml here, so no worker runs; name the config with --config"),
            }
        }
        loop {
            tokio::select! {
                event = events.message() => match event {
                    Ok(Some(event)) => {
                        progress.record(&event);
                        request.since_seq = event.seq;
                        if event.r#type == "run.ended" {
                            break 'run;
                        }
                    }
                    Err(status) if !Session::may_pass(&status) => return Err(exit::refusal(&status)),
                    Ok(None) | Err(_) => break,
                },
                said = chatter.next() => progress.say(&said),
                _ = frames.tick() => progress.tick(),
                error = session.worker_failure() => return Err(error),
            }
        }
        progress.clear();
        frames.tick().await;
    }
    chatter.finish(session, &mut progress).await?;
    progress.clear();
    let run = runs::get(session, &run.id).await?;
    progress.finish(&run);
    Ok(run)
}
