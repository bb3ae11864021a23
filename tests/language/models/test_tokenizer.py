import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer
from tokenizers.models import BPE, Unigram

from perceptual_laga.errors import InputError
from perceptual_laga.language.models.files import ModelFiles
from perceptual_laga.language.models.tokenizer import TextTokenizer
from perceptual_laga.language.settings import LanguageSettings

PIECES = "the| red|mug|ing|tion| |  |\n|<eos>|<table>|<unused9>|<0x41>|▁|猫|café|🫖|\U000e0fff".split("|")  # noqa: SIM905


@pytest.fixture(scope="module")
def ours_and_whole():
    path = ModelFiles(LanguageSettings().encoder).find("tokenizer.json")
    whole = Tokenizer.from_file(str(path))
    whole.enable_truncation(64)
    whole.encode_special_tokens = True
    return TextTokenizer(path, 64), whole


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=12).map("".join))
@example("a red nintendo switch joy-con controller " * 20)
def test_any_text_gets_the_whole_tokenizers_ids(ours_and_whole, text):
    ours, whole = ours_and_whole
    expected = whole.encode(text)
    assert ours(text) == (expected.ids, bool(expected.overflowing))


def test_merges_may_be_spelt_in_the_formats_older_way(tmp_path):
    config = json.loads(Tokenizer(BPE({"<pad>": 0, "<eos>": 1, "a": 2, "b": 3, "ab": 4}, [("a", "b")])).to_str())
    config["model"]["merges"] = ["a b"]
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(config))
    assert TextTokenizer(path, 4)("bab") == ([3, 4, 0, 0], False)


@pytest.mark.parametrize("content", [Tokenizer(Unigram()).to_str(), "{}", '{"model": {"ty'])
def test_another_kind_of_tokenizer_or_a_damaged_one_is_refused_by_name(tmp_path, content):
    (path := tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        TextTokenizer(path, 4)
