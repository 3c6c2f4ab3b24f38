"""Asks AWS directly what elbow has to assume. The load balancers made here are internal."""

import time
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Network

from live import LiveError, facts, say, view
from live.account import AWS_ERRORS
from live.facts import Answer, Fact, Finding, Verdict, ask
from live.network_experiments import NetworkLab
from live.role import assume_new_role
from live.run import Run
from live.scratch import Scratch
from rig import Json


def conduct(run: Run, scratch: Scratch, client: IPv4Network, findings: dict[Fact, Finding]) -> None:
    """Adds to `findings` as it goes. An experiment that breaks settles nothing, and stops none."""
    say("\n== Experiments on AWS itself")
    try:
        lab = _Lab(run, scratch)
    except (LiveError, *AWS_ERRORS) as error:
        for fact in set(Fact) - {Fact.EVENT_SOURCE}:
            findings[fact] = Finding(Verdict.UNKNOWN, f"the experiments could not start: {error}")
        return
    network = NetworkLab(run, scratch, client)
    # In this order: the deletions wait until the role's policy counts, which the others rely on.
    for fact, experiment in (
        (Fact.GONE_GROUP, lab.delete_a_security_group_twice),
        (Fact.GONE_TARGETS, lab.delete_a_target_group_twice),
        (Fact.INSTANCE_CHECK, lab.switch_an_instance_check),
        (Fact.INTERFACE_CHECK, lab.switch_an_interface_check),
        (Fact.ZONES, lab.create_balancers),
        (Fact.SLOW_TAGS, lab.write_to_a_new_balancer),
        (Fact.MIXED_TAGS, lab.describe_mixed_tags),
        (Fact.OUTSIDE_ZONE, network.deregister_an_outside_target),
        (Fact.OWN_TABLE, network.route_from_each_table),
        (Fact.OLD_GROUP, network.move_a_listener),
        (Fact.PRIVATE_LINK, network.omit_the_private_link_switch),
        (Fact.SOURCE_NAT, network.omit_source_nat),
    ):
        say(f"   test  {fact.value}")
        try:
            findings[fact] = experiment()
        except (LiveError, *AWS_ERRORS) as error:
            findings[fact] = Finding(Verdict.UNKNOWN, f"the experiment broke: {error}")


class _Lab:
    """The caller prepares each experiment, and the role makes the call in question."""

    def __init__(self, run: Run, scratch: Scratch) -> None:
        self._run, self._scratch = run, scratch
        self._ec2, self._elb, self._elbv2 = map(run.account.client, ("ec2", "elb", "elbv2"))
        self._instance = scratch.machines["node-2"].instance_id  # The story ends the other.
        self._interface = scratch.interface("node-2")
        self._ec2.create_tags(Resources=[self._interface], Tags=run.tags())
        credentials = assume_new_role(run)
        self._role = {s: run.account.client_as(s, credentials) for s in ("ec2", "elb", "elbv2")}
        self._ec2_policy_counts = False

    def delete_a_security_group_twice(self) -> Finding:
        group = self._scratch.add_group(f"{self._run.name}-gone", {})
        first, second = self._twice(partial(self._role["ec2"].delete_security_group, GroupId=group))
        self._ec2_policy_counts = first.allowed
        return facts.judge_gone(first, second)

    def delete_a_target_group_twice(self) -> Finding:
        arn = self._add_target_group("gone")
        delete = partial(self._role["elbv2"].delete_target_group, TargetGroupArn=arn)
        return facts.judge_gone(*self._twice(delete))

    def switch_an_instance_check(self) -> Finding:
        modify = self._role["ec2"].modify_instance_attribute
        return self._switch(partial(modify, InstanceId=self._instance))

    def switch_an_interface_check(self) -> Finding:
        modify = self._role["ec2"].modify_network_interface_attribute
        return self._switch(partial(modify, NetworkInterfaceId=self._interface))

    def create_balancers(self) -> Finding:
        classic = ask(self._role["elb"].create_load_balancer, **self._classic("zones"))
        network = ask(self._role["elbv2"].create_load_balancer, **self._network())
        return facts.judge_zones(classic, network)

    def write_to_a_new_balancer(self) -> Finding:
        request = self._classic("tags")
        self._elb.create_load_balancer(**request)
        created, denied_seconds = time.monotonic(), 0.0
        check = {"Target": "TCP:80", "Interval": 30, "Timeout": 5}
        check |= {"HealthyThreshold": 2, "UnhealthyThreshold": 2}
        for _ in self._run.attempts(minutes=8):
            answer = ask(
                self._role["elb"].configure_health_check,
                LoadBalancerName=request["LoadBalancerName"],
                HealthCheck=check,
            )
            if answer.denied:
                denied_seconds = time.monotonic() - created
            elif not answer.code.endswith("NotFound"):
                break
        return facts.judge_slow_tags(denied_seconds, answer)

    def describe_mixed_tags(self) -> Finding:
        request = self._network()
        existing = view.v2_balancers(self._run.account, self._scratch.vpc_id)
        balancers = [each for each in existing if each["LoadBalancerName"] == request["Name"]]
        [balancer] = balancers or self._elbv2.create_load_balancer(**request)["LoadBalancers"]
        arns = [balancer["LoadBalancerArn"], self._add_target_group("mixed")]
        self._run.pause(15)
        apart = [ask(self._elbv2.describe_tags, ResourceArns=[arn]) for arn in arns]
        return facts.judge_mixed_tags(apart, ask(self._elbv2.describe_tags, ResourceArns=arns))

    def _twice(self, delete: Callable[[], object]) -> tuple[Answer, Answer]:
        for _ in self._run.attempts(minutes=5):  # until the policy and the new tag count
            first = ask(delete)
            if not first.denied and not first.code.endswith("NotFound"):
                break
        self._run.pause(60)  # for AWS to forget the tag
        return first, ask(delete)

    def _switch(self, modify: Callable[..., object]) -> Finding:
        if not self._ec2_policy_counts:
            raise LiveError("EC2 let the role do nothing, so a denial would prove nothing")
        off = ask(modify, SourceDestCheck={"Value": False})
        return facts.judge_source_check(off, ask(modify, SourceDestCheck={"Value": True}))

    def _add_target_group(self, suffix: str) -> str:
        [group] = self._elbv2.create_target_group(
            Name=f"{self._run.name}-{suffix}",
            Protocol="TCP",
            Port=80,
            VpcId=self._scratch.vpc_id,
            Tags=self._run.tags(),
        )["TargetGroups"]
        return str(group["TargetGroupArn"])

    def _classic(self, suffix: str) -> Json:
        return self._internal() | {
            "LoadBalancerName": f"{self._run.name}-{suffix}",
            "Listeners": [{"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 80}],
            "SecurityGroups": [self._scratch.masters_group],
        }

    def _network(self) -> Json:
        return self._internal() | {"Name": f"{self._run.name}-network", "Type": "network"}

    def _internal(self) -> Json:
        subnets = [subnet.id for subnet in self._scratch.subnets]
        return {"Scheme": "internal", "Subnets": subnets, "Tags": self._run.tags()}
