"""The integration tests' fixtures."""

from integration.conftest import (  # noqa: F401
    _servers,
    api_servers,
    aws,
    cluster,
    deploy,
    elbow,
    pytest_configure,
    require,
    start_relay,
    world,
)
