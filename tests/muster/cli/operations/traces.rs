//! What an OTLP receiver is sent.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::{finished_run, scan_fix_verify, stop};
use crate::support::{Collector, Process, Project, Span};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const TWO_PASSES: &str = "\
run completed
  node scan completed
    call done
      attempt
  node fix completed
    pass 1 rejected
      turn done
        attempt
      verify done
        attempt
    pass 2 accepted
      turn done
        attempt
      verify done
        attempt
    deliver done
      attempt
";

fn export(project: &mut Project, protocol: &str) -> Collector {
    let collector = Collector::start();
    project.env.insert("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.clone().into());
    project.env.insert("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into());
    project.env.insert("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=let-me-in".into());
    project.env.insert("TRACEPARENT", format!("00-{TRACE}-{CALLER}-01").into());
    collector
}

/// `span` and what is under it, without the calls that attempts make.
fn tree(spans: &[Span], span: &Span, indent: &str) -> String {
    let outcome = span.attributes.get("muster.outcome").map(|outcome| format!(" {outcome}")).unwrap_or_default();
    let mut children: Vec<_> = spans.iter().filter(|each| each.parent == span.id && !each.name.contains('/')).collect();
    children.sort_by_key(|child| child.nanos);
    let children: String = children.iter().map(|child| tree(spans, child, &format!("{indent}  "))).collect();
    format!("{indent}{}{outcome}\n{children}", span.name)
}

#[track_caller]
fn assert_one_trace_of_two_passes(spans: &[Span], service: &str) {
    let ids: BTreeSet<_> = spans.iter().map(|span| span.id.as_str()).collect();
    assert_eq!(ids.len(), spans.len(), "a span came twice: {spans:#?}");
    for span in spans {
        assert!(span.trace == TRACE && (span.parent == CALLER || ids.contains(span.parent.as_str())), "{span:#?}");
        assert_eq!((span.key.as_str(), span.attributes["service.name"].as_str()), ("let-me-in", service));
        for private in ["a-token-for-the-tests", "Fix what", "answer is wrong", "expected 42", "finished turn"] {
            assert!(!span.text.contains(private), "{span:#?}");
        }
    }
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    let (start, run, first, second) = (named("RunService/StartRun"), named("run"), named("pass 1"), named("pass 2"));
    assert_eq!((start.parent.as_str(), &run.parent), (CALLER, &start.id));
    assert_eq!(tree(spans, run, ""), TWO_PASSES);
    let times = [run.nanos.0, first.nanos.0, first.nanos.1, second.nanos.0, second.nanos.1, run.nanos.1];
    assert!(times.is_sorted() && first.nanos.0 < first.nanos.1 && !run.failed, "{times:?}");
}

#[tokio::test]
async fn a_job_of_two_passes_is_one_trace_under_its_caller_by_the_time_that_the_command_ends() {
    let (mut project, _) = scan_fix_verify().await;
    let collector = export(&mut project, "http/protobuf");
    // Only the exit can send them.
    project.env.insert("OTEL_BSP_SCHEDULE_DELAY", "3600000".into());
    finished_run(&project).await;
    assert_one_trace_of_two_passes(&collector.spans(), "muster");
}

#[tokio::test]
async fn the_trace_stays_whole_when_the_server_is_killed_in_the_second_pass() {
    let (mut project, _) = scan_fix_verify().await;
    let collector = export(&mut project, "grpc");
    project.env.insert("OTEL_SERVICE_NAME", "fleet".into());
    project.write("none.toml", "");
    let mut server = project.serve(&["--config", "none.toml", "--lease", "1h"]).await;
    let worker = project.worker(&server, &[]).await;
    let id = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
    assert_eq!(collector.span("pass 1").await.attributes["muster.run.id"], id);
    super::draining::second_turn(&project, &server, &id).await;
    server.kill().await;
    server.restart().await;
    project.open_gate("second-turn");
    project.muster(&["watch", &id]).await.exits(0);
    worker.signal(Signal::TERM);
    worker.finish().await.exits(0);
    stop(server).await;
    assert_one_trace_of_two_passes(&collector.spans(), "fleet");
}

#[tokio::test]
async fn the_variables_decide_what_is_traced_and_no_collector_can_fail_a_run() {
    let (mut project, _) = scan_fix_verify().await;
    let collector = export(&mut project, "http/protobuf");
    let run = async |variables: &[(&str, &str)]| {
        let mut command = project.command(&["run", "scan.yaml", "--var", "word=one"]);
        Process::start(command.envs(variables.iter().copied())).finish().await
    };
    run(&[("OTEL_SDK_DISABLED", "true")]).await.exits(0);
    run(&[("TRACEPARENT", &format!("00-{TRACE}-{CALLER}-00"))]).await.exits(0);
    run(&[("TRACEPARENT", ""), ("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0")])
        .await
        .exits(0);
    run(&[("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]).await.exits(0).said("must be grpc or http/protobuf");
    let refusing = format!("{}/refusing", collector.url);
    let refused = run(&[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &refusing), ("MUSTER_LOG", "warn")]).await;
    refused.exits(0).said("cannot send traces");
    assert!(collector.spans().is_empty(), "{:#?}", collector.spans());

    // With no caller's trace, a run has one of its own.
    project.script("scan.sh", "echo private words >&2; exit 1");
    run(&[("TRACEPARENT", "nonsense")]).await.exits(1);
    let (spans, root) = (collector.spans(), collector.span("run").await);
    assert_eq!(tree(&spans, &root, ""), "run failed\n  node scan failed\n    call failed\n      attempt\n");
    assert!(root.parent.is_empty() && root.failed && root.trace != TRACE, "{root:#?}");
    assert!(spans.iter().all(|span| span.trace == root.trace && !span.text.contains("private words")), "{spans:#?}");

    project.env.insert("OTEL_EXPORTER_OTLP_ENDPOINT", "no-scheme".into());
    let refused = project.muster(&["serve", "--listen", "127.0.0.1:0"]).await;
    refused.exits(2).said("OTEL_EXPORTER_OTLP_ENDPOINT must start with http");
}

mod full {
    use super::*;

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn a_run_that_one_replica_starts_and_another_carries_out_is_one_trace() {
        let (mut project, _) = scan_fix_verify().await;
        let collector = export(&mut project, "grpc");
        project.write("none.toml", "");
        project.open_gate("second-turn");
        let args = ["--config", "none.toml", "--lease", "1h"];
        let first = project.serve(&args).await;
        let id = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
        let second = project.serve(&args).await;
        let worker = project.worker(&second, &[]).await;
        first.event(&id, |event| event.r#type == "run.ended").await;
        worker.signal(Signal::TERM);
        worker.finish().await.exits(0);
        stop(first).await;
        stop(second).await;
        assert_one_trace_of_two_passes(&collector.spans(), "muster");
    }
}
