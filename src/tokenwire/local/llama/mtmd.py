"""The part of llama.cpp's multimodal API that tokenwire calls. Only a model with a projector imports this."""

from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_uint32
from ctypes import c_void_p as handle

from tokenwire.local.llama.builds import choose_build
from tokenwire.local.llama.exports import Exports
from tokenwire.local.llama.structs import PROJECTOR_DEFAULTS, DecoderPosition, InputText, ProjectorParams

_build = choose_build()
_exports = Exports(_build, _build.open(["mtmd"]))
_function = _exports.function

MTMD_INPUT_CHUNK_TYPE_TEXT = 0

ggml_backend_sched_eval_callback = CFUNCTYPE(c_bool, handle, c_bool, handle)

mtmd_log_set = _function("mtmd_log_set", None, handle, handle)
_defaults = PROJECTOR_DEFAULTS | {"media_marker": _function("mtmd_default_marker", handle)()}
mtmd_context_params_default = _exports.default_params("mtmd_context_params_default", ProjectorParams, _defaults)
mtmd_init_from_file = _function("mtmd_init_from_file", handle, c_char_p, handle, ProjectorParams)
mtmd_free = _function("mtmd_free", None, handle)
mtmd_get_marker = _function("mtmd_get_marker", c_char_p, handle)
mtmd_support_vision = _function("mtmd_support_vision", c_bool, handle)
mtmd_decode_use_mrope = _function("mtmd_decode_use_mrope", c_bool, handle)
mtmd_decode_use_non_causal = _function("mtmd_decode_use_non_causal", c_bool, handle, handle)

mtmd_bitmap_init = _function("mtmd_bitmap_init", handle, c_uint32, c_uint32, c_char_p)
mtmd_bitmap_free = _function("mtmd_bitmap_free", None, handle)
mtmd_tokenize = _function("mtmd_tokenize", c_int32, handle, handle, POINTER(InputText), POINTER(handle), c_size_t)

mtmd_input_chunks_init = _function("mtmd_input_chunks_init", handle)
mtmd_input_chunks_size = _function("mtmd_input_chunks_size", c_size_t, handle)
mtmd_input_chunks_get = _function("mtmd_input_chunks_get", handle, handle, c_size_t)
mtmd_input_chunks_free = _function("mtmd_input_chunks_free", None, handle)
mtmd_input_chunk_get_type = _function("mtmd_input_chunk_get_type", c_int32, handle)
mtmd_input_chunk_get_n_tokens = _function("mtmd_input_chunk_get_n_tokens", c_size_t, handle)
mtmd_input_chunk_get_n_pos = _function("mtmd_input_chunk_get_n_pos", c_int32, handle)
mtmd_input_chunk_get_tokens_text = _function(
    "mtmd_input_chunk_get_tokens_text", POINTER(c_int32), handle, POINTER(c_size_t)
)
mtmd_input_chunk_get_tokens_image = _function("mtmd_input_chunk_get_tokens_image", handle, handle)
mtmd_image_tokens_get_decoder_pos = _function(
    "mtmd_image_tokens_get_decoder_pos", DecoderPosition, handle, c_int32, c_size_t
)

mtmd_encode_chunk = _function("mtmd_encode_chunk", c_int32, handle, handle)
mtmd_get_output_embd = _function("mtmd_get_output_embd", POINTER(c_float), handle)
