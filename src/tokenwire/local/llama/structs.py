"""The structs of llama.cpp's C API, and the check that a library lays them out as declared here."""

from ctypes import POINTER, Structure, c_bool, c_char_p, c_float, c_int8, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

from tokenwire.local.llama.builds import COMPILED, Source


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Batch(Structure):
    _fields_ = (
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("embd", POINTER(c_float)),
        *_fields(POINTER(c_int32), "pos n_seq_id"),
        ("seq_id", POINTER(POINTER(c_int32))),
        ("logits", POINTER(c_int8)),
    )


class GgufParams(Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


class ModelParams(Structure):
    __slots__ = ()  # A misspelt field is an error, not a new attribute.
    _fields_ = (
        *_fields(c_void_p, "devices tensor_buft_overrides"),
        *_fields(c_int32, "n_gpu_layers split_mode load_mode lazy_mode main_gpu"),
        *_fields(c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
        *_fields(c_bool, "vocab_only check_tensors use_extra_bufts no_host no_alloc load_mtp"),
    )


def context_params(source: Source) -> type[Structure]:
    """The two sources are different commits of llama.cpp, and each has one field that the other lacks."""
    compiled = source is COMPILED

    class ContextParams(Structure):
        __slots__ = ()
        _fields_ = (
            *_fields(c_uint32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_outputs_max n_outputs_max_per_seq"),
            *_fields(c_int32, "n_threads n_threads_batch"),
            *_fields(c_int32, "ctx_type rope_scaling_type pooling_type attention_type flash_attn_type"),
            *_fields(c_float, "rope_freq_base rope_freq_scale"),
            *_fields(c_float, "yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow"),
            ("yarn_orig_ctx", c_uint32),
            *_fields(c_float, "" if compiled else "defrag_thold"),
            *_fields(c_void_p, "cb_eval cb_eval_user_data"),
            *_fields(c_int32, "type_k type_v"),
            ("moe_cache_size", c_size_t),
            *_fields(c_float, "moe_cache_cpu_share" if compiled else ""),
            *_fields(c_void_p, "abort_callback abort_callback_data"),
            *_fields(c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
            ("samplers", c_void_p),
            ("n_samplers", c_size_t),
            ("ctx_other", c_void_p),
        )

    return ContextParams


class ProjectorParams(Structure):
    __slots__ = ()
    _fields_ = (
        ("use_gpu", c_bool),
        ("device", c_void_p),
        ("print_timings", c_bool),
        ("n_threads", c_int32),
        *_fields(c_void_p, "image_marker media_marker"),
        ("flash_attn_type", c_int32),
        ("warmup", c_bool),
        *_fields(c_int32, "image_min_tokens image_max_tokens"),
        *_fields(c_void_p, "cb_eval cb_eval_user_data"),
        ("batch_max_tokens", c_int32),
        *_fields(c_void_p, "progress_callback progress_callback_user_data"),
    )


class InputText(Structure):
    _fields_ = (("text", c_char_p), ("text_len", c_size_t), *_fields(c_bool, "add_special parse_special"))


class DecoderPosition(Structure):
    _fields_ = _fields(c_uint32, "t x y z")


# The defaults that are not zero. A field that has moved shows as a wrong default.
MODEL_DEFAULTS = {"n_gpu_layers": -1, "split_mode": 1, "load_mode": -1, "lazy_mode": 1, "use_extra_bufts": 1}
CONTEXT_DEFAULTS = {
    "n_ctx": 512,
    "n_batch": 2048,
    "n_ubatch": 512,
    **dict.fromkeys(["n_threads", "n_threads_batch"], 4),
    **dict.fromkeys(["n_seq_max", "n_outputs_max_per_seq", "type_k", "type_v"], 1),
    **dict.fromkeys(["offload_kqv", "no_perf", "op_offload", "swa_full"], 1),
    **dict.fromkeys(["rope_scaling_type", "pooling_type", "attention_type", "flash_attn_type"], -1),
    **dict.fromkeys(["yarn_ext_factor", "yarn_attn_factor", "yarn_beta_fast", "yarn_beta_slow", "defrag_thold"], -1),
}
PROJECTOR_DEFAULTS = {
    **dict.fromkeys(["use_gpu", "print_timings", "warmup"], 1),
    **dict.fromkeys(["flash_attn_type", "image_min_tokens", "image_max_tokens"], -1),
    "n_threads": 4,
    "batch_max_tokens": 1024,
}


class Opaque(Structure):
    """Room for any struct of parameters, whatever its layout."""

    _fields_ = (("words", c_size_t * 512),)


def misplaced_field(layout: type[Structure], returned: Opaque, defaults: dict[str, int]) -> str | None:
    """The first field of `layout` that does not hold its default in what the library returned."""
    params = layout.from_buffer_copy(returned)
    names = (field[0] for field in layout._fields_)
    return next((name for name in names if (getattr(params, name) or 0) != defaults.get(name, 0)), None)
