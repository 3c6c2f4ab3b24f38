"""elbow in a cluster: a stack, its relay and the command, changed in the pages' order."""

from harness import deploy as deployment
from harness import events


class Installation:
    def __init__(self, world, deploy, start_relay, elbow):
        self._world, self._deploy, self._start_relay = world, deploy, start_relay
        self.cli = elbow
        self.stack = self.relay = None
        elbow.environment["KUBECONFIG"] = str(world.kube.kubeconfig)
        elbow.use_no_stack(world)

    def install(self, **parameters):
        self.stack = self._deploy(self._world, **parameters)
        self.restart_relay()

    def update(self, **parameters):
        """The stack first, and then the relay, which takes its settings from the stack."""
        self.stack = deployment.update(self.stack, **parameters)
        self.restart_relay()

    def restart_relay(self, **settings):
        if self.relay:
            self.relay.stop()
        self.relay = self._start_relay(self.stack, **settings)
        self.settle()

    def settle(self):
        self.relay.wait_until_answered()
        self.stack.rest(180)

    def sweep(self):
        self.stack.send("sweep", events.scheduled())
        self.stack.rest(180)

    def run(self, line, status=0):
        """Gives what the command printed. A test that fails shows it too."""
        run = self.cli(line, status=status)
        print(run)
        return run.out
