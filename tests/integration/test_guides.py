"""The commands and manifests of the manual's guides, its list of annotations, and its links."""

import re
import shlex
import subprocess

import yaml

from harness import ROOT, events
from harness.sample_cluster import add_branch_address
from harness.story import Story, texts

TRAEFIK = (ROOT / "docs/traefik.md").read_text()
INGRESS = (ROOT / "docs/ingress.md").read_text()
RECIPES = (ROOT / "docs/recipes.md").read_text()
TROUBLE = (ROOT / "docs/troubleshooting.md").read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    """The `elbow` commands in a page's shell blocks."""
    return re.findall(r"^elbow ([^#\n]+?) *(?:#.*)?$", "".join(blocks(text, "sh")), re.MULTILINE)


def as_stored(manifest):
    """A Service with the node ports that an API server would give it."""
    metadata, spec = manifest["metadata"], dict(manifest["spec"])
    ports = [
        port | {"protocol": "TCP", "nodePort": 30000 + port["port"]} for port in spec.pop("ports")
    ]
    name = f"{metadata['namespace']}/{metadata['name']}"
    return events.service(name, ports, metadata["annotations"], healthCheckNodePort=32000, **spec)


def as_traefiks_chart_makes_it(values):
    metadata = {"name": "traefik", "namespace": "traefik"}
    ports = [
        {"name": name, "port": port, "targetPort": name}
        for name, port in (("web", 80), ("websecure", 443))
    ]
    spec = {"type": "LoadBalancer", "selector": {"app.kubernetes.io/name": "traefik"}}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata | {"annotations": values["service"]["annotations"]},
        "spec": spec | values["service"]["spec"] | {"ports": ports},
    }


def test_traefik_gets_tls_proxy_and_a_check_that_can_pass(cluster, stack, story, elbow):
    elbow.use(stack)
    [text] = blocks(TRAEFIK, "yaml")
    text = re.sub(r"arn:aws:acm:\S+", cluster.resource("cert:demo"), text)
    manifest = as_traefiks_chart_makes_it(yaml.safe_load(text))
    elbow.write("rendered.yaml", manifest)
    check, plan, status = commands(TRAEFIK)

    elbow(check)
    planned = elbow(plan).out
    assert (planned.count("+ create target group"), planned.count("+ create listener")) == (2, 2)

    service = as_stored(manifest)
    story.play(events.service_changed(service))
    assert story.result(service)["outcome"] == "ready"
    assert texts(story.result(service), "warning") == ""
    shown = elbow(status).out
    assert story.result(service)["hostname"] in shown
    assert re.search(r"TCP:80 +TCP:30080 +on +TCP:30080 +2/2", shown)
    assert re.search(r"TLS:443 +TCP:30443 +on +TCP:30443 +2/2", shown)

    story.sweep()
    assert story.result(service)["health"]["state"] == "healthy"


def test_the_ingress_guide_leads_to_a_served_url(aws, cluster, deploy, elbow):
    stack = deploy(cluster, Ingresses=True)
    story = Story(aws, cluster, stack)
    story.list_nodes("node-1", "node-2")
    elbow.use(stack)
    cluster.resource("cert:shop")
    [text] = blocks(INGRESS, "yaml")
    (elbow.directory / "ingress.yaml").write_text(text)
    plan, status, request = commands(INGRESS)

    planned = elbow(plan).out
    assert (planned.count("+ create target group"), planned.count("+ create listener")) == (1, 2)

    _class, service, written = yaml.safe_load_all(text)
    annotations = written["metadata"]["annotations"]
    ingress = events.ingress("shop/web", {}, annotations, **written["spec"])
    backend = events.service("shop/web", service["spec"]["ports"], type="ClusterIP")
    pod = events.pod(add_branch_address(cluster, "node-1", "pods"), cluster.machines["node-1"])
    pods = events.ingress_pods(ingress, {"web": events.subset([pod], {"": 8080})})
    stack.put(events.ingress_changed(ingress, [backend]), pods)
    stack.hurry()
    story.results = stack.results()
    assert story.result(ingress)["outcome"] == "ready"
    assert story.result(ingress)["hostname"] in elbow(status).out
    assert re.search(r"Service web:80 +shop/web", elbow(request).out)


def test_the_check_for_ci_passes_the_ingress_guide_and_applies_the_guardrail(offline_elbow):
    elbow = offline_elbow
    offline, _ = blocks(RECIPES, "sh")
    _export, *pairs = shlex.split(offline.splitlines()[0])
    elbow.environment |= dict(pair.split("=") for pair in pairs)
    check = commands(RECIPES)[0]
    [text] = blocks(INGRESS, "yaml")
    rendered = elbow.directory / "rendered.yaml"

    rendered.write_text(text)
    assert "1 Ingress" in elbow(check).out

    rendered.write_text(text.replace("namespace: shop", "namespace: blog"))
    assert "PublicServices" in elbow(check, status=1).out


def test_each_annotation_of_an_ingress_is_named_under_its_treatment():
    source = (ROOT / "shared/core/src/input/ingress/annotations.rs").read_text()
    rows = re.findall(r'^ +(ingress|backend) \w+ "([^"]+)" (\w+)', source, re.MULTILINE)
    constants = dict(re.findall(r"const (\w+): Treatment =\s+(\w+)", source))
    page = (ROOT / "docs/ingress-annotations.md").read_text()
    sections = dict(text.split("\n", 1) for text in page.split("\n## "))
    headings = {
        "Refused": "Refused",
        "Ignored": "Ignored, with a warning",
        "ingress": "On an Ingress",
        "backend": "On an Ingress or a backend's Service",
    }

    assert f"all {len(rows)} annotations" in page
    for scope, name, treatment in rows:
        heading = headings.get(constants.get(treatment, treatment), headings[scope])
        assert (f"`{name}" if name.endswith(".") else f"`{name}`") in sections[heading], name


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    listed = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True)
    broken = []
    for name in listed.split():
        page = ROOT / name
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name}: {path}#{anchor}")
    assert broken == []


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
