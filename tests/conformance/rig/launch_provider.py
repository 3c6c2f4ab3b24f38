"""Becomes cloud-provider-aws, configured from the environment that the rig gives a controller."""

import os
import sys
from pathlib import Path

from rig import RigError
from rig.peers import PROVIDER


def _config() -> str:
    """With these four it needs nothing of the instance metadata service.

    It asks for an identity document even so, which AWS_EC2_METADATA_DISABLED stops in the SDK.
    SubnetID is only read when the VPC has no usable subnet. The SDK reads AWS_ENDPOINT_URL.
    """
    settings = {
        "Region": os.environ["AWS_REGION"],
        "VPC": os.environ["ELBOW_VPC_ID"],
        "SubnetID": "subnet-unused",
        "KubernetesClusterID": os.environ["ELBOW_CLUSTER_NAME"],
    }
    return "[Global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())


def main() -> None:
    PROVIDER.require_rig()
    kubeconfig, binary = Path(os.environ["KUBECONFIG"]), os.environ["PEER_PROVIDER"]
    config = kubeconfig.with_name("provider.conf")
    config.write_text(_config())
    flags = [
        f"--kubeconfig={kubeconfig}",
        "--cloud-provider=aws",
        f"--cloud-config={config}",
        f"--cluster-name={os.environ['ELBOW_CLUSTER_NAME']}",
        "--leader-elect=false",
        "--bind-address=127.0.0.1",
        "--secure-port=0",
        "--webhook-bind-address=127.0.0.1",
        "--webhook-secure-port=0",
    ]
    if ranges := os.environ["ELBOW_POD_CIDRS"]:
        flags += [
            "--controllers=service,route",
            "--allocate-node-cidrs",
            f"--cluster-cidr={ranges}",
        ]
    else:
        flags += ["--controllers=service"]
    os.execv(binary, [binary, *flags, *sys.argv[1:]])


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"error: {error}")
