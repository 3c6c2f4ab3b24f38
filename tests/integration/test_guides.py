"""The commands and the manifest of docs/ingress-nginx.md and docs/troubleshooting.md."""

import re

import yaml

from harness import ROOT, events
from harness.story import texts

NGINX = (ROOT / "docs/ingress-nginx.md").read_text()
TROUBLE = (ROOT / "docs/troubleshooting.md").read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    """The `elbow` commands in a page's shell blocks."""
    return re.findall(r"^elbow (.+)$", "".join(blocks(text, "sh")), re.MULTILINE)


def as_stored(manifest):
    """A Service with the node ports that an API server would give it."""
    metadata, spec = manifest["metadata"], dict(manifest["spec"])
    ports = [
        port | {"protocol": "TCP", "nodePort": 30000 + port["port"]} for port in spec.pop("ports")
    ]
    name = f"{metadata['namespace']}/{metadata['name']}"
    return events.service(name, ports, metadata["annotations"], healthCheckNodePort=32000, **spec)


def test_ingress_nginx_gets_tls_proxy_and_a_check_that_can_pass(cluster, stack, story, elbow):
    elbow.use(stack)
    _, text = blocks(NGINX, "yaml")
    text = re.sub(r"arn:aws:acm:\S+", cluster.resource("cert:demo"), text)
    (elbow.directory / "service.yaml").write_text(text)
    check, plan, status = commands(NGINX)

    elbow(check)
    planned = elbow(plan).out
    assert (planned.count("+ create target group"), planned.count("+ create listener")) == (2, 2)

    service = as_stored(yaml.safe_load(text))
    story.play(events.service_changed(service))
    assert story.result(service)["outcome"] == "ready"
    assert texts(story.result(service), "warning") == ""
    shown = elbow(status).out
    assert story.result(service)["hostname"] in shown
    assert re.search(r"TCP:80 +TCP:30080 +on +TCP:30080 +2/2", shown)
    assert re.search(r"TLS:443 +TCP:30443 +on +TCP:30443 +2/2", shown)

    story.sweep()
    assert story.result(service)["health"]["state"] == "healthy"


def test_each_symptom_is_explained_by_its_commands(aws, cluster, stack, story, elbow):
    elbow.use(stack)
    introduction, *rest = TROUBLE.split("\n## ")
    unrun = {text.partition("\n")[0]: commands(text) for text in rest if commands(text)}

    def apply(annotations):
        service = events.service("shop/web", annotations=annotations)
        elbow.write("service.yaml", service)
        story.play(events.service_changed(service))
        return service

    for line in commands(introduction):
        elbow(line)

    apply({"interal": "true"})
    status, check = unrun.pop("A Service has no hostname")
    assert "shop/web: refused" in elbow(status).out
    assert "seems meant to limit who can connect" in elbow(check, status=1).out

    apply({"conection-idle-timeout": "9"})
    [plan] = unrun.pop("An edit has no effect")
    assert "is unknown" in elbow(plan).out

    for machine in cluster.machines.values():
        aws.silence(machine, 30080)  # Last targets that serve would stay.
    apply({"target-node-labels": "pool=none"})
    [status] = unrun.pop("A load balancer serves nothing")
    assert "no target is registered" in elbow(status).out

    [table] = aws.ec2.describe_route_tables(
        Filters=[{"Name": "tag-key", "Values": [cluster.cluster_tag]}]
    )["RouteTables"]
    aws.ec2.delete_tags(Resources=[table["RouteTableId"]], Tags=[{"Key": cluster.cluster_tag}])
    [doctor] = unrun.pop("A new Node has no pod network")
    assert re.search(r"error +route tables no route table", elbow(doctor, status=1).out)

    [orphans] = unrun.pop("A deleted Service does not go away")
    service = apply({})
    assert events.balancer_name(service) not in elbow(orphans).out

    sqs = aws.site.client("sqs")
    sqs.send_message(QueueUrl=stack.outputs["DeadLetterQueueUrl"], MessageBody="{}")
    [redrive] = unrun.pop("Events were lost")
    assert "1 dead letter: 0 sent, 0 discarded, 1 kept." in elbow(redrive).out

    assert unrun == {}
