import threading
from unittest import mock

import pytest

from reelcap.commands.serve import running_server
from tests.servers import connect, post


@pytest.mark.ray
@pytest.mark.slow
def test_a_stopped_server_does_not_start_ray_again(tiny_model, shapes):
    with running_server(tiny_model) as (url, _), connect(url) as client:
        assert post(client, shapes.videos / "clip000.mp4").status_code == 200
    started = threading.Event()
    with mock.patch("ray.init", started.set):
        assert not started.wait(25)  # a handle reports every 10 s
