"""What a MODEL argument means: its forms, the choice of file, and local paths."""

import pytest

from tokenwire.core.errors import SetupError
from tokenwire.local.store.obtain import StoredModel, obtain
from tokenwire.local.store.reference import parse_reference
from tokenwire.local.store.variants import choose_variant, list_variants

FILES = [
    "README.md",
    "imatrix.gguf",
    "mmproj-m-F16.gguf",
    "m-BF16.gguf",
    "m.f16.gguf",
    "m-Q4_K.gguf",
    "m-q4_k_m.gguf",
    "m-q4_k_m-00001-of-00002.gguf",
    "m-q4_k_m-00002-of-00002.gguf",
    "m-IQ2_XXS-imatrix.gguf",
    "m-UD-Q4_K_XL.gguf",
    "Q6_K/m-00002-of-00002.gguf",
    "Q6_K/m-00001-of-00002.gguf",
    "small-Q2_K.gguf",
    "large-Q2_K.gguf",
]


@pytest.fixture(autouse=True)
def _empty_folder(store_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a/b-1.5/ ", "a/b-1.5"),
        ("a/b:q8_0", "a/b:q8_0"),
        ("a/b:m.gguf", "a/b:m.gguf"),
        ("hf.co/a/b:Q8_0", "a/b:Q8_0"),
        ("hf.co/a/b.gguf", "a/b.gguf"),
        ("https://huggingface.co/a/b/tree/main", "a/b"),
        ("https://huggingface.co/a/b/resolve/main/sub/m.gguf?download=true", "a/b:m.gguf"),
    ],
)
def test_pasted_forms(text, expected):
    assert str(parse_reference(text)) == expected


@pytest.mark.parametrize("text", ["models/foo.gguf", "./a", "../a", "a/b/c", "llama3", "~nobody-here/a"])
def test_mistyped_paths_are_not_repos(text):
    with pytest.raises(SetupError, match="No such file or folder"):
        parse_reference(text)


@pytest.mark.parametrize("text", ["", "https://example.com/a/b", "hf.co/a/b/tree/other-branch"])
def test_other_forms_are_explained(text):
    with pytest.raises(SetupError, match="owner/repo"):
        parse_reference(text)


@pytest.mark.parametrize(
    ("wanted", "parts"),
    [
        (None, ["m-q4_k_m.gguf"]),
        ("q4_k", ["m-Q4_K.gguf"]),
        ("F16", ["m.f16.gguf"]),
        ("bf16", ["m-BF16.gguf"]),
        ("IQ2_XXS", ["m-IQ2_XXS-imatrix.gguf"]),
        ("UD-Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        ("Q6_K", ["Q6_K/m-00001-of-00002.gguf", "Q6_K/m-00002-of-00002.gguf"]),
        ("small-Q2_K.gguf", ["small-Q2_K.gguf"]),
    ],
)
def test_choice_of_file(wanted, parts):
    assert choose_variant("a/b", list_variants(FILES), wanted).parts == parts


def test_an_ambiguous_quant_lists_the_candidates():
    with pytest.raises(SetupError, match="large-Q2_K, small-Q2_K"):
        choose_variant("a/b", list_variants(FILES), "Q2_K")


def test_projectors_and_calibration_data_are_not_models():
    assert list_variants(["mmproj-m-F16.gguf", "m.imatrix.gguf"]) == []


@pytest.mark.parametrize("draft", ["mtp-m", "dflash-m", "eagle3-m", "dspark-m", "MTP/mtp-m", "m-mtp"])
def test_drafts_are_not_models(draft):
    variants = list_variants([f"{draft}-Q8_0.gguf", f"{draft}-Q4_K_M.gguf", "m-Q8_0.gguf"])
    assert [(variant.tag, variant.parts) for variant in variants] == [("Q8_0", ["m-Q8_0.gguf"])]


@pytest.mark.parametrize("file", ["m-MTP-Q8_0.gguf", "m-mtp-Q8_0.gguf", "smtp-m-Q8_0.gguf"])
def test_a_model_may_have_a_drafts_word_in_its_name(file):
    assert [variant.parts for variant in list_variants([file, "mtp-m-Q8_0.gguf"])] == [[file]]


def test_a_file_is_used_in_place_under_the_name_of_its_link(tmp_path, store_home, monkeypatch):
    (tmp_path / "blob").write_bytes(b"GGUF")
    (tmp_path / "m-1.5b.gguf").symlink_to("blob")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert obtain("~/m-1.5b.gguf") == StoredModel("m-1.5b", tmp_path / "m-1.5b.gguf")
    assert not store_home.exists()


def test_a_split_model_needs_every_part_and_starts_at_the_first(tmp_path):
    first, second = (tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2))
    second.write_bytes(b"GGUF")
    with pytest.raises(SetupError, match=f"{first.name} is missing"):
        obtain(second.name)
    first.write_bytes(b"GGUF")
    assert obtain(second.name) == StoredModel("m", first)
    assert obtain(".") == StoredModel(tmp_path.name, first)


def test_a_file_that_is_no_gguf(tmp_path):
    (tmp_path / "m.gguf").write_text("version https://git-lfs")
    with pytest.raises(SetupError, match="not a GGUF"):
        obtain("m.gguf")
