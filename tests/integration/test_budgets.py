"""How many EC2 and ELB calls the rig's workloads may cost, with the template's defaults."""

from contextlib import ExitStack

import pytest

from harness.bench_workloads import CONTROLLERS, LATENCY, TARGETS, TIMEOUT, own_verdicts
from rig.bench import measure, workloads
from rig.lab import Lab


@pytest.fixture(scope="module")
def lab(require, tmp_path_factory):
    require("kube")
    scratch = tmp_path_factory.mktemp("budgets")
    with ExitStack() as cleanup:
        yield Lab(CONTROLLERS["elbow"], scratch, scratch, cleanup)


@pytest.mark.parametrize("workload", workloads([]))
def test_calls_stay_within_the_budget(lab, workload):
    found = measure(lab, workload, LATENCY, TIMEOUT)
    print(f"{found.calls} calls: {found.actions}; the logs are in {lab.logs}")
    assert [str(v) for v in own_verdicts(workload, found, TARGETS[workload]) if not v.met] == []
