"""cloud-provider-aws, with the flags and the cloud config that docs/migrating.md speaks of."""

import os
import shlex

from harness.peer import running_provider
from harness.process import wait_for

MANAGED = "NLBSecurityGroupMode = Managed"
# The launcher writes the config, and its --controllers would be added to ours, not replaced.
_WRAPPER = """#!/bin/sh
for flag; do
    shift
    case $flag in
        --cloud-config=*) echo {setting} >>"${{flag#*=}}" ;;
        --controllers=*) flag={controllers} ;;
    esac
    set -- "$@" "$flag"
done
exec {binary} "$@"
"""


class Provider:
    def __init__(self, world, running, directory, monkeypatch):
        self._world, self._running = world, running
        self._binary, self._wrapper = os.environ["PEER_PROVIDER"], directory / "provider"
        self._wrapper.touch(0o755)
        monkeypatch.setenv("PEER_PROVIDER", str(self._wrapper))

    def start(self, controllers="--controllers=*", setting=""):
        self._running.close()
        words = {"controllers": controllers, "setting": setting, "binary": self._binary}
        quoted = {name: shlex.quote(word) for name, word in words.items()}
        self._wrapper.write_text(_WRAPPER.format(**quoted))
        self.forget_events()
        return self._running.enter_context(running_provider(self._world.aws.site, self._world))

    def forget_events(self):
        self._world.kube.call("DELETE", "/api/v1/namespaces/default/events")

    def wait_for(self, names, reason="EnsuredLoadBalancer"):
        """Gives what it said of each Service. It speaks even when it had nothing to do."""

        def said():
            found = {
                event["involvedObject"]["name"]: event["message"]
                for event in self._world.kube.items("events")
                if (event["reason"], event["source"].get("component"))
                == (reason, "service-controller")
            }
            return found.keys() >= set(names) and found

        return wait_for(f"{reason} on {', '.join(names)}", said, 180)
