"""The part of llama.cpp's C API that tokenwire calls, under its own names. Importing this opens the library.

A library that is not the expected build raises `SetupError` here, before any struct is passed to it.
"""

import platform
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_bool,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
)
from ctypes import c_void_p as handle

from tokenwire.local.llama import structs
from tokenwire.local.llama.builds import choose_build
from tokenwire.local.llama.exports import Exports
from tokenwire.local.llama.structs import Batch, GgufParams, ModelParams, Opaque

_build = choose_build()
_exports = Exports(_build, _build.open())
_function, _default_params = _exports.function, _exports.default_params

ContextParams = structs.context_params(_build.source)
llama_model_default_params = _default_params("llama_model_default_params", ModelParams, structs.MODEL_DEFAULTS)
llama_context_default_params = _default_params("llama_context_default_params", ContextParams, structs.CONTEXT_DEFAULTS)

ENGINE = str(_build)
"""The build in use, in words."""
BUILD = " ".join(
    [
        ENGINE,
        _function("llama_version", c_char_p)().decode(),
        _function("ggml_commit", c_char_p)().decode(),
        platform.machine(),
        str(sum(path.stat().st_size for path in _build.files())),  # The makers' GPU wheels share one version.
    ]
)
"""What tells this library from any other."""

GGML_BACKEND_DEVICE_TYPE_CPU, GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU = 0, 1, 2
GGML_LOG_LEVEL_ERROR = 4
GGML_TYPE_F16, GGML_TYPE_Q8_0 = 1, 8
LLAMA_LOAD_MODE_NONE, LLAMA_LOAD_MODE_MMAP = 0, 1
LLAMA_POOLING_TYPE_MEAN, LLAMA_POOLING_TYPE_CLS, LLAMA_POOLING_TYPE_LAST, LLAMA_POOLING_TYPE_RANK = 1, 2, 3, 4
LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY = 1
LLAMA_TOKEN_ATTR_UNKNOWN, LLAMA_TOKEN_ATTR_CONTROL, LLAMA_TOKEN_ATTR_USER_DEFINED = 1 << 0, 1 << 3, 1 << 4
LLAMA_TOKEN_ATTR_LSTRIP, LLAMA_TOKEN_ATTR_RSTRIP = 1 << 7, 1 << 8
LLAMA_VOCAB_TYPE_BPE, LLAMA_VOCAB_TYPE_WPM, LLAMA_VOCAB_TYPE_UGM = 2, 3, 4

llama_token = c_int32
llama_log_callback = CFUNCTYPE(None, c_int32, c_char_p, handle)
llama_log_set = _function("llama_log_set", None, llama_log_callback, handle)
llama_backend_init = _function("llama_backend_init", None)

ggml_backend_dev_count = _function("ggml_backend_dev_count", c_size_t)
ggml_backend_dev_get = _function("ggml_backend_dev_get", handle, c_size_t)
ggml_backend_dev_by_type = _function("ggml_backend_dev_by_type", handle, c_int32)
ggml_backend_dev_type = _function("ggml_backend_dev_type", c_int32, handle)
ggml_backend_dev_memory = _function("ggml_backend_dev_memory", None, handle, POINTER(c_size_t), POINTER(c_size_t))
ggml_backend_dev_backend_reg = _function("ggml_backend_dev_backend_reg", handle, handle)
ggml_backend_reg_get_proc_address = _function("ggml_backend_reg_get_proc_address", handle, handle, c_char_p)
ggml_threadpool_params_init = _function("ggml_threadpool_params_init", None, POINTER(Opaque), c_int32)

gguf_init_from_file = _function("gguf_init_from_file", handle, c_char_p, GgufParams)
gguf_free = _function("gguf_free", None, handle)
gguf_get_n_tensors = _function("gguf_get_n_tensors", c_int64, handle)
gguf_get_tensor_name = _function("gguf_get_tensor_name", c_char_p, handle, c_int64)
gguf_get_tensor_size = _function("gguf_get_tensor_size", c_size_t, handle, c_int64)

llama_model_load_from_file = _function("llama_model_load_from_file", handle, c_char_p, ModelParams)
llama_model_free = _function("llama_model_free", None, handle)
llama_model_get_vocab = _function("llama_model_get_vocab", handle, handle)
llama_model_meta_val_str = _function("llama_model_meta_val_str", c_int32, handle, c_char_p, c_char_p, c_size_t)
llama_model_chat_template = _function("llama_model_chat_template", c_char_p, handle, c_char_p)
llama_model_size = _function("llama_model_size", c_uint64, handle)
llama_model_n_ctx_train = _function("llama_model_n_ctx_train", c_int32, handle)
llama_model_n_embd_inp = _function("llama_model_n_embd_inp", c_int32, handle)
llama_model_n_embd_out = _function("llama_model_n_embd_out", c_int32, handle)
llama_model_n_cls_out = _function("llama_model_n_cls_out", c_uint32, handle)
llama_model_n_swa = _function("llama_model_n_swa", c_int32, handle)
llama_model_has_encoder = _function("llama_model_has_encoder", c_bool, handle)
llama_model_has_decoder = _function("llama_model_has_decoder", c_bool, handle)
llama_model_is_diffusion = _function("llama_model_is_diffusion", c_bool, handle)
llama_model_is_hybrid = _function("llama_model_is_hybrid", c_bool, handle)
llama_model_is_recurrent = _function("llama_model_is_recurrent", c_bool, handle)

llama_vocab_type = _function("llama_vocab_type", c_int32, handle)
llama_vocab_n_tokens = _function("llama_vocab_n_tokens", c_int32, handle)
llama_vocab_bos = _function("llama_vocab_bos", llama_token, handle)
llama_vocab_eos = _function("llama_vocab_eos", llama_token, handle)
llama_vocab_sep = _function("llama_vocab_sep", llama_token, handle)
llama_vocab_fim_pre = _function("llama_vocab_fim_pre", llama_token, handle)
llama_vocab_fim_suf = _function("llama_vocab_fim_suf", llama_token, handle)
llama_vocab_fim_mid = _function("llama_vocab_fim_mid", llama_token, handle)
llama_vocab_get_add_bos = _function("llama_vocab_get_add_bos", c_bool, handle)
llama_vocab_get_add_eos = _function("llama_vocab_get_add_eos", c_bool, handle)
llama_vocab_get_add_sep = _function("llama_vocab_get_add_sep", c_bool, handle)
llama_vocab_get_attr = _function("llama_vocab_get_attr", c_int32, handle, llama_token)
llama_vocab_get_text = _function("llama_vocab_get_text", c_char_p, handle, llama_token)
llama_vocab_is_eog = _function("llama_vocab_is_eog", c_bool, handle, llama_token)
llama_vocab_get_suppress_tokens = _function(
    "llama_vocab_get_suppress_tokens", POINTER(llama_token), handle, POINTER(c_int32)
)
llama_token_to_piece = _function(
    "llama_token_to_piece", c_int32, handle, llama_token, c_char_p, c_int32, c_int32, c_bool
)
llama_tokenize = _function(
    "llama_tokenize", c_int32, handle, c_char_p, c_int32, POINTER(llama_token), c_int32, c_bool, c_bool
)

llama_init_from_model = _function("llama_init_from_model", handle, handle, ContextParams)
llama_free = _function("llama_free", None, handle)
llama_attach_threadpool = _function("llama_attach_threadpool", None, handle, handle, handle)
llama_set_causal_attn = _function("llama_set_causal_attn", None, handle, c_bool)
llama_batch_init = _function("llama_batch_init", Batch, c_int32, c_int32, c_int32)
llama_batch_free = _function("llama_batch_free", None, Batch)
llama_decode = _function("llama_decode", c_int32, handle, Batch)
llama_get_logits = _function("llama_get_logits", POINTER(c_float), handle)
llama_get_embeddings_seq = _function("llama_get_embeddings_seq", POINTER(c_float), handle, c_int32)

llama_get_memory = _function("llama_get_memory", handle, handle)
llama_memory_clear = _function("llama_memory_clear", None, handle, c_bool)
llama_memory_seq_rm = _function("llama_memory_seq_rm", c_bool, handle, c_int32, c_int32, c_int32)
llama_memory_seq_cp = _function("llama_memory_seq_cp", None, handle, c_int32, c_int32, c_int32, c_int32)
llama_memory_seq_pos_min = _function("llama_memory_seq_pos_min", c_int32, handle, c_int32)
llama_memory_seq_pos_max = _function("llama_memory_seq_pos_max", c_int32, handle, c_int32)
llama_state_seq_get_size_ext = _function("llama_state_seq_get_size_ext", c_size_t, handle, c_int32, c_uint32)
llama_state_seq_get_data_ext = _function(
    "llama_state_seq_get_data_ext", c_size_t, handle, handle, c_size_t, c_int32, c_uint32
)
llama_state_seq_set_data_ext = _function(
    "llama_state_seq_set_data_ext", c_size_t, handle, handle, c_size_t, c_int32, c_uint32
)
