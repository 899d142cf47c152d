"""Telling the user about an optional part that is not installed."""

from importlib.util import find_spec

from tokenwire.core.errors import SetupError

_ENGINES = ("xllamacpp", "llama_cpp")
_LOCAL_MODULES = ("gguf", "huggingface_hub", "jinja2", "llguidance", "PIL", "psutil", "safetensors", "tokenizers")


def require_engine() -> None:
    if not (any(map(find_spec, _ENGINES)) and all(map(find_spec, _LOCAL_MODULES))):
        raise SetupError(
            "Local models need the engine. In the tokenwire checkout, run: pip install '.[prebuilt]' "
            "(or pip install '.[local]', which compiles llama.cpp for some minutes; docs/install.md has the GPU routes)"
        )


def require_ray() -> None:
    # Plain `ray` comes without what Serve imports.
    if not all(find_spec(module) for module in ("ray", "fastapi", "grpc")):
        raise ImportError("tokenwire.ray_app needs Ray Serve. In the tokenwire checkout, run: pip install '.[ray]'")
