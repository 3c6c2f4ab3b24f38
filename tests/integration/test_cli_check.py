"""`elbow check` reads manifests as people have them, offline, and finds every fault."""

import json
import subprocess

import pytest
import yaml

from harness import binary, events, tool
from harness.cli import assert_snapshot, kops_documents

PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"
TIMEOUT = f"{PREFIX}connection-idle-timeout"
# It has no UID or node port yet. Its one fault is the timeout, on line 6.
WEB = f"""\
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    {TIMEOUT}: "5000"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports:
  - port: 80
"""
SOUND = WEB.replace("5000", "50")
OBJECT = yaml.safe_load(WEB)
BARE = {key: OBJECT[key] for key in ("metadata", "spec")}
CONFIG = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n"

FORMS = {
    "plain": WEB,
    "documents": f"---\n# empty\n---\n{CONFIG}--- # next\n{WEB}...\n---\n",
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}),
    "typed list": json.dumps({"apiVersion": "v1", "kind": "ServiceList", "items": [BARE]}),
    "json": json.dumps(OBJECT, indent="\t"),
    "compact json": json.dumps(OBJECT, separators=(",", ":")),
    "json array": json.dumps([OBJECT], indent=2),
    "json stream": json.dumps(yaml.safe_load(CONFIG), indent=2) + json.dumps(OBJECT, indent=2),
    "json with fractions": json.dumps(OBJECT).replace("80}", "80.0}"),
    "json with escapes": json.dumps(OBJECT | {"note": "\U0001f600"}).replace("/v1", "\\/v1"),
    "directive": f"%YAML 1.1\n---\n{WEB}",
    "anchors": WEB.replace("spec:\n", "x: &x {type: LoadBalancer}\nspec:\n  <<: *x\n"),
    "windows line ends": f"{CONFIG}---\n{WEB}".replace("\n", "\r\n"),
    "byte-order marks": f"\ufeff{CONFIG}\ufeff---\n{WEB}",
    # Neither is strictly YAML, but kubectl takes both, and charts produce them.
    "list closed at the margin": WEB.replace("\n  - port: 80", " [\n  {port: 80}\n  ]"),
    "text continued at the margin": f'{CONFIG}data:\n  text: "one\ntwo"\n---\n{WEB}',
}


@pytest.fixture
def elbow(offline_elbow):
    return offline_elbow


def found(run):
    return [
        (each["line"], each["severity"], each.get("field")) for each in run.json()["diagnostics"]
    ]


def the_fault_in(text):
    [line] = [n for n, line in enumerate(text.split("\n"), 1) if "idle-timeout" in line]
    return [(line, "error", f"metadata.annotations[{TIMEOUT}]")]


@pytest.mark.parametrize("form", FORMS)
def test_the_fault_is_found_on_its_line_in_every_form(elbow, form):
    text = FORMS[form]
    assert found(elbow("check -f - -o json", text, status=1)) == the_fault_in(text)
    assert elbow("check -f - -o json", text.replace("5000", "50")).json()["services"] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_saved_on_windows_are_read(elbow, encoding):
    text = f"# café\n{WEB}".replace("\n", "\r\n")
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (elbow.directory / "web.yaml").write_bytes((mark + text).encode(encoding))
    assert found(elbow("check -f web.yaml -o json", status=1)) == the_fault_in(text)


def test_the_output_of_helm_template_is_read(elbow, require):
    require("helm")
    helm, chart = tool("helm", "helm"), elbow.directory / "shop"
    subprocess.run([helm, "create", chart], check=True, capture_output=True)
    (chart / "templates/web.yaml").write_text(WEB.replace('"5000"', "{{ .Values.idle | quote }}"))
    settings = "--set=service.type=LoadBalancer,idle=5000"
    text = subprocess.check_output([helm, "template", chart, settings], text=True)
    run = elbow("check -f - -o json", text, status=1)
    assert (found(run), run.json()["services"]) == (the_fault_in(text), 2)
    assert "render it first" in elbow("check -f shop/templates/web.yaml", status=1).out


def test_every_finding_has_its_file_line_and_fix(elbow):
    (elbow.directory / "deploy/.git").mkdir(parents=True)
    (elbow.directory / "deploy/.git/ignored.yaml").write_text(WEB)
    (elbow.directory / "deploy/README.md").write_text(WEB)
    (elbow.directory / "deploy/web.yml").write_text(WEB + "  sessionAffinity: ClientIP\n")
    elbow.write(
        "deploy/others.yaml",
        events.service("typo", annotations={"proxy-protocl": "*"}),
        events.service("theirs", annotations={"type": "external"}),
        events.service("plain", annotations={"type": "nlb"}, type="ClusterIP"),
    )
    cluster, group = kops_documents(type="Private")
    group["metadata"]["labels"]["kops.k8s.io/cluster"] = "other.example.com"
    elbow.write("cluster.yaml", cluster, group)
    runs = [elbow("check -f deploy cluster.yaml", status=1), elbow("check -f - -o json", WEB, 1)]
    assert_snapshot("check", *runs)


def test_warnings_alone_do_not_fail(elbow):
    elbow.write("cluster.yaml", *kops_documents())
    (elbow.directory / "web.yaml").write_text(SOUND)
    twice = SOUND.replace("spec:", f'    {TIMEOUT}: "60"\nspec:')
    runs = [elbow("check -f web.yaml -f cluster.yaml"), elbow("check -f -", twice)]
    assert_snapshot("check-passed", *runs)


def test_an_unquoted_value_is_named_as_the_cause(elbow):
    values = [f"{PREFIX}internal: yes", f"{PREFIX}ssl-ports: [443, https]", f"{TIMEOUT}: 5000"]
    unquoted = WEB.replace(f'{TIMEOUT}: "5000"', "\n    ".join(values))
    star = WEB.replace(f'{TIMEOUT}: "5000"', f"{PREFIX}proxy-protocol: *")
    runs = [elbow("check -f -", text, status=1) for text in (unquoted, star)]
    assert_snapshot("check-unquoted", *runs)


def test_what_cannot_be_read_is_an_error_that_hides_no_other(elbow):
    broken = [
        SOUND.replace("  name: web", "\tname: web"),
        SOUND.replace("port: 80", 'port: "80"'),
        SOUND.replace("port: 80", "port: 70000"),
        SOUND.replace("metadata:", "meta:"),
        SOUND.replace("type: LoadBalancer", "type: loadbalancer"),
        SOUND.replace("kind: Service", "kind: service"),
        SOUND.replace("kind: Service", "kind: Servcie"),
        "apiVersion: kops.k8s.io/v1alpha2\nkind: cluster\n",
        SOUND.replace("apiVersion: v1", "apiVersion:\xa0v1"),
        f"```yaml\n{SOUND}```\n",
        WEB,
    ]
    (elbow.directory / "image.yaml").write_bytes(b"\x89PNG\0\0")
    runs = [
        elbow("check -f -", "---\n".join(broken), status=1),
        elbow("check -f image.yaml", status=1),
        # As from a `helm template` that failed.
        elbow("check -f -", "", status=1),
    ]
    assert_snapshot("check-unreadable", *runs)


def test_settings_are_taken_into_account(elbow):
    elbow.write("web.yaml", events.service(loadBalancerClass="elbow", sessionAffinity="ClientIP"))
    elbow.write("cluster.yaml", *kops_documents())
    assert elbow("check -f web.yaml cluster.yaml -o json").json()["errors"] == 0
    settings = {"ELBOW_LOAD_BALANCER_CLASS": "elbow", "ELBOW_CLUSTER_NAME": "other"}
    run = elbow("check -f web.yaml cluster.yaml -o json", status=1, **settings)
    assert [field for _, _, field in found(run)] == ["metadata.name", "spec.sessionAffinity"]


def test_strict_fails_on_a_warning(offline_elbow):
    doubtful = SOUND.replace("connection-idle", "conection-idle")
    lenient = offline_elbow("check -f -", doubtful)
    assert "0 errors, 1 warning" in lenient.out
    assert offline_elbow("check --strict -f -", doubtful, status=1).out == lenient.out
    offline_elbow("check --strict -f -", SOUND)


def test_what_kubernetes_would_drop_is_pointed_out(offline_elbow):
    private = SOUND.replace(f'{TIMEOUT}: "50"', f'{PREFIX}internal: "true"')
    slips = {
        "in-labels": private.replace("annotations:", "labels:"),
        "in-spec": private.replace("spec:\n", "").replace(
            "  annotations:", "spec:\n  annotations:"
        ),
        "outdented": private.replace(f"    {PREFIX}", f"  {PREFIX}"),
        "miscased": f"{SOUND}  loadbalancerSourceRanges: [10.0.0.0/8]\n",
        "misspelt-list": yaml.safe_dump(
            {"apiVersion": "v1", "kind": "Lsit", "items": [yaml.safe_load(SOUND)]}
        ),
    }
    for name, text in slips.items():
        (offline_elbow.directory / f"{name}.yaml").write_text(text)
    runs = (offline_elbow(f"check -f {name}.yaml", status=1) for name in slips)
    assert_snapshot("check-slips", *runs)
    swallowed = offline_elbow("check -f -", SOUND + CONFIG, status=1).out
    assert "<stdin>:13: ConfigMap other: error: kind: a Service before this is lost" in swallowed


def layers(first, count, wrap):
    """Anchors, of which each is `wrap` of an alias of the one before."""
    later = (f"k{n + 1}: &k{n + 1} {wrap(f'*k{n}')}\n" for n in range(count))
    return f"k0: &k0 {first}\n{''.join(later)}"


BOMBS = {
    "deep": layers("x", 400, lambda alias: "[" * 100 + alias + "]" * 100),
    "wide": layers("x", 12, lambda alias: f"[{', '.join([alias] * 10)}]"),
    "long text": layers("x" * 200_000, 1, lambda alias: f"[{', '.join([alias] * 20_000)}]"),
    "merges": layers("{a: 1}", 30, lambda alias: f"{{<<: [{alias}, {alias}]}}"),
    "many documents": "---\n".join([layers("x" * 9_000, 3, lambda a: f"[{f'{a}, ' * 10}]")] * 100),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_aliases_are_refused_before_they_fill_the_memory(offline_elbow, bomb):
    in_512_megabytes = 'ulimit -v 524288; exec "$0" check -f -'
    done = subprocess.run(
        ["sh", "-c", in_512_megabytes, binary("elbow")],
        input=BOMBS[bomb],
        env=offline_elbow.environment,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert ("nested too deeply" if bomb == "deep" else "aliases expand to too much") in done.stdout
