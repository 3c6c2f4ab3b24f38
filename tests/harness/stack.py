"""A deployed stack: events in; answers, results, logs and the table out."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from harness import ACCOUNT, FUNCTIONS
from harness.events import scheduled
from harness.ministack import SENT_BY_AWS, Ministack
from harness.process import wait_for
from harness.template import POD_QUEUE, logical_id
from harness.trust import one_root
from rig import Json, RigError, clients
from rig.host import REGION

_CLOUD_SERVICES = ("EC2", "ELASTIC_LOAD_BALANCING", "ELASTIC_LOAD_BALANCING_V2", "AUTO_SCALING")
_HURRY_SECONDS = 1  # a message has only so many deliveries


class FunctionError(RigError):
    """An invocation ended in a Lambda error."""


_client = cache(clients.client)


@dataclass(frozen=True)
class Site:
    """Where a stack is deployed, and where its programs send their calls and their output."""

    ministack: Ministack
    cloud_url: str  # EC2, ELB and Auto Scaling
    stack_url: str  # every other service: ministack, or a proxy in front of it
    log: Callable[[str], Path]
    deployed: Callable[[], None] = lambda: None  # told when a stack is made or updated

    def client(self, service: str) -> Any:
        """A boto3 client of ministack, whose calls are neither recorded nor disturbed."""
        return _client(service, self.ministack.url)

    def environment(self, caller: str) -> dict[str, str]:
        """What points a program at this AWS. `caller` names it in the record of calls."""
        return {
            "AWS_ACCESS_KEY_ID": caller,
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.stack_url,
            **{f"AWS_ENDPOINT_URL_{service}": self.cloud_url for service in _CLOUD_SERVICES},
            **one_root(),
        }


class Stack:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        cloudformation = site.client("cloudformation")
        [stack] = cloudformation.describe_stacks(StackName=name)["Stacks"]
        self.outputs: dict[str, str] = {o["OutputKey"]: o["OutputValue"] for o in stack["Outputs"]}
        self.resources: dict[str, str] = {
            resource["LogicalResourceId"]: resource["PhysicalResourceId"]
            for resource in cloudformation.describe_stack_resources(StackName=name)[
                "StackResources"
            ]
        }
        self.queues: tuple[str, ...] = tuple(
            each for each in (*FUNCTIONS, POD_QUEUE) if logical_id(each, "QueueUrl") in self.outputs
        )
        self._lambda = site.client("lambda")  # made now, because threads may call `invoke`

    # Through the bus and the queues

    def play(self, *events: Json) -> list[Json]:
        """Put events, wait for rest, and give the results."""
        self.put(*events)
        self.rest()
        return self.results()

    def put(self, *events: Json) -> None:
        """Put events on elbow's bus, or on the default bus if they are AWS's."""
        entries = [self._entry(event) for event in events]
        for start in range(0, len(entries), 10):
            answer = self.site.client("events").put_events(Entries=entries[start : start + 10])
            if answer["FailedEntryCount"]:
                raise RigError(f"PutEvents failed: {answer['Entries']}")

    def send(self, function: str, body: Json | str) -> None:
        """Put a message, which may be any text, straight on a function's queue or on `pod`."""
        self._sqs.send_message(QueueUrl=self.queue_url(function), MessageBody=_text(body))

    def sweep(self) -> list[Json]:
        """Run a scheduled sweep and all that it asks for, and give the results."""
        self.send("sweep", scheduled())
        return self.play()

    def watch(self) -> Json:
        """Fire WatchRule, wait for rest, and give the watch's line of metrics. Results stay."""
        self.site.ministack.watch()
        self.rest()
        return self.last_metrics("sweep")

    def rest(self, seconds: float = 60) -> None:
        """Wait until no function runs and none has a message, even a deferred one."""
        self.site.ministack.wait_until_at_rest(seconds)

    def hurry(self) -> None:
        """As `rest`, but a deferred message comes back as soon as no function runs."""
        ministack = self.site.ministack

        def at_rest() -> bool:
            if ministack.at_rest():
                return True
            time.sleep(_HURRY_SECONDS)
            if not ministack.running():
                ministack.hurry()
            return False

        wait_for("the functions to come to rest", at_rest)

    def pause(self, paused: bool = True, queues: Sequence[str] = ()) -> None:
        """Leave messages on these queues or on all, or go on delivering them."""
        for queue in queues or self.queues:
            part = "QueueMapping" if queue == POD_QUEUE else "FunctionQueue"
            mapping = self.resources[logical_id(queue, part)]
            self._lambda.update_event_source_mapping(UUID=mapping, Enabled=not paused)

    def results(self) -> list[Json]:
        """Take the details of the Reconcile Results that are on the status queue."""
        return [json.loads(body)["detail"] for body in self.take(self.outputs["StatusQueueUrl"])]

    def dead_letters(self) -> list[str]:
        return self.take(self.outputs["DeadLetterQueueUrl"])

    def take(self, url: str) -> list[str]:
        """Remove the visible messages from a queue, and give their bodies."""
        bodies = []
        receive = self._sqs.receive_message
        while messages := receive(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
            for message in messages:
                self._sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
                bodies.append(message["Body"])
        return bodies

    def queue_url(self, function: str) -> str:
        return self.outputs[logical_id(function, "QueueUrl")]

    # Straight to a function

    def invoke(self, function: str, event: object) -> Json:
        """The function's answer to a bare event. Raises FunctionError for a Lambda error."""
        answer = self._lambda.invoke(
            FunctionName=self.resources[logical_id(function, "Function")], Payload=json.dumps(event)
        )
        payload: Json = json.load(answer["Payload"])
        if "FunctionError" in answer:
            raise FunctionError(f"{function}: {payload}")
        return payload

    def invoke_batch(self, function: str, *bodies: Json | str) -> list[int]:
        """Invoke with an SQS batch, and give the positions of the messages that failed.

        `pod` invokes instance-launched, with a batch from the pods' queue.
        """
        queue = self.queue_url(function).rpartition("/")[2]
        function = "instance-launched" if function == POD_QUEUE else function
        records = [
            {
                "messageId": str(uuid.uuid4()),
                "receiptHandle": "never-received",
                "body": _text(body),
                "attributes": {"ApproximateReceiveCount": "1"},
                "messageAttributes": {},
                "eventSource": "aws:sqs",
                "eventSourceARN": f"arn:aws:sqs:{REGION}:{ACCOUNT}:{queue}",
                "awsRegion": REGION,
            }
            for body in bodies
        ]
        ids = [record["messageId"] for record in records]
        failures = self.invoke(function, {"Records": records})["batchItemFailures"]
        return sorted(ids.index(failure["itemIdentifier"]) for failure in failures)

    # What it has written down

    def logs(self, function: str) -> list[Json]:
        """A function's log so far. A line that is not JSON, such as a panic, is {"text": line}."""
        path = self.site.log(function)
        lines = path.read_text().splitlines() if path.exists() else []
        return [json.loads(line) if line.startswith("{") else {"text": line} for line in lines]

    def metrics(self, function: str) -> Counter[str]:
        """The sum of each metric that a function has declared in its log so far."""
        totals: Counter[str] = Counter()
        for line in self.logs(function):
            for directive in line.get("_aws", {}).get("CloudWatchMetrics", []):
                totals.update({m["Name"]: line[m["Name"]] for m in directive["Metrics"]})
        return totals

    def last_metrics(self, function: str) -> Json:
        """The last line of embedded metrics in a function's log."""
        return [line for line in self.logs(function) if "_aws" in line][-1]

    def items(self) -> list[Json]:
        """The whole table, in DynamoDB's JSON."""
        scan = self.site.client("dynamodb").get_paginator("scan")
        pages = scan.paginate(TableName=self.outputs["TableName"])
        return [item for page in pages for item in page["Items"]]

    def put_items(self, items: Iterable[Json]) -> None:
        for item in items:
            self.site.client("dynamodb").put_item(TableName=self.outputs["TableName"], Item=item)

    def prolong_outages(self, minutes: int = 10) -> None:
        """As if each listener that has no healthy target had lost its last one that much sooner."""
        for item in self.items():
            if item["pk"]["S"] == "balancer":
                body = json.loads(item["body"]["S"])
                for listener in body.get("state", {}).get("checkup", {}).get("listeners", []):
                    if "downSince" in listener:
                        listener["downSince"] -= minutes * 60_000
                self.put_items([item | {"body": {"S": json.dumps(body)}}])

    def settings(self) -> dict[str, str]:
        """The ELBOW_* variables that the stack gives to every function."""
        name = self.resources[logical_id("sweep", "Function")]
        variables = self._lambda.get_function_configuration(FunctionName=name)["Environment"]
        own = ("ELBOW_QUEUE_URL", "ELBOW_ROLE_IDS")
        return {k: v for k, v in variables["Variables"].items() if k not in own}

    @cached_property
    def _sqs(self) -> Any:
        return self.site.client("sqs")

    def _entry(self, event: Json) -> Json:
        from_aws = event["source"].startswith("aws.")
        if event["source"] == "aws.events":
            raise RigError("no rule matches a schedule's event: send it to the sweep's queue")
        return {
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Detail": json.dumps(event["detail"]),
            "Time": event.get("time") or datetime.now(UTC),
            "Resources": event["resources"],
            "EventBusName": "default" if from_aws else self.outputs["EventBusName"],
            **({"TraceHeader": SENT_BY_AWS} if from_aws else {}),
        }


def _text(body: Json | str) -> str:
    return body if isinstance(body, str) else json.dumps(body)
