"""What `elbow` sends to a terminal, and to a shell."""

import json
import re
import subprocess

import pytest

from harness import binary, events
from harness.cli import assert_snapshot

COMMANDS = (
    "init helm-values check plan guardrails status history sync doctor apply delete forget approve"
    " redrive orphans teardown completions"
)
COLOUR = re.compile(r"\x1b\[\d+m")
# Clears the screen, sets the title, overwrites the line, starts a new one, and reverses text.
UNRULY = "\x1b[2J\x1b]0;title\x07\r\nforged\x9b31m\x7f\u202e"


def assert_harmless(shown):
    assert "forged" in shown
    assert "\nforged" not in shown
    assert COLOUR.sub("", shown).replace("\n", "").isprintable()


def test_there_is_colour_only_on_a_terminal(offline_elbow):
    elbow = offline_elbow
    elbow.write("web.yaml", events.service(sessionAffinity="ClientIP"))
    piped = elbow("check -f web.yaml", status=1, TERM="xterm").out
    assert "\x1b" not in piped + elbow("status", status=1, TERM="xterm").err

    shown = elbow.on_terminal("check -f web.yaml")
    assert "\x1b[31merror\x1b[0m" in shown
    assert COLOUR.sub("", shown) == piped
    assert elbow.on_terminal("check -f web.yaml", NO_COLOR="1") == piped
    assert "\x1b" not in elbow.on_terminal("check -f web.yaml -o json")


def test_long_work_shows_progress_only_on_a_terminal(cluster, elbow):
    elbow.use_no_stack(cluster)
    assert "Looking around" in elbow.on_terminal("doctor")
    assert elbow("doctor", TERM="xterm").err == ""


def test_control_characters_in_a_manifest_do_not_reach_the_terminal(offline_elbow):
    elbow = offline_elbow
    annotations = {"type": UNRULY, UNRULY: "x", "ssl-ports": UNRULY}
    elbow.write(f"{UNRULY}.yaml", events.service(UNRULY, annotations=annotations))
    elbow.write("port.yaml", events.service(ports=[{"port": UNRULY}]))
    for line in ("check -f .", "check -f . -o json", f"check -f '{UNRULY}'"):
        assert_harmless(elbow.on_terminal(line))
    named = {each["object"] for each in elbow("check -f . -o json", status=1).json()["diagnostics"]}
    assert f"Service default/{UNRULY}" in named


def test_control_characters_from_the_cluster_do_not_reach_the_terminal(aws, stack, elbow):
    elbow.use(stack)
    web = events.service("web", annotations={UNRULY: "x", "subnets": UNRULY})
    elbow.write("web.yaml", web)
    stack.play(events.service_changed(web))
    letter = events.envelope("elbow.relay", "forged\x9b\u202e", {})
    url = stack.outputs["DeadLetterQueueUrl"]
    aws.site.client("sqs").send_message(QueueUrl=url, MessageBody=json.dumps(letter))
    for line in ("status web", "status -o json", "plan -f web.yaml", "redrive --dry-run"):
        # A dumb terminal gets no spinner, whose own control characters would hide the others.
        assert_harmless(elbow.on_terminal(line, TERM="dumb", CLICOLOR_FORCE="1"))


def test_output_that_cannot_be_saved_is_an_error(tmp_path):
    no_room = """trap '' XFSZ; ulimit -f 0; exec "$0" completions bash >script"""
    done = subprocess.run(["sh", "-c", no_room, binary("elbow")], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert done.stderr.startswith(b"error: cannot write the output")


def test_the_help_describes_every_command(offline_elbow):
    lines = ["--help", *(f"{command} --help" for command in COMMANDS.split())]
    assert_snapshot("help", *map(offline_elbow, lines))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell", "elvish"])
def test_completions_name_every_command(offline_elbow, shell):
    script = offline_elbow(f"completions {shell}").out
    assert [word for word in [*COMMANDS.split(), "detailed-exitcode"] if word not in script] == []


def test_bash_completes_a_flag(offline_elbow):
    press_tab = (
        'COMP_WORDS=(elbow plan --det) COMP_CWORD=2; _elbow elbow --det plan; echo "$COMPREPLY"'
    )
    script = offline_elbow("completions bash").out + press_tab
    assert subprocess.check_output(["bash"], input=script, text=True) == "--detailed-exitcode\n"
