"""`make live-test`, rehearsed: the same program, with every endpoint on loopback."""

import os
import re
import runpy
import shlex
import signal
import subprocess
import threading
import zipfile
from dataclasses import replace

import pytest

from harness import ACCOUNT, FUNCTIONS, ROOT, binary, iam, iam_identity, template
from harness.faults import Fault
from harness.iam_caller import Caller
from harness.local_aws import read_back
from live.facts import Fact
from live.role import TURNING_OFF

CALLER = "live-test"


class Rehearsal:
    def __init__(self, aws, directory):
        self.aws, self.bundle = aws, directory / "dist"
        self.environment = {
            **os.environ,
            **aws.site.environment(CALLER),
            "AWS_MAX_ATTEMPTS": "1",
        }
        self._assemble()

    def start(self, *arguments, account=ACCOUNT):
        command = [ROOT / "scripts/python", "-m", "live", f"--account={account}"]
        return self.spawn([*command, f"--bundle={self.bundle}", "--patience=90", *arguments])

    def spawn(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=ROOT, env=self.environment, text=True, **pipes)

    def finish(self, process, answer="yes\n"):
        with process:
            try:
                output, _ = process.communicate(answer, timeout=400)
            finally:
                process.kill()
        print(output)
        return process.returncode, output

    def run(self, *arguments, answer="yes\n", account=ACCOUNT):
        return self.finish(self.start(*arguments, account=account), answer)

    def calls(self):
        return [call for call in self.aws.history if call.caller == CALLER]

    def _assemble(self):
        """The bundle's own template. Its zips run the binaries where they lie, as debug builds are
        too big to copy, and leave their output to Lambda's log."""
        assemble = runpy.run_path(str(ROOT / "scripts/assemble.py"))
        (self.bundle / "functions").mkdir(parents=True)
        text = assemble["prebuilt_template"](template.TEMPLATE.read_text(), "x86_64")
        (self.bundle / "template.yaml").write_text(text)
        for function in FUNCTIONS:
            variables = map("=".join, self.aws.site.environment(function).items())
            command = shlex.join(["env", *variables, str(binary(function))])
            entry = zipfile.ZipInfo("bootstrap")
            entry.external_attr = 0o100755 << 16
            with zipfile.ZipFile(self.bundle / f"functions/{function}.zip", "w") as archive:
                archive.writestr(entry, f"#!/bin/sh\nexec {command} >&2\n")


@pytest.fixture
def live(aws, tmp_path):
    return Rehearsal(aws, tmp_path)


def contents(aws):
    """All that is in the account, read without the live test's own filters."""
    ec2, client = aws.ec2, aws.site.client
    reservations = ec2.describe_instances()["Reservations"]
    instances = [instance for each in reservations for instance in each["Instances"]]
    stacks = client("cloudformation").list_stacks()["StackSummaries"]
    listings = {
        "InstanceId": [each for each in instances if each["State"]["Name"] != "terminated"],
        "VpcId": ec2.describe_vpcs()["Vpcs"],
        "SubnetId": ec2.describe_subnets()["Subnets"],
        "RouteTableId": ec2.describe_route_tables()["RouteTables"],
        "InternetGatewayId": ec2.describe_internet_gateways()["InternetGateways"],
        "GroupId": ec2.describe_security_groups()["SecurityGroups"],
        "VolumeId": ec2.describe_volumes()["Volumes"],
        "LoadBalancerName": aws.elb.describe_load_balancers()["LoadBalancerDescriptions"],
        "LoadBalancerArn": aws.elbv2.describe_load_balancers()["LoadBalancers"],
        "TargetGroupArn": aws.elbv2.describe_target_groups()["TargetGroups"],
        "CertificateArn": aws.acm.list_certificates()["CertificateSummaryList"],
        "StackName": [each for each in stacks if each["StackStatus"] != "DELETE_COMPLETE"],
        "FunctionName": client("lambda").list_functions()["Functions"],
        "RoleName": client("iam").list_roles()["Roles"],
        "PolicyName": client("iam").list_policies(Scope="Local")["Policies"],
        "Name": client("s3").list_buckets()["Buckets"],
    }
    return {item[key] for key, items in listings.items() for item in items}


def judge_queue_calls(aws):
    """Hold the queues' policies against the live test too, as AWS does to an administrator."""
    Caller.new_role(aws, "administrator", [{"Effect": "Allow", "Action": "*", "Resource": "*"}])
    actions = set()

    def judge(call):
        if (call.caller, call.service) == (CALLER, "sqs"):
            aws.iam.objection(replace(call, token=iam_identity.of_role("administrator")))
            actions.add(call.action)

    aws.interfere = judge
    return actions


def test_the_source_check_experiments_use_the_condition_of_the_stack(stack):
    conditions = [
        statement["Condition"]
        for statement in iam.role_statements(stack, "route-needed")
        if any(action.startswith("ec2:Modify") for action in statement["Action"])
    ]
    assert conditions
    assert all(TURNING_OFF.items() <= condition.items() for condition in conditions)


def test_the_whole_run_passes_claims_nothing_and_spares_a_neighbour(aws, cluster, live):
    subnets = [cluster.resource("subnet:public-a")]
    listeners = [{"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 80}]
    aws.elb.create_load_balancer(LoadBalancerName="theirs", Listeners=listeners, Subnets=subnets)
    aws.elbv2.create_load_balancer(Name="theirs", Type="network", Subnets=subnets)
    aws.elbv2.create_target_group(Name="theirs", Protocol="TCP", Port=80, VpcId=cluster.vpc_id)
    judged = judge_queue_calls(aws)
    before, neighbour = contents(aws), read_back(cluster)

    status, output = live.run("--client=192.0.2.7")

    assert status == 0
    assert (contents(aws), read_back(cluster)) == (before, neighbour)
    assert output.index("Cost: under US$1") < output.index("Type yes")
    assert output.count("the local AWS carries no traffic") == 12
    assert output.endswith("It sent no traffic, and shows nothing about AWS.\n")

    assert output.count("Elb.RegistrationInProgress") == 2
    assert '"targets": ["routed-pod-1:8080", "vpc-pod-2:8080"]' in output
    assert output.count('"HTTPS:443": [{"path": "/nodes/') == 2

    # A denial of any of these calls fails the test.
    assert judged == {"ReceiveMessage", "DeleteMessage", "GetQueueAttributes"}
    by_functions = [call for call in aws.history if call.caller in FUNCTIONS]
    assert {iam_identity.is_judged(call.token) for call in by_functions} == {True}

    # Every experiment ran to its end, and none of them counts.
    assert not re.search("confirmed|refuted|broke|could not start", output)
    for fact in Fact:
        assert re.search(rf"could not tell +{re.escape(fact.value)}\n +only rehearsed", output)

    # Where the local AWS has an answer, the experiments are built so as to get it.
    assert "without a route in that table it was unhealthy, and with one healthy" in output
    assert "it was off, the call gave success, and then it was on" in output
    assert "it was on, the call gave success, and then it was off" in output

    # The question named every load balancer, and which of them face the internet.
    made = {
        call.parameters.get("Name") or call.parameters["LoadBalancerName"]: call.parameters
        for call in aws.history
        if call.action == "CreateLoadBalancer"
    }
    public = [name for name, request in made.items() if request.get("Scheme") != "internal"]
    assert "ten load balancers: five that admit only 192.0.2.7/32" in output
    assert (len(made), len([name for name in public if not name.startswith("api-")])) == (10, 5)

    admitted = {
        value
        for call in aws.history
        if call.action == "AuthorizeSecurityGroupIngress"
        for name, value in call.parameters.items()
        if ".CidrIp" in name
    }
    inside = {"10.0.0.0/16", "10.0.0.0/24", "10.0.1.0/24"}
    assert admitted - inside == {"192.0.2.7/32", "203.0.113.0/24", "198.51.100.0/24"}


@pytest.mark.parametrize("arguments", [[], ["--remove=elbow-live-0123abcd"]])
def test_another_account_is_refused_after_one_call(live, arguments):
    status, output = live.run(*arguments, account="111122223333")
    assert status == 2
    assert f"ACCOUNT is 111122223333, but the credentials are for account {ACCOUNT}" in output
    assert [call.action for call in live.calls()] == ["GetCallerIdentity"]


@pytest.mark.parametrize("answer", ["no\n", "\n", ""])
def test_without_a_yes_nothing_is_made(live, answer):
    status, output = live.run(answer=answer)
    assert status == 2
    assert "Cost: under US$1" in output
    assert output.endswith("Nothing was made.\n")
    assert [call.action for call in live.calls() if call.mutating] == []


@pytest.mark.parametrize(
    ("argument", "error"),
    [
        ("--account=", "ACCOUNT is '': give the account's 12 digits"),
        ("--client=0.0.0.0/0", "CLIENT is 0.0.0.0/0, which is too wide"),
        ("--remove=elbow", "REMOVE is 'elbow': give the name that the run printed"),
        ("--bundle=absent", "absent/template.yaml is missing: run make dist"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_call(live, argument, error):
    status, output = live.run(argument)
    assert (status, live.calls()) == (2, [])
    assert error in output


def test_it_does_not_start_if_the_removal_could_not_look(aws, live):
    aws.interfere = lambda call: Fault.SERVER_ERROR if call.action == "ListCertificates" else None
    status, output = live.run()
    assert status == 2
    assert "the removal could not look for certificates" in output
    assert [call.action for call in live.calls() if call.mutating] == []


def test_a_failure_half_way_leaves_nothing(aws, live):
    before, at_the_failure = contents(aws), set()

    def fail_once_both_balancers_exist(call):
        if (call.caller, call.action) != (CALLER, "DescribeTargetHealth"):
            return None
        at_the_failure.update(contents(aws))
        return Fault.SERVER_ERROR

    aws.interfere = fail_once_both_balancers_exist
    status, output = live.run()

    assert status == 1
    assert any(":loadbalancer/" in name for name in at_the_failure)
    assert contents(aws) == before
    assert "gone  Classic load balancer a" in output
    assert re.search("The test FAILED: .*InternalFailure.*DescribeTargetHealth", output)
    assert '"message":"write"' in output  # the functions' log, which is gone now


def test_a_failure_while_the_ingress_serves_leaves_nothing(aws, live):
    before = contents(aws)
    failing = (CALLER, "DescribeRules")
    aws.interfere = lambda c: Fault.SERVER_ERROR if (c.caller, c.action) == failing else None

    status, output = live.run()

    assert status == 1
    assert "gone  Application load balancer k8s-" in output
    assert contents(aws) == before


def test_a_load_balancer_that_does_not_read_back_as_written_fails_the_run(aws, live):
    def change_the_idle_timeout(call):
        if (call.caller, call.action) == (CALLER, "DescribeInstanceHealth"):
            aws.elb.modify_load_balancer_attributes(
                LoadBalancerName=call.parameters["LoadBalancerName"],
                LoadBalancerAttributes={"ConnectionSettings": {"IdleTimeout": 7}},
            )

    aws.interfere = change_the_idle_timeout
    status, output = live.run()
    assert status == 1
    assert "FAILED: the look for drift should change nothing, but elbow wrote" in output


def test_ctrl_c_leaves_nothing_even_if_pressed_again_and_the_pipe_is_gone(aws, live):
    before, pressed = contents(aws), threading.Event()

    def press(call):
        if call.action in ("RunInstances", "DeleteSubnet"):
            process.send_signal(signal.SIGINT)
            pressed.set()

    aws.interfere = press
    with live.start() as process:
        process.stdin.write("yes\n")
        process.stdin.close()
        assert pressed.wait(120)
        process.stdout.close()  # as when Ctrl-C ends `tee` too
        assert process.wait(120) == 1
    assert {"RunInstances", "DeleteSubnet"} <= {call.action for call in live.calls()}
    assert contents(aws) == before


def test_a_failed_removal_says_what_is_left_and_its_command_resumes_it(aws, live):
    before = contents(aws)
    faults = {
        "RunInstances": Fault.LOST_REPLY,  # So the run never learns this instance's id.
        "TerminateInstances": Fault.SERVER_ERROR,
        "ListCertificates": Fault.SERVER_ERROR,
    }
    aws.interfere = lambda call: faults.get(call.action) if aws.writes() else None
    status, output = live.run("--patience=1")

    assert status == 3
    assert "Nothing of" not in output
    left = output.partition("NOT REMOVED")[2]
    [instance] = (name for name in contents(aws) - before if name.startswith("i-"))
    [vpc] = (name for name in contents(aws) - before if name.startswith("vpc-"))
    assert re.search(f"left  instance {instance}: .*InternalFailure", left)
    assert f"left  VPC {vpc}" in left
    assert "left  certificates: perhaps; could not look" in left

    faults.clear()
    [command] = re.findall("AWS_REGION=.* make live-test .*", left)
    # Only the recipe's last line: the one before would install the Python that runs this test.
    recipe = subprocess.check_output(
        f"{command} --dry-run --silent", shell=True, cwd=ROOT, text=True
    )
    [last] = re.findall("^exec .*", recipe, re.MULTILINE)
    status, output = live.finish(live.spawn(["sh", "-c", last]), answer="")
    assert status == 0
    assert contents(aws) == before
