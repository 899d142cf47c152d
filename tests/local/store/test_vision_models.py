"""Converting a model that sees, and what `serve` does with a projector before anything loads."""

import json
import shutil

import gguf
import numpy as np
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from tests.local.store import tiny_vision
from tests.local.store.commands import pulled, refusal, stored_files
from tests.local.store.tiny import write_json
from tests.local.store.tiny_vision import IMAGE_PROCESSOR, TEMPLATE, TILE, write_vision_checkpoint
from tests.support.pictures import noise
from tests.support.process import running, tokenwire
from tokenwire import create_app
from tokenwire.core.errors import SetupError
from tokenwire.local.header import read_header
from tokenwire.local.images.layout import Shape
from tokenwire.local.llama import Model
from tokenwire.local.llama.projector import Projector
from tokenwire.local.projector_check import projector_fault
from tokenwire.local.store.obtain import obtain


@pytest.fixture
def folder(store_home, tmp_path):
    write_vision_checkpoint(tmp_path / "sees")
    return tmp_path / "sees"


@pytest.fixture
def stored(folder):
    return obtain(str(folder))


@pytest.fixture
def wider(store_home, tmp_path):
    """Another model's projector."""
    write_vision_checkpoint(tmp_path / "wide", hidden_size=128)
    return obtain(str(tmp_path / "wide")).projector


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    write_json(path, value)


def changed_copy(projector, path, key, kind, value):
    details = {key: MetadataDetails(kind, value)}
    copy_with_new_metadata(gguf.GGUFReader(projector), gguf.GGUFWriter(path, "clip"), details, [])
    return path


def last_line(*arguments):
    result = tokenwire("serve", "--port", 0, *arguments)
    assert result.returncode in (1, 2)
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def test_the_projector_agrees_with_a_forward_pass_in_numpy(store_home, tmp_path):
    config, weights = write_vision_checkpoint(tmp_path / "sees", hidden_size=96)
    stored = obtain(str(tmp_path / "sees"))
    pixels = np.random.default_rng(0).integers(0, 256, (TILE, TILE, 3), np.uint8)
    projector = Projector(stored.projector, Model(stored.path, 0), threads=1, on_gpu=False)
    image = projector.tile(Shape(TILE, TILE, low_detail=False), pixels.tobytes())
    expected = tiny_vision.embeddings(config, weights, IMAGE_PROCESSOR, pixels)
    error = projector.encode(image, 0, lambda: True).rows - expected
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize(("columns", "rows"), [(2, 1), (2, 3)])
def test_a_small_image_is_read_as_under_a_projector_of_its_own_size(store_home, tmp_path, columns, rows):
    pixels = noise(0, (columns * TILE, rows * TILE))

    def read(tiles_along):
        write_vision_checkpoint(folder := tmp_path / f"along-{tiles_along}", hidden_size=96)
        edit(folder / "preprocessor_config.json", lambda config: config["size"].update(longest_edge=tiles_along * TILE))
        stored = obtain(str(folder))
        projector = Projector(stored.projector, Model(stored.path, 0), threads=1, on_gpu=False)
        image = projector.tile(shape := Shape(*pixels.size, low_detail=False), pixels.tobytes())
        assert projector.tile(shape).layout == image.layout
        return image.layout, [projector.encode(image, number, lambda: True).rows for number in range(len(image.tiles))]

    (layout, tiles), (expected_layout, expected_tiles) = read(4), read(max(columns, rows))
    assert (layout, len(tiles)) == (expected_layout, columns * rows + 1)
    for tile, expected in zip(tiles, expected_tiles, strict=True):
        assert np.linalg.norm(tile - expected) < 0.03 * np.linalg.norm(expected)


def test_a_repo_leaves_a_model_and_a_projector(hub, folder, store_home):
    hub.repos["acme/sees"] = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert read_header(pulled("acme/sees"))["tokenizer.chat_template"] == TEMPLATE
    assert stored_files(store_home) == ["mmproj-sees-Q8_0.gguf", "model.json", "sees-Q8_0.gguf", "store.json"]


def test_smolvlm2_leaves_out_defaults_and_keeps_everything_in_the_processors_file(store_home, tmp_path):
    write_vision_checkpoint(folder := tmp_path / "two", model_type="smolvlm", num_attention_heads=32)
    edit(folder / "config.json", lambda config: config["text_config"].pop("num_attention_heads"))
    for name in ("chat_template.json", "preprocessor_config.json"):
        (folder / name).unlink()
    write_json(folder / "processor_config.json", {"chat_template": TEMPLATE, "image_processor": IMAGE_PROCESSOR})
    stored = obtain(str(folder))
    header = read_header(stored.path)
    assert (header["llama.attention.head_count"], header["tokenizer.chat_template"]) == (32, TEMPLATE)
    assert read_header(stored.projector)["clip.vision.preproc_image_size"] == TILE


@pytest.mark.parametrize(
    ("file", "change", "reason"),
    [
        ("config.json", lambda config: config["text_config"].update(model_type="qwen2"), "text model is 'qwen2'"),
        ("config.json", lambda config: config["text_config"].update(hidden_size="wide"), "in text_config"),
        ("config.json", lambda config: config["vision_config"].update(hidden_act="quick_gelu"), "quick_gelu"),
        ("config.json", lambda config: config["vision_config"].update(num_hidden_layers=1), "does not account"),
        ("config.json", lambda config: config.update(scale_factor=3), "do not fit"),
        ("preprocessor_config.json", lambda config: config.update(max_image_size={"longest_edge": 9}), "tiles"),
    ],
)
def test_what_would_see_wrongly_is_refused(folder, store_home, file, change, reason):
    edit(folder / file, change)
    with pytest.raises(SetupError, match=reason):
        obtain(str(folder))
    assert stored_files(store_home) == []


def test_another_vision_architecture_is_told_what_to_use(folder):
    edit(folder / "config.json", lambda config: config.update(model_type="qwen2_5_vl"))
    assert all(word in refusal(str(folder)) for word in ("'qwen2_5_vl'", "GGUF", "mmproj"))


def test_a_lost_projector_is_converted_again(folder, stored):
    stored.projector.unlink()
    assert obtain(str(folder)).projector.is_file()


def test_a_wrong_projector_is_named(stored, wider, tmp_path):
    (tmp_path / "page.gguf").write_text("<html>")
    deaf = changed_copy(wider, tmp_path / "a.gguf", "clip.has_vision_encoder", gguf.GGUFValueType.BOOL, False)
    for file, cause in {
        tmp_path / "absent.gguf": "No such file",
        tmp_path: "is a folder",
        tmp_path / "page.gguf": "not a GGUF",
        stored.path: "not a projector",
        deaf: "no image encoder",
        wider: "width 128, and sees-Q8_0.gguf takes 64",
    }.items():
        assert cause in projector_fault(stored.path, file)
    assert projector_fault(stored.path, stored.projector) is None


def test_the_width_that_an_early_llava_states_is_not_held_against_it(stored, wider, tmp_path):
    llava = changed_copy(wider, tmp_path / "a.gguf", "clip.projector_type", gguf.GGUFValueType.STRING, "mlp")
    assert projector_fault(stored.path, llava) is None


def test_serve_stops_at_a_mistake(stored, wider):
    assert "another model" in last_line(stored.path, "--mmproj", wider)
    assert "is a projector, not a model" in last_line(stored.projector)
    assert "not both" in last_line(stored.path, "--mmproj", stored.projector, "--no-mmproj")


def test_a_config_names_a_projector_from_its_own_folder(stored, wider, tmp_path):
    shutil.copy(wider, tmp_path / "eyes.gguf")
    (config := tmp_path / "t.toml").write_text(f"[models.m]\nsource = '{stored.path}'\nmmproj = 'eyes.gguf'")
    with pytest.raises(ValueError, match=r"models\.m\.mmproj: eyes\.gguf is the projector of another model"):
        create_app(config)


def test_the_budget_counts_the_projector_unless_it_is_turned_off(stored, tmp_path):
    with stored.projector.open("ab") as file:
        file.truncate(2**21)
    text = f"[server]\nmemory = '1MiB'\n[models.m]\nsource = '{stored.path}'\n"
    (config := tmp_path / "t.toml").write_text(text)
    with pytest.raises(ValueError, match="with its projector"):
        create_app(config)
    config.write_text(f"{text}mmproj = false")
    assert create_app(config)


def test_a_projector_beside_the_file_is_used_only_if_it_fits_and_is_wanted(stored, wider, tmp_path):
    def started(*flags):
        with running("serve", model, "--threads", 1, "--parallel", 1, *flags) as server:
            return server.banner(), server.log

    model = shutil.copy(stored.path, tmp_path / "m.gguf")
    shutil.copy(stored.projector, tmp_path / "mmproj-F16.gguf")
    assert "through mmproj-F16.gguf" in started()[0]
    assert "mmproj" not in started("--no-mmproj")[0]
    shutil.copy(wider, tmp_path / "mmproj-F16.gguf")
    banner, log = started()
    assert "mmproj" not in banner
    assert "m will not see images" in log
