"""Sees every state that AWS, the Services and the Ingresses pass through, and not only the last."""

import json
import re
import threading

from harness.process import wait_for
from rig.snapshot import forwards_to

_WITH_HOSTNAMES = ("/api/v1/services", "/apis/networking.k8s.io/v1/ingresses")
_DISRUPTIVE = re.compile(r":(Create(LoadBalancer|TargetGroup|Listener|Route)$|Delete|Deregister)")


class Watch:
    """From `start` on, a target that has been healthy must stay so, and a hostname must stay.

    Writes to EC2 and ELB go through one at a time, and AWS is read between each and the next.
    The local AWS finds a target healthy only if the security groups admit its check.
    """

    def __init__(self, world, shell):
        self._world, self._aws, self._shell = world, world.aws, shell
        self._lock = threading.Lock()
        self._last_write = None
        self._healthy = set()  # of (load balancer, listener's port, target)
        self._leaving = set()
        self._hostnames = {}
        self._versions = {}
        self._faults = []
        self._writes = []

    def start(self):
        for path in _WITH_HOSTNAMES:
            listing = self._world.kube.call("GET", path)
            self._versions[path] = listing["metadata"]["resourceVersion"]
            for each in listing["items"]:
                self._see(each)
        self._healthy = self.healthy()
        self._aws.interfere = self._before

    def stop(self):
        self._aws.interfere = lambda _call: None

    def may_leave(self, *names):
        """These targets, or all the targets of these load balancers, are about to be removed."""
        self._leaving.update(names)

    def faults(self):
        """What was lost or changed since this was last asked."""
        with self._lock:
            self._look()
        # The API server replays each version of each object.
        for path in _WITH_HOSTNAMES:
            query = f"watch=1&timeoutSeconds=1&resourceVersion={self._versions[path]}"
            for line in self._shell(f"kubectl get --raw '{path}?{query}'").splitlines():
                event = json.loads(line)
                assert event["type"] != "ERROR", event
                self._versions[path] = event["object"]["metadata"]["resourceVersion"]
                self._see(event["object"])
        faults, self._faults = self._faults, []
        return faults

    def check(self):
        """Fails if anything was lost. Gives the writes since the last check, as `caller:Action`."""
        faults = self.faults()
        writes, self._writes = self._writes, []
        print("writes:", *map(_describe, writes), sep="\n  ")
        assert not faults, "\n".join(faults)
        return [f"{call.caller}:{call.action}" for call in writes]

    def healthy(self):
        elb, elbv2, found = self._aws.elb, self._aws.elbv2, set()
        for balancer in elb.describe_load_balancers()["LoadBalancerDescriptions"]:
            name = balancer["LoadBalancerName"]
            states = elb.describe_instance_health(LoadBalancerName=name)["InstanceStates"]
            found |= {
                (name, listener["Listener"]["LoadBalancerPort"], each["InstanceId"])
                for listener in balancer["ListenerDescriptions"]
                for each in states
                if each["State"] == "InService"
            }
        for balancer in elbv2.describe_load_balancers()["LoadBalancers"]:
            listeners = elbv2.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])
            for listener in listeners["Listeners"]:
                for group in self._groups(balancer, listener):
                    health = elbv2.describe_target_health(TargetGroupArn=group)
                    found |= {
                        (balancer["LoadBalancerName"], listener["Port"], each["Target"]["Id"])
                        for each in health["TargetHealthDescriptions"]
                        if each["TargetHealth"]["State"] == "healthy"
                    }
        return found

    def wait_until_serving(self, count):
        """Until there are this many healthy targets, counting each once for each listener."""
        wait_for(f"{count} healthy targets", lambda: len(self.healthy()) == count, 180)

    def _groups(self, balancer, listener):
        if balancer["Type"] != "application":
            return {forwards_to(listener)}
        rules = self._aws.elbv2.describe_rules(ListenerArn=listener["ListenerArn"])["Rules"]
        return {
            group["TargetGroupArn"]
            for rule in rules
            for action in rule["Actions"]
            for group in action.get("ForwardConfig", {}).get("TargetGroups", [])
        }

    def _before(self, call):
        if call.cloud and call.mutating:
            with self._lock:
                try:
                    self._look()
                except Exception as error:  # this is the proxy's thread, where it would be lost
                    self._faults.append(f"AWS could not be read: {error!r}")
                self._last_write = call
                self._writes.append(call)

    def _look(self):
        if last := self._last_write:
            wait_for("a write to end", lambda: last.end)
        now = self.healthy()
        for balancer, port, target in sorted(self._healthy - now):
            if not {balancer, target} & self._leaving:
                cause = _describe(last) if last else "no write"
                self._faults.append(f"{balancer}:{port} lost {target} after {cause}")
        self._healthy = now

    def _see(self, found):
        metadata = found["metadata"]
        shown = [each["hostname"] for each in found["status"]["loadBalancer"].get("ingress", [])]
        before = self._hostnames.get(metadata["uid"])
        if before and shown != before and "deletionTimestamp" not in metadata:
            self._faults.append(f"the hostname of {metadata['name']} went from {before} to {shown}")
        self._hostnames[metadata["uid"]] = shown


def disruptive(writes):
    """Those of `Watch.check`'s writes that replace or remove something."""
    return [write for write in writes if _DISRUPTIVE.search(write)]


def _describe(call):
    values = (value for key, value in call.parameters.items() if key not in ("Action", "Version"))
    brief = " ".join(value.rpartition(":")[2] for value in values)
    return f"{call.caller}:{call.action} {brief} {call.error or ''}".rstrip()
