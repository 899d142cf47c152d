from tokenwire.local.llama import Vocabulary
from tokenwire.local.store.obtain import obtain

STARTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "<|im_start|>user\nIt's 2048 km to  Zürich 🚆<|im_end|>\n"
# From the model's own tokenizer.json.
IDS = [
    1,
    4093,
    198,
    1589,
    506,
    216,
    34,
    32,
    36,
    40,
    6381,
    288,
    216,
    1777,
    7170,
    5130,
    15107,
    244,
    224,
    2,
    198,
]


def test_the_starter_model_tokenizes_like_its_own_tokenizer():
    model = obtain(STARTER)
    assert model.name == STARTER
    with Vocabulary(model.path) as vocabulary:
        assert vocabulary.encode(TEXT, parse_control=True) == IDS
