import pytest

from benchmarks import beam, gpu
from tests.test_equations import make_model


@pytest.mark.slow
def test_the_gpu_scripts_checks_hold_on_a_small_model_on_any_device(monkeypatch):
    def small():
        return make_model("S-C-T").float().to(gpu.best_device()), 3

    monkeypatch.setattr("benchmarks.paper_size.WORDS", 10)
    monkeypatch.setattr(gpu, "stc", small)
    monkeypatch.setattr(beam, "stc", small)
    result = gpu.measure_all([(2, 4)], images=1)
    assert result["msvd_epoch_s"] * result["ours"] == pytest.approx(gpu.MSVD_CAPTIONS)
    assert len(result["images_a_second"]) == 3
