"""Telling the user about an optional part that is not installed."""

from importlib.util import find_spec

from tokenwire.core.errors import SetupError

_LOCAL_MODULES = ("llama_cpp", "gguf", "huggingface_hub", "jinja2", "llguidance", "psutil", "safetensors", "tokenizers")


def require_engine() -> None:
    if not all(find_spec(module) for module in _LOCAL_MODULES):
        raise SetupError(
            "Local models need the engine. In the tokenwire checkout, run: pip install '.[local]' "
            "(it compiles llama.cpp for some minutes; docs/install.md has the prebuilt and GPU routes)"
        )


def require_ray() -> None:
    # Plain `ray` comes without what Serve imports.
    if not all(find_spec(module) for module in ("ray", "fastapi", "grpc")):
        raise ImportError("tokenwire.ray_app needs Ray Serve. In the tokenwire checkout, run: pip install '.[ray]'")
