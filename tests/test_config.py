import pytest

from captioning.errors import ReelcapError
from captioning.model.config import ORDERS
from reelcap.config import PRESETS, load_config
from tuning.config import Range
from tuning.space import Space


def test_each_layer_goes_over_the_last(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "preset: stc\nsearch:\ntrain:\n  epochs: 7\n  l2: 1e-3\nmodel.order: t-s-c\n", encoding="utf-16"
    )
    config = load_config(
        None, file, ["train.epochs = 3", "features.backbones=vgg16,i3d", "features.weights.a.b=/w"]
    )
    assert (config.model.hidden, config.model.order, config.train.epochs, config.train.l2) == (
        1024,
        "T-S-C",
        3,
        0.001,
    )
    assert (config.features.backbones, config.features.weights) == (["vgg16", "i3d"], {"a.b": "/w"})
    assert load_config("fast", file, {"train.epochs": 5}).model.hidden == load_config().model.hidden


def test_the_papers_presets_are_as_published():
    stc, att = load_config("stc"), load_config("att-bil-sl")
    assert (stc.features.frames, stc.features.grid, stc.model.hidden, stc.model.embedding) == (
        26,
        8,
        1024,
        512,
    )
    assert (stc.text.max_words, stc.text.min_count, stc.train.learning_rate, stc.search.beam_width) == (
        20,
        4,
        1e-3,
        6,
    )
    assert (att.features.frames, att.model.hidden, att.model.dropout, att.search.beam_width) == (
        25,
        512,
        0.5,
        5,
    )
    assert (att.train.learning_rate, att.train.batch_captions, att.train.epochs, att.train.patience) == (
        1e-5,
        64,
        500,
        25,
    )
    assert load_config("att-bil-sl-lite") == load_config(
        "att-bil-sl", None, ["features.backbones=inception-v3"]
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", "unknown setting train.epoch; the nearest is train.epochs"),
        ("trian.epochs=3", "unknown setting trian.epochs; the nearest is train.epochs"),
        ("epochs=3", "the nearest is train.epochs"),
        ("model.beam_width=3", "the nearest is search.beam_width"),
        ("train.epochs=0", "train.epochs=0: Input should be greater"),
        ("train.epochs.most=1", "epochs is a single value"),
        ("train.l2=.nan", "finite"),
        ("model.order=S-ST", "each attention once"),
        ("train.epochs", "KEY=VALUE"),
        ("train.epochs=[", "not valid YAML"),
        ("tune.space.train.l2={low: 0, high: 1, log: true}", "above 0 for log"),
    ],
)
def test_a_bad_setting_is_one_clear_line(setting, message):
    with pytest.raises(ReelcapError, match=message) as refusal:
        load_config(None, None, [setting])
    assert "\n" not in str(refusal.value)


def space_of(preset=None, settings=()):
    config = load_config(preset, None, settings)
    return Space(config.recipe, config.tune), config


@pytest.mark.parametrize("preset", PRESETS)
def test_the_presets_own_settings_are_the_first_trial(preset):
    space, config = space_of(preset)
    regions = config.features.grid**2
    first = space.first_points(regions)
    assert space.recipe_at(first[0], regions) == config.recipe
    orders = {space.recipe_at(point, regions).model.order for point in first}
    assert orders == (set(ORDERS) if config.model.encoder == "none" else {"T", "C-T", "T-C"})
    assert space.within_ranges(first[0])["train.l2"] > 0


def test_the_space_can_be_changed_and_can_hold_the_encoder():
    space, _ = space_of(
        None, ["tune.space={model.encoder: [none, bilstm], train.l2: null, model.hidden: {low: 8, high: 64}}"]
    )
    assert "train.l2" not in space.values
    assert space.values["model.hidden"] == Range(low=8, high=64)
    assert (
        space.recipe_at(space.own | {"model.encoder": "bilstm", "model.order": "ST-C"}, 4).model.order
        == "T-C"
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("features.grid: [1, 2]", "only in model and train"),
        ("train.l3: [1]", "nearest is train.l2"),
        ("model.order: [X]", "'X'"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(entry, message):
    with pytest.raises(ReelcapError, match=message):
        space_of(None, [f"tune.space={{{entry}}}"])
