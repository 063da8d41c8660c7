import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("REELCAP_TEST_DATA")
    if not folder:
        pytest.skip("REELCAP_TEST_DATA does not name a folder of real clips and captions")
    return Path(folder).resolve()
