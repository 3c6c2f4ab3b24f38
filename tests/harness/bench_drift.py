"""Changes by hand: how soon one is repaired, and what the calls that need no repair cost."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import deploy, events, trail
from harness.bench_verdict import Verdict
from harness.bench_workloads import LATENCY
from harness.local_aws import LocalAws
from harness.sample_cluster import ENFORCE, SampleCluster, stack_parameters
from rig import Json, RigError
from rig.proxy import count

SECONDS = 2
_REPAIRS = 5
_SERVICES = 20
_SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "10.0.0.0/8"}]}


def repairs(scratch: Path, logs: Path) -> Iterator[Verdict]:
    """From the event on the bus to EC2's answer, with the stack's default waits."""
    with ExitStack() as cleanup:
        aws = LocalAws(scratch, cleanup)
        aws.logs = logs
        cluster = SampleCluster(aws)
        stack = deploy.by_cloudformation(aws.site, stack_parameters(cluster) | ENFORCE)
        nodes = [events.node(cluster.machines[name]) for name in ("node-1", "node-2")]
        services = [events.service(f"web-{n}", {80: 30000 + n}) for n in range(_SERVICES)]
        stack.put(*events.listing(services, nodes))
        stack.rest(300)
        own = trail.of_own_writes(aws, stack)
        aws.delay(LATENCY)

        def seconds_to_repair(balancer: Json) -> float:
            event = trail.close_port(aws, "admin", balancer["SecurityGroups"][0], 80)
            aws.calls.clear()
            started = time.monotonic()
            stack.play(event)
            writes = [call for call in aws.calls if call.cloud and call.mutating]
            if len(writes) != 1 or writes[0].error or not writes[0].end:
                raise RigError(f"the repair was not one write: {aws.writes()}")
            return writes[0].end - started

        def cost(title: str, *sent: Json) -> Json:
            aws.calls.clear()
            stack.play(*sent)
            made = count(aws.calls)
            print(f"  {title:44}{len(sent):7}{made['reads']:6}{made['writes']:7}{made['other']:6}")
            return made

        def opening(group: str) -> Json:
            request = {"GroupId": cluster.resource(group), "IpPermissions": [_SSH]}
            return trail.by_hand(aws, "admin", "ec2.authorize_security_group_ingress", **request)

        balancers = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
        seconds = [seconds_to_repair(balancer) for balancer in balancers[:_REPAIRS]]
        print("\nSeconds until a revoked rule is back:", *(f"{each:.2f}" for each in seconds))

        title = f"CloudTrail's events, beside {_SERVICES} Services"
        print(f"\n{title:46}{'events':>7}{'reads':>6}{'writes':>7}{'other':>6}")
        costs = [
            cost("elbow's own calls", *own),
            cost("a rule in someone else's group", opening("sg:vpn")),
            cost("someone else's rule in the nodes' group", opening("sg:nodes")),
        ]
        print("Reads and writes go to EC2 and ELB, and the other calls to the stack's own parts.")
        aws.expect_no_denials()
    what = f"a CloudTrail event leads to its repair: seconds, median of {_REPAIRS}"
    yield Verdict(what, statistics.median(seconds), SECONDS)
    writes = sum(made["writes"] for made in costs)
    yield Verdict("elbow's own calls, and those about others' resources: writes", writes, 0)
