import msgspec
import numpy as np
import pytest

from voxtral_rt import InvalidOptionError, VoxtralRuntime
from voxtral_rt.options import TurnOptions

NOT_NUMBERS = [float("nan"), float("inf"), "1", None, True, 10**5000, -1]
BAD = {
    "speed": [*NOT_NUMBERS, 0.49, 2.01],
    "cfg": NOT_NUMBERS,
    "noise_scale": NOT_NUMBERS,
    "seed": [-1, 2**64, 1.0, "1", True],
    "voice": [1],
    "format": [None],
    "live": [1, "no"],
    "lexicon": [["a"], {"a": 1}, {" ": "b"}],
    "volume": [1],
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_value_is_refused_by_name(name):
    for value in BAD[name]:
        with pytest.raises(InvalidOptionError, match=name):
            TurnOptions().replace(**{name: value})


@pytest.mark.parametrize("change", [{"speed": 1.3}, {"lexicon": {"a": "b"}}])
def test_raw_refuses_what_it_would_ignore(change):
    with pytest.raises(InvalidOptionError, match=f"{next(iter(change))} cannot be used with raw"):
        TurnOptions(raw=True, **change)


def test_numpy_scalars_can_cross_a_socket():
    options = TurnOptions(seed=np.int64(3), speed=np.float32(1.5))
    assert msgspec.json.encode(options) == b'{"seed":3,"speed":1.5}'


@pytest.mark.parametrize(
    ("name", "value"),
    [("model", None), ("model", ""), ("device", 0), ("precision", "half"), ("flow_steps", 0), ("max_streams", 1.5)],
)
def test_a_bad_runtime_option_is_refused_by_name(name, value):
    with pytest.raises(InvalidOptionError, match=name):
        VoxtralRuntime(**{name: value})
