"""Asks AWS what elbow has to assume of Network load balancers that serve pods.

The caller makes every call, and elbow has no part: nothing made here has the cluster's tag.
"""

from collections.abc import Collection
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from itertools import islice

from live import LiveError, facts, traffic
from live.facts import Finding, ask
from live.pods import IN_VPC, OUTSIDER, POD_PORT
from live.run import Run
from live.scratch import PLAIN_PORT, Scratch
from live.traffic import Listener
from rig import Json

_PRIVATE_LINK = "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"
_SOURCE_NAT = "EnablePrefixForIpv6SourceNat"
_OPEN_PORT, _NEW_GROUP_PORT, _OUTSIDER_PORT = 80, 81, 82  # Only the first admits anyone.
_NODE = OUTSIDER.node  # The story ends the other.
_OUTSIDE_TARGET = {"Id": OUTSIDER.address, "Port": POD_PORT, "AvailabilityZone": "all"}


class NetworkLab:
    def __init__(self, run: Run, scratch: Scratch, client: IPv4Network) -> None:
        self._run, self._scratch, self._client = run, scratch, client
        self._ec2, self._elbv2 = map(run.account.client, ("ec2", "elbv2"))
        self._instance = scratch.machines[_NODE].instance_id

    def deregister_an_outside_target(self) -> Finding:
        group = {"TargetGroupArn": self._add_target_group("outside", "ip", _OUTSIDE_TARGET)}
        self._run.pause(15)
        listed = self._elbv2.describe_target_health(**group)["TargetHealthDescriptions"]
        zones = [each["Target"].get("AvailabilityZone") for each in listed]
        bare = {"Id": OUTSIDER.address, "Port": POD_PORT}
        without = ask(self._elbv2.deregister_targets, **group, Targets=[bare])
        with_zone = ask(self._elbv2.deregister_targets, **group, Targets=[_OUTSIDE_TARGET])
        return facts.judge_outside_zone(zones, without, with_zone)

    def route_from_each_table(self) -> Finding:
        self._ec2.modify_instance_attribute(
            InstanceId=self._instance, SourceDestCheck={"Value": False}
        )
        self._route_to_the_outsider(self._scratch.route_table)
        group = self._add_target_group("routed", "ip", _OUTSIDE_TARGET)
        self._listen(_OUTSIDER_PORT, group)
        before = self._wait_for_health(group, ("healthy", "unhealthy"))
        if before == "unhealthy":  # A new load balancer's first checks may fail for other reasons.
            before = self._wait_for_health(group, ("healthy",), patience=120)
        self._route_to_the_outsider(self._table)
        return facts.judge_own_table(before, self._wait_for_health(group, ("healthy",)))

    def move_a_listener(self) -> Finding:
        """From a node to a pod as elbow does it, once a second listener has had the pod checked."""
        run, pod = self._run, IN_VPC[_NODE]
        old = self._add_target_group("old", "instance", {"Id": self._instance, "Port": PLAIN_PORT})
        new = self._add_target_group("new", "ip", {"Id": pod.address, "Port": POD_PORT})
        moving = self._listen(_OPEN_PORT, old)
        self._listen(_NEW_GROUP_PORT, new)
        for group in (old, new):
            if (state := self._wait_for_health(group, ("healthy",))) != "healthy":
                raise LiveError(f"the target of {group} is {state}")
        listener = Listener(self._balancer["DNSName"], _OPEN_PORT, proxy_version=None)
        has_traffic = not run.account.rehearsal
        if has_traffic:
            traffic.reach_all(listener, self._client, [_NODE], run.attempts(minutes=10))
        self._elbv2.modify_listener(ListenerArn=moving, DefaultActions=_forward(new))
        attempts = run.attempts(minutes=6) if has_traffic else ()
        last = traffic.last_answers(listener, self._client, attempts)
        return facts.judge_old_group(last.get(_NODE), last.get(pod.name))

    def omit_the_private_link_switch(self) -> Finding:
        balancer, change = self._balancer, self._elbv2.set_security_groups
        named = {"LoadBalancerArn": balancer["LoadBalancerArn"]}
        groups = [*balancer["SecurityGroups"], self._scratch.add_group(self._name("empty"), {})]
        self._wait_until_active(balancer)
        change(**named, SecurityGroups=groups[:1], **{_PRIVATE_LINK: "off"})
        self._run.pause(15)
        before = self._read(balancer).get(_PRIVATE_LINK, "on")
        answer = ask(change, **named, SecurityGroups=groups)
        self._run.pause(15)
        after = self._read(balancer).get(_PRIVATE_LINK, "on")
        return facts.judge_omission("off", before, answer, after)

    def omit_source_nat(self) -> Finding:
        first, second = self._add_dual_stack_subnets()
        [balancer] = self._elbv2.create_load_balancer(
            Name=self._name("dual"),
            Type="network",
            Scheme="internal",
            IpAddressType="dualstack",
            Subnets=[first],
            Tags=self._run.tags(),
            **{_SOURCE_NAT: "on"},
        )["LoadBalancers"]
        self._wait_until_active(balancer)
        before = self._read(balancer).get(_SOURCE_NAT, "off")
        arn = balancer["LoadBalancerArn"]
        answer = ask(self._elbv2.set_subnets, LoadBalancerArn=arn, Subnets=[first, second])
        self._run.pause(15)
        after = self._read(balancer).get(_SOURCE_NAT, "off")
        return facts.judge_omission("on", before, answer, after)

    @cached_property
    def _table(self) -> str:
        return self._scratch.add_route_table({})

    @cached_property
    def _balancer(self) -> Json:
        """It is in the node's zone, in a subnet with `_table`, and admits only the client."""
        run, scratch = self._run, self._scratch
        subnet = scratch.add_subnet(2, scratch.subnets[1].zone, self._table, {})
        group = scratch.add_group(self._name("open"), {})
        self._admit(group, _OPEN_PORT, IpRanges=[{"CidrIp": str(self._client)}])
        for port in (POD_PORT, PLAIN_PORT):
            self._admit(scratch.nodes_group, port, UserIdGroupPairs=[{"GroupId": group}])
        run.pause(15)  # ELB learns of a new subnet and group late.
        [balancer] = self._elbv2.create_load_balancer(
            Name=self._name("open"),
            Type="network",
            Scheme="internet-facing",
            Subnets=[subnet.id],
            SecurityGroups=[group],
            Tags=run.tags(),
        )["LoadBalancers"]
        return dict(balancer)

    def _add_dual_stack_subnets(self) -> list[str]:
        """Gives the two scratch subnets IPv6 ranges. No route leads to or from the internet."""
        ec2, scratch = self._ec2, self._scratch
        ec2.associate_vpc_cidr_block(VpcId=scratch.vpc_id, AmazonProvidedIpv6CidrBlock=True)
        for _ in self._run.attempts(minutes=2):
            [vpc] = ec2.describe_vpcs(VpcIds=[scratch.vpc_id])["Vpcs"]
            for each in vpc.get("Ipv6CidrBlockAssociationSet", []):
                if each["Ipv6CidrBlockState"]["State"] == "associated":
                    blocks = islice(IPv6Network(each["Ipv6CidrBlock"]).subnets(new_prefix=64), 2)
                    for subnet, block in zip(scratch.subnets, blocks, strict=True):
                        ec2.associate_subnet_cidr_block(
                            SubnetId=subnet.id, Ipv6CidrBlock=str(block)
                        )
                    self._run.pause(15)
                    return [subnet.id for subnet in scratch.subnets]
        raise LiveError(f"{scratch.vpc_id} got no IPv6 range")

    def _admit(self, group: str, port: int, **source: list[Json]) -> None:
        rule = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, **source}
        self._run.once_visible(
            self._ec2.authorize_security_group_ingress, GroupId=group, IpPermissions=[rule]
        )

    def _route_to_the_outsider(self, table: str) -> None:
        self._ec2.create_route(
            RouteTableId=table,
            DestinationCidrBlock=f"{OUTSIDER.address}/32",
            InstanceId=self._instance,
        )

    def _add_target_group(self, suffix: str, kind: str, target: Json) -> str:
        [group] = self._elbv2.create_target_group(
            Name=self._name(suffix),
            TargetType=kind,
            Protocol="TCP",
            Port=target["Port"],
            VpcId=self._scratch.vpc_id,
            HealthCheckIntervalSeconds=10,
            HealthyThresholdCount=2,
            UnhealthyThresholdCount=2,
            Tags=self._run.tags(),
        )["TargetGroups"]
        arn = str(group["TargetGroupArn"])
        self._run.once_visible(self._elbv2.register_targets, TargetGroupArn=arn, Targets=[target])
        return arn

    def _listen(self, port: int, group: str) -> str:
        self._wait_until_active(self._balancer)
        [listener] = self._elbv2.create_listener(
            LoadBalancerArn=self._balancer["LoadBalancerArn"],
            Protocol="TCP",
            Port=port,
            DefaultActions=_forward(group),
        )["Listeners"]
        return str(listener["ListenerArn"])

    def _wait_for_health(self, group: str, wanted: Collection[str], patience: int = 480) -> str:
        """The state of its one target, once that is a wanted one or `patience` seconds are over."""
        for _ in range(patience // 15):
            found = self._elbv2.describe_target_health(TargetGroupArn=group)
            states = [each["TargetHealth"]["State"] for each in found["TargetHealthDescriptions"]]
            if (state := str(states[0]) if states else "not listed") in wanted:
                break
            self._run.pause(15)
        return state

    def _wait_until_active(self, balancer: Json) -> None:
        for _ in self._run.attempts(minutes=10):
            if (state := self._read(balancer)["State"]["Code"]) == "active":
                return
        raise LiveError(f"{balancer['LoadBalancerName']} is still {state}")

    def _read(self, balancer: Json) -> Json:
        describe, arns = self._elbv2.describe_load_balancers, [balancer["LoadBalancerArn"]]
        return dict(self._run.once_visible(describe, LoadBalancerArns=arns)["LoadBalancers"][0])

    def _name(self, suffix: str) -> str:
        return f"{self._run.name}-{suffix}"


def _forward(group: str) -> list[Json]:
    return [{"Type": "forward", "TargetGroupArn": group}]
