import pytest

from tests.graph import ops


@pytest.fixture
def calls():
    """How often each counting op has run during this test."""
    ops.calls.clear()
    return ops.calls
