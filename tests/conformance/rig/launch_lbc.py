"""Becomes LBC, configured from the environment that the rig gives a controller."""

import os
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from rig import RigError, ingresses, lbc_install
from rig.host import free_port
from rig.kube import Api
from rig.peers import LBC

_NO_WEBHOOKS = "--no-webhooks"


def _report_readiness(lbc: int, probe_port: int) -> None:
    """Remove the starting file once LBC's webhook server answers, unless LBC ends first."""
    while os.getppid() == lbc and (starting := os.environ.get("ELBOW_STARTING_FILE")):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{probe_port}/readyz"):
            Path(starting).unlink()
            return
        time.sleep(0.1)


def main() -> None:
    LBC.require_rig()
    binary, source = os.environ["PEER_LBC"], Path(os.environ["PEER_LBC_SOURCE"])
    kubeconfig = Path(os.environ["KUBECONFIG"])
    api, certificates = Api.of(kubeconfig), kubeconfig.with_name("lbc-certificates")
    webhook_port, probe_port = free_port(), free_port()
    certificate = lbc_install.write_certificate(certificates)
    lbc_install.install_crds(api, source)
    if _NO_WEBHOOKS not in sys.argv:
        lbc_install.install_webhooks(api, source, webhook_port, certificate)
    flags = [
        f"--kubeconfig={kubeconfig}",
        f"--cluster-name={os.environ['ELBOW_CLUSTER_NAME']}",
        # With these two it asks the instance metadata service nothing.
        f"--aws-region={os.environ['AWS_REGION']}",
        f"--aws-vpc-id={os.environ['ELBOW_VPC_ID']}",
        "--enable-leader-election=false",
        "--metrics-bind-addr=0",
        f"--health-probe-bind-addr=127.0.0.1:{probe_port}",
        # No flag gives this server an address, but loopback is the only one here.
        f"--webhook-bind-port={webhook_port}",
        f"--webhook-cert-dir={certificates}",
        # They serve only Application Load Balancers, and would cost calls for every Service.
        *(f"--enable-{addon}=false" for addon in ("shield", "waf")),
        f"--enable-wafv2={os.environ.get(ingresses.SETTING, 'false')}",
        *(flag for flag in sys.argv[1:] if flag != _NO_WEBHOOKS),
    ]
    own = os.getpid()
    if os.fork() == 0:
        _report_readiness(own, probe_port)
        os._exit(0)
    os.execv(binary, [binary, *flags])


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"error: {error}")
