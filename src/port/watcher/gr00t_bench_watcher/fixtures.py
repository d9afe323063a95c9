"""The fixtures that tt-metal's tests expect. A project's own take precedence."""

from collections.abc import Iterator
from typing import Any

import pytest


@pytest.fixture
def device_params(request: pytest.FixtureRequest) -> dict[str, Any]:
    return getattr(request, "param", {})


@pytest.fixture
def device(device_params: dict[str, Any]) -> Iterator[Any]:
    import ttnn

    opened = ttnn.open_device(device_id=0, **device_params)
    yield opened
    ttnn.close_device(opened)
