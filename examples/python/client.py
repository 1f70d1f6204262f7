"""A tool, a verifier and a bank member that carry mission.yaml through three passes.

Start it with ./run, which generates the stubs and starts a server.
"""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from gibson.bank.v1 import bank_pb2
from gibson.component.v1 import component_pb2, component_pb2_grpc
from gibson.harness.v1 import harness_pb2, harness_pb2_grpc
from gibson.job.v1 import job_pb2
from gibson.tool.v1 import tool_pb2
from google.protobuf import json_format
from muster.v1 import run_pb2, run_pb2_grpc, tenant_pb2, tenant_pb2_grpc

Json = dict[str, Any]
Metadata = tuple[tuple[str, str], ...]

SPELLING = {"teh": "the", "recieve": "receive", "seperate": "separate"}
CHANNEL = grpc.insecure_channel(os.environ["MUSTER_SERVER"])
COMPONENTS = component_pb2_grpc.ComponentServiceStub(CHANNEL)
HARNESS = harness_pb2_grpc.HarnessCallbackServiceStub(CHANNEL)


def bearing(token: str) -> Metadata:
    return (("authorization", f"Bearer {token}"),)


def git(*arguments: str) -> str:
    identity = ("-c", "user.name=editor", "-c", "user.email=editor@example.invalid")
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def misspelt(page: Path) -> list[str]:
    return [word for word in page.read_text().split() if word in SPELLING]


def spellcheck(request: Json) -> Json:
    return {"findings": [{"title": word} for word in misspelt(Path("upstream/site", request["file"]))]}


def proofread(question: Json) -> Json:
    """An external member keeps its commits, so its verifier reads its checkout."""
    left = misspelt(Path(question["job_id"], "page.txt"))
    return {"pass": not left, "score": 1 - len(left) / len(SPELLING), "report": " ".join(left)}


def serve_tool(name: str, token: Metadata, tool: Callable[[Json], Json]) -> None:
    """Polls count as heartbeats. A tool that takes longer than a lease must send those too."""
    registration = component_pb2.RegisterComponentRequest(kind="tool", name=name)
    instance = COMPONENTS.RegisterComponent(registration, metadata=token).instance_id
    while True:
        work = COMPONENTS.PollWork(component_pb2.PollWorkRequest(instance_id=instance), metadata=token)
        if work.work_id:
            request = json_format.Parse(work.payload, tool_pb2.ExecuteRequest(), ignore_unknown_fields=True)
            response = tool_pb2.ExecuteResponse(output_json=json.dumps(tool(json.loads(request.input_json))))
            result = json_format.MessageToJson(response).encode()
            COMPONENTS.SubmitResult(
                component_pb2.SubmitResultRequest(work_id=work.work_id, result=result), metadata=token
            )


class Editor:
    """A member that fixes one word in each turn."""

    def __init__(self, member_id: str, grant: Metadata) -> None:
        self.member_id = member_id
        self.grant = grant

    def pull(self) -> None:
        status = bank_pb2.MemberStatus(state=bank_pb2.MEMBER_STATE_IDLE, cap=1)
        heartbeat = component_pb2.HeartbeatRequest(instance_id=self.member_id, member=status)
        while True:
            COMPONENTS.Heartbeat(heartbeat, metadata=self.grant)
            pulled = HARNESS.PullJob(harness_pb2.PullJobRequest(), metadata=self.grant)
            if pulled.HasField("job"):
                job, repository = pulled.job, pulled.job.spec.repositories[0]
                forge = job.spec.context[f"connector.{repository.connector_ref}.base_url"].string_value
                git("clone", "--quiet", f"{forge}/{repository.project}", job.id)
                self.turn(job.id, job.spec.goal)
            time.sleep(1)

    def follow(self) -> None:
        for item in HARNESS.SubscribeInput(harness_pb2.SubscribeInputRequest(), metadata=self.grant):
            if item.input.kind == job_pb2.INPUT_KIND_WRAP_UP:
                self.deliver(item.input.job_id)
            else:
                self.turn(item.input.job_id, item.input.message)

    def turn(self, job_id: str, message: str) -> None:
        self.report(job_id, job_pb2.JOB_STATE_WORKING)
        word = next(word for word in SPELLING if word in message)
        page = Path(job_id, "page.txt")
        page.write_text(page.read_text().replace(word, SPELLING[word]))
        git("-C", job_id, "commit", "--quiet", "--all", "--message", f"Spell {SPELLING[word]}")
        self.report(job_id, job_pb2.JOB_STATE_WAITING)

    def deliver(self, job_id: str) -> None:
        branch = f"job/{job_id}"
        git("-C", job_id, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        pushed = job_pb2.Deliverable(
            kind=job_pb2.DELIVERABLE_KIND_PUSH_BRANCH, ref=branch, commit=git("-C", job_id, "rev-parse", "HEAD")
        )
        request = harness_pb2.ReportDeliverableRequest(job_id=job_id, deliverable=pushed)
        HARNESS.ReportDeliverable(request, metadata=self.grant)

    def report(self, job_id: str, state: "job_pb2.JobState.ValueType") -> None:
        HARNESS.ReportJobState(harness_pb2.ReportJobStateRequest(job_id=job_id, state=state), metadata=self.grant)


def main() -> None:
    Path("upstream/site").mkdir(parents=True, exist_ok=True)
    Path("upstream/site/page.txt").write_text("We recieve teh post in a seperate box\n")
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Add a page"]):
        git("-C", "upstream/site", *command)

    admin = bearing(os.environ["MUSTER_TOKEN"])
    tenant = tenant_pb2_grpc.TenantServiceStub(CHANNEL)
    for name, tool in (("spellcheck", spellcheck), ("proofreader", proofread)):
        issued = tenant.IssueToken(tenant_pb2.IssueTokenRequest(subject=f"component/tool/{name}"), metadata=admin)
        threading.Thread(target=serve_tool, args=(name, bearing(issued.token), tool), daemon=True).start()
    added = tenant.AddMember(tenant_pb2.AddMemberRequest(bank="editors"), metadata=admin)
    editor = Editor(added.member_id, bearing(added.grant.token))
    for loop in (editor.pull, editor.follow):
        threading.Thread(target=loop, daemon=True).start()

    runs, run_id = run_pb2_grpc.RunServiceStub(CHANNEL), str(uuid.uuid4())
    runs.StartRun(run_pb2.StartRunRequest(run_id=run_id, name="proofread"), metadata=admin)
    for event in runs.WatchRun(run_pb2.WatchRunRequest(run_id=run_id), metadata=admin, timeout=120):
        print(event.node_id, event.message, file=sys.stderr)
    run = runs.GetRun(run_pb2.GetRunRequest(run_id=run_id), metadata=admin)
    if run.status != "completed":
        sys.exit(run.error)
    job = json.loads(next(node.output_json for node in run.nodes if node.id == "fix"))
    page = git("-C", "upstream/site", "show", f"{job['deliverables'][0]['ref']}:page.txt")
    print(f"{job['verdict']} after {job['passes']} passes: {page}")


if __name__ == "__main__":
    main()
