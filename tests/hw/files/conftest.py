import os
from pathlib import Path

import pytest


@pytest.fixture
def measured():
    if not os.environ.get("AIRSUM_TEST_DATA"):
        pytest.skip("AIRSUM_TEST_DATA is not set")
    return Path(os.environ["AIRSUM_TEST_DATA"])
