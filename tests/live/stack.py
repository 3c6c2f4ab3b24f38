"""The deployed stack, as the relay and an administrator use it: events in, results out."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass

from harness.ministack import SENT_BY_AWS
from harness.template import logical_id
from live import LiveError, say
from live.account import AWS_ERRORS
from live.run import Run
from rig import Json

_RESULT_KINDS = {
    "Service Changed": "Service",
    "Ingress Changed": "Ingress",
    "Node Changed": "Node",
    "Route Needed": "Route",
    "Pod Targets Changed": "Pods",
    "Cluster Snapshot": "Snapshot",
    "API Load Balancer Changed": "ApiLoadBalancer",
}
_RESEND_SECONDS = 60
_ROUTINE = re.compile(r'^(INIT_START|START|END|REPORT) |"_aws":')  # Lambda's lines, and metrics


@dataclass(frozen=True)
class _Question:
    """What a result must hold to be the answer to an event."""

    kind: str
    uid: str | None
    version: str | None

    @staticmethod
    def of(event: Json) -> "_Question":
        kind, detail = _RESULT_KINDS[event["detail-type"]], event["detail"]
        if metadata := detail.get("object", {}).get("metadata"):
            return _Question(kind, metadata["uid"], metadata["resourceVersion"])
        uid = detail.get("ingress", detail.get("service", {})).get("uid")
        return _Question(kind, uid, str(detail["sequence"]) if "sequence" in detail else None)

    def is_answered_by(self, result: Json) -> bool:
        return (
            result["kind"] == self.kind
            and self.uid in (None, result["uid"])
            and self.version in (None, str(result.get("resourceVersion")))
        )


class Stack:
    def __init__(self, run: Run) -> None:
        self._run, self._account = run, run.account
        self.has_answered = False
        cloudformation = run.account.client("cloudformation")
        [stack] = cloudformation.describe_stacks(StackName=run.name)["Stacks"]
        self._outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
        resources = cloudformation.describe_stack_resources(StackName=run.name)["StackResources"]
        self._resources = {r["LogicalResourceId"]: r["PhysicalResourceId"] for r in resources}

    def publish(self, event: Json, outcome: str = "ready") -> Json:
        """Send an event until its result has this outcome, and give that result.

        A failure is not final: a new role, or a new load balancer's tag, can take minutes to count.
        """
        question, said, resend_at = _Question.of(event), "nothing", 0.0
        for _ in self._run.attempts(minutes=15):
            if time.monotonic() >= resend_at:
                self._put(event, EventBusName=self._outputs["EventBusName"])
                resend_at = time.monotonic() + _RESEND_SECONDS
            for result in filter(question.is_answered_by, self._take_results()):
                if _describe(result) != said:
                    said = _describe(result)
                    say(f"   said  {said}")
                if result["outcome"] == outcome:
                    return result
                if result["outcome"] == "refused":
                    raise LiveError(f"elbow refused a {event['detail-type']} event: {said}")
        raise LiveError(
            f"a {event['detail-type']} event never had the result {outcome}; elbow said {said}"
        )

    def speak_for_local_ec2(self, event: Json) -> None:
        """The local EC2 sends no events. AWS's own does, and lets no one else."""
        if self._account.rehearsal:
            self._put(event, EventBusName="default", TraceHeader=SENT_BY_AWS)

    def writes_for(self, function: str, event: Json) -> list[str]:
        """Invoke a function until it is done with an event, and give the writes that it made."""
        name, writes = self._resources[logical_id(function, "Function")], []
        for _ in self._run.attempts(minutes=3):
            reply = self._account.client("lambda").invoke(
                FunctionName=name, Payload=json.dumps(event)
            )
            answer = json.load(reply["Payload"])
            if "FunctionError" in reply:
                raise LiveError(f"{function} failed: {answer}")
            if failed := [r for r in answer["results"] if r["outcome"] in ("failed", "refused")]:
                raise LiveError(f"{function} said {_describe(failed[0])}")
            writes += answer["actions"]
            if answer["outcome"] == "done":
                return writes
        raise LiveError(f"{function} still waits for {answer['waiting']}")

    def dead_letters(self) -> int:
        count = "ApproximateNumberOfMessages"
        queue = self._account.client("sqs").get_queue_attributes(
            QueueUrl=self._outputs["DeadLetterQueueUrl"], AttributeNames=[count]
        )
        return int(queue["Attributes"][count])

    def show_log(self) -> None:
        """The log group goes with the stack, so this is the last chance to read it."""
        self._run.pause(15)  # for the last lines to arrive
        with suppress(*AWS_ERRORS):
            events = self._account.listing(
                "logs", "filter_log_events", "events", logGroupName=self._outputs["LogGroupName"]
            )
            lines = [event["message"].strip() for event in events]
            say("\n== The end of the functions' log")
            for line in [line for line in lines if not _ROUTINE.search(line)][-40:]:
                say(f"   {line}")

    def _put(self, event: Json, **fields: str) -> None:
        entry = {
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Detail": json.dumps(event["detail"]),
            "Time": event["time"],
        }
        answer = self._account.client("events").put_events(Entries=[entry | fields])
        if answer["FailedEntryCount"]:
            raise LiveError(f"bus {fields['EventBusName']} refused an event: {answer['Entries']}")

    def _take_results(self) -> list[Json]:
        sqs, url, results = self._account.client("sqs"), self._outputs["StatusQueueUrl"], []
        wait = 0 if self._account.rehearsal else 1  # On AWS, only a long poll asks every server.
        request = {"QueueUrl": url, "MaxNumberOfMessages": 10, "WaitTimeSeconds": wait}
        while messages := sqs.receive_message(**request).get("Messages"):
            self.has_answered = True
            for message in messages:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
                results.append(json.loads(message["Body"])["detail"])
        return results


def _describe(result: Json) -> str:
    words = (result.get(key) for key in ("kind", "name", "outcome", "hostname"))
    messages = (f"{m['severity']}: {m['text']}" for m in result.get("messages", []))
    return "\n           ".join([" ".join(filter(None, words)), *messages])
