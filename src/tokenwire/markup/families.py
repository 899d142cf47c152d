"""One row per way of writing tool calls. The parser, the grammars and the prompt all read this table."""

from dataclasses import replace

from tokenwire.markup.family import Elements, Family, Literal, Tags, ToolPrompt

_HERMES = Family(
    "hermes",
    signs=("<tool_call>", '"arguments"'),
    opens=("<tool_call>",),
    leads=('<tool_call>\n{"name": "',),
    after_name=('", "arguments": ',),
    close="}\n</tool_call>",
    again='\n<tool_call>\n{"name": "',
    noise=("</tool_call>",),
)

_QWEN_XML = Family(
    "qwen-xml",
    signs=("<tool_call>", "<function=", "<parameter="),
    section="<tool_call>",
    opens=("<function=",),
    leads=("<tool_call>\n<function=",),
    after_name=(">",),
    name_ends=(">",),
    arguments=Tags("\n<parameter=", "", ("",), ">", "</parameter>", "\n</function>", padded=True),
    close="\n</tool_call>",
    again="\n<tool_call>\n<function=",
    noise=("</tool_call>",),
    calls_end_thinking=True,
)

_GLM = Family(
    "glm",
    signs=("<arg_key>", "<arg_value>"),
    opens=("<tool_call>",),
    leads=("<tool_call>",),
    after_name=("",),
    name_ends=("<arg_key>", "</tool_call>"),
    arguments=Tags("¶<arg_key>", "</arg_key>¶", ("</arg_key>¶",), "<arg_value>", "</arg_value>", "¶</tool_call>"),
    again="¶<tool_call>",
    turn_ends=("<|observation|>", "<|user|>"),
)

_LLAMA3 = Family(
    "llama3",
    signs=("<|start_header_id|>", "ipython"),
    opens=("<|python_tag|>",),
    bare="{",
    leads=('{"name": "', '<|python_tag|>{"name": "', '{"type": "function", "name": "'),
    after_name=('", "parameters": ', '", "arguments": '),
    close="}",
    turn_ends=("<|eom_id|>",),
)

_LLAMA4 = Family(
    "llama4",
    signs=("<|header_start|>", "ipython"),
    opens=("<|python_start|>[",),
    bare="[",
    leads=("[", "<|python_start|>["),
    after_name=("(",),
    name_ends=("(",),
    arguments=Literal("=", ")"),
    again=", ",
    end="]",
    noise=("<|python_end|>",),
    turn_ends=("<|eom|>",),
)

_MISTRAL = Family(
    "mistral",
    signs=("[TOOL_CALLS]", "[ARGS]"),
    opens=("[TOOL_CALLS]",),
    leads=("[TOOL_CALLS]",),
    after_name=("[ARGS]", "[CALL_ID]§[ARGS]"),
    name_ends=("[ARGS]",),
    name_pattern=r"^\s*([\w.\-]+)\s*(?:\[CALL_ID\].*)?$",
    again="[TOOL_CALLS]",
    thinking=(("[THINK]", "[/THINK]"), ("<think>", "</think>")),
    call_id="{digest:.9}",
)

_MISTRAL_LIST = replace(
    _MISTRAL,
    name="mistral-list",
    signs=("[TOOL_CALLS]",),
    leads=('[TOOL_CALLS][{"name": "', '[TOOL_CALLS] [{"name": "'),
    after_name=('", "arguments": ',),
    close="}",
    again=', {"name": "',
    end="]",
)

_GPT_OSS = Family(
    "gpt-oss",
    signs=("<|channel|>", "<|message|>"),
    opens=(
        "<|channel|>commentary to=functions.",
        "<|channel|>analysis to=functions.",
        "<|start|>assistant to=functions.",
    ),
    bare=" to=functions.",
    leads=("<|channel|>commentary to=functions.", " to=functions."),
    after_name=tuple(
        f"{channel}{kind}<|message|>"
        for channel in ("", "<|channel|>commentary")
        for kind in (" <|constrain|>json", "<|constrain|>json", " json", "")
    ),
    name_ends=("<|message|>",),
    name_pattern=r"^([\w.\-]+)",
    noise=("<|end|>", "<|start|>assistant", "<|call|>"),
    thinking=(("<|channel|>analysis<|message|>", "<|end|>"),),
    header=("<|channel|>", "<|message|>"),
    next_message="<|start|>assistant",
    answer=("<|channel|>final<|message|>", ""),
    turn_ends=("<|call|>", "<|return|>"),
)

_GEMMA = Family(
    "gemma4",
    signs=("<|tool_call>", '<|"|>'),
    opens=("<|tool_call>",),
    leads=("<|tool_call>call:",),
    after_name=("{",),
    name_ends=("{",),
    name_pattern=r"^\s*call:([\w.\-]+)\s*$",
    arguments=Literal(":", "}", '<|"|>'),
    close="<tool_call|>",
    again="<|tool_call>call:",
    noise=("<tool_call|>",),
    thinking=(("<|channel>thought", "<channel|>"),),
    turn_ends=("<|tool_response>",),
)

_DEEPSEEK = Family(
    "deepseek-v3.1",
    signs=("<｜tool▁call▁begin｜>",),
    section="<｜tool▁calls▁begin｜>",
    opens=("<｜tool▁call▁begin｜>",),
    leads=("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>",),
    after_name=("<｜tool▁sep｜>",),
    name_ends=("<｜tool▁sep｜>",),
    close="<｜tool▁call▁end｜>",
    again="<｜tool▁call▁begin｜>",
    end="<｜tool▁calls▁end｜>",
    noise=("<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"),
)

_DEEPSEEK_FENCED = replace(
    _DEEPSEEK,
    name="deepseek-v3",
    signs=("<｜tool▁call▁begin｜>", "```json"),
    leads=("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>",),
    after_name=("\n```json\n",),
    name_ends=("```json",),
    name_pattern=r"<｜tool▁sep｜>([\w.\-]+)\s*$",
    close="\n```<｜tool▁call▁end｜>",
    again="¶<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
    noise=("```<｜tool▁call▁end｜>", *_DEEPSEEK.noise),
)


def _dsml(name: str, sign: str, calls: str, space: str = "") -> Family:
    tag = f"｜DSML｜{space}"
    invoke = f'<{tag}invoke name="'
    parameters = Tags(
        f'\n<{tag}parameter name="',
        '" string="true"',
        ('" string="false"',),
        ">",
        f"</{tag}parameter>",
        f"\n¶</{tag}invoke>",
    )
    return Family(
        name,
        signs=("｜DSML｜", sign),
        section=f"<{tag}{calls}>",
        opens=(invoke,),
        leads=(f"<{tag}{calls}>\n{invoke}",),
        after_name=('">',),
        name_ends=(">", "/>"),
        name_pattern=r'^([\w.\-]+)"',
        arguments=parameters,
        again=f"\n{invoke}",
        end=f"\n</{tag}{calls}>",
        noise=(f"</{tag}{calls}>",),
    )


_KIMI = Family(
    "kimi-k2",
    signs=("<|tool_calls_section_begin|>",),
    section="<|tool_calls_section_begin|>",
    opens=("<|tool_call_begin|>",),
    leads=("<|tool_calls_section_begin|><|tool_call_begin|>functions.",),
    after_name=(":№<|tool_call_argument_begin|>",),
    name_ends=("<|tool_call_argument_begin|>",),
    name_pattern=r"^\s*(?:functions\.)?([\w.\-]+):\d+\s*$",
    close="<|tool_call_end|>",
    again="<|tool_call_begin|>functions.",
    end="<|tool_calls_section_end|>",
    noise=("<|tool_call_end|>", "<|tool_calls_section_end|>"),
    calls_end_thinking=True,
    call_id="functions.{name}:{number}",
)

_KIMI_K3 = Family(
    "kimi-k3",
    signs=("<|open|>", "<|close|>", "<|sep|>"),
    section="<|open|>tools<|sep|>",
    opens=('<|open|>call tool="',),
    leads=('<|open|>tools<|sep|><|open|>call tool="',),
    after_name=('" index="№"<|sep|>',),
    name_ends=("<|sep|>",),
    name_pattern=r'^([\w.\-]+)"',
    arguments=Tags(
        '<|open|>argument key="',
        '" type="string"',
        tuple(f'" type="{kind}"' for kind in ("object", "array", "number", "boolean", "null")),
        "<|sep|>",
        "<|close|>argument<|sep|>",
        "<|close|>call<|sep|>",
        escaped_keys=True,
    ),
    again='<|open|>call tool="',
    end="<|close|>tools<|sep|>",
    noise=(*(f"<|close|>{part}<|sep|>" for part in ("response", "tools", "message")), "<|open|>response<|sep|>"),
    thinking=(("<|open|>think<|sep|>", "<|close|>think<|sep|>"),),
    answer=("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
    answer_before_calls=True,
)

_SEED_OSS = replace(
    _QWEN_XML,
    name="seed-oss",
    signs=("<seed:tool_call>",),
    section="<seed:tool_call>",
    leads=("<seed:tool_call>\n<function=",),
    arguments=Tags("\n<parameter=", "", ("",), ">", "</parameter>", "\n</function>"),
    close="\n</seed:tool_call>",
    again="\n<seed:tool_call>\n<function=",
    noise=("</seed:tool_call>",),
    thinking=(("<seed:think>", "</seed:think>"),),
    thinking_off=("thinking_budget", 0),
)

_MINIMAX_M1 = Family(
    "minimax-m1",
    signs=("<tool_calls>", "<beginning_of_sentence>"),
    opens=("<tool_calls>",),
    leads=('<tool_calls>\n{"name": "',),
    after_name=('", "arguments": ',),
    close="}",
    again='\n{"name": "',
    end="\n</tool_calls>",
    noise=("</tool_calls>",),
)

_MINIMAX_M2 = Family(
    "minimax-m2",
    signs=("<minimax:tool_call>",),
    section="<minimax:tool_call>",
    opens=('<invoke name="',),
    leads=('<minimax:tool_call>\n<invoke name="',),
    after_name=('">',),
    name_ends=(">",),
    name_pattern=r'^([\w.\-]+)"',
    arguments=Tags('\n<parameter name="', '"', ('"',), ">", "</parameter>", "\n</invoke>"),
    again='\n<invoke name="',
    end="\n</minimax:tool_call>",
    noise=("</minimax:tool_call>",),
    calls_end_thinking=True,
)

# One token, which stands before every tag.
_M3 = "]<]minimax[>["

_MINIMAX_M3 = Family(
    "minimax-m3",
    signs=(_M3,),
    section=f"{_M3}<tool_call>",
    opens=(f'{_M3}<invoke name="',),
    leads=(f'{_M3}<tool_call>\n{_M3}<invoke name="',),
    after_name=('">',),
    name_ends=(">",),
    name_pattern=r'^([\w.\-]+)"',
    arguments=Elements(f"{_M3}<", f"{_M3}</", f"{_M3}</invoke>"),
    again=f'\n{_M3}<invoke name="',
    end=f"\n{_M3}</tool_call>",
    noise=(f"{_M3}</tool_call>",),
    thinking=(("<mm:think>", "</mm:think>"),),
    thinking_off=("thinking_mode", "disabled"),
    calls_end_thinking=True,
)


def _command(name: str, answer: str) -> Family:
    call, wrapper = '\n    {"tool_call_id": "№", "tool_name": "', (f"<|START_{answer}|>", f"<|END_{answer}|>")
    return Family(
        name,
        signs=("<|START_ACTION|>", wrapper[0]),
        opens=("<|START_ACTION|>",),
        leads=(f"<|START_ACTION|>[{call}",),
        after_name=('", "parameters": ',),
        close="}",
        again=f",{call}",
        end="\n]<|END_ACTION|>",
        noise=("<|END_ACTION|>", *wrapper),
        thinking=(("<|START_THINKING|>", "<|END_THINKING|>"),),
        answer=wrapper,
    )


_LFM2 = Family(
    "lfm2",
    signs=("List of tools: ", "<|im_start|>"),
    opens=("<|tool_call_start|>[",),
    leads=("<|tool_call_start|>[",),
    after_name=("(",),
    name_ends=("(",),
    arguments=Literal("=", ")"),
    again=", ",
    end="]<|tool_call_end|>",
    noise=("<|tool_call_end|>",),
)


def _json_list(name: str, signs: tuple[str, ...], opening: str, close: str = "") -> Family:
    """Calls as one JSON list of objects, after the marker `opening`."""
    return Family(
        name,
        signs=signs,
        opens=(opening,),
        leads=(f'{opening}[{{"name": "', f'{opening}[\n{{"name": "'),
        after_name=('", "arguments": ',),
        close="}",
        again=', {"name": "',
        end=f"]{close}",
        noise=(close,) if close else (),
    )


# Its template is silent, and its model card has the format. The wording and the margins were tuned on the benchmark's
# `--tuning` questions. Without them, it calls for most questions that no tool fits. Larger ones score higher there, but
# pass over plain questions such as "How warm is it in Rome?".
_SMOLLM2 = replace(
    _json_list("smollm2", ("named SmolLM, trained by Hugging Face<|im_end|>",), "<tool_call>", "</tool_call>"),
    least_width=2048,
    always_enforced=True,
    tool_prompt=ToolPrompt(
        instructions=(
            "You are an expert at calling functions. Decide whether the functions below can do what the user asks. "
            "If none of them can, or the question lacks a required parameter, say so and make no call.\n\n"
            "These are the functions:\n<tools>{tools}</tools>\n\n"
            "Write calls in exactly this format, with no other text. If no function fits, leave the list empty: '[]'.\n"
            '<tool_call>[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}, ...]</tool_call>\n\n'
            "You are also a friendly assistant named SmolLM. "
            "When the user greets you, chats, or asks something that you know, answer normally."
        ),
        # It was trained on single turns, and without this it answers a result with the same call.
        after_results="\n\nNow write the answer for the user, as a sentence.",
        call_margin=3.2,
        refusal_margin=6.75,
    ),
)

BUILT_IN = replace(_HERMES, name="built-in", signs=(), always_enforced=True)
"""For a template that knows no tools. The prompt then teaches this format."""

# SmolLM2's two small sizes. With the built-in wording, they repeat a call until the limit, and answer a result with it.
_SMOLLM2_SMALL = replace(
    BUILT_IN,
    name="smollm2-small",
    signs=_SMOLLM2.signs,
    tool_prompt=ToolPrompt(
        instructions=(
            "If none of your tools fits the question, answer it yourself. "
            "Your tools are {tools} and you call one by replying with only {call}"
        ),
        after_results="\n\nWhat is the answer, in one sentence?",
    ),
)

# The first whose signs match wins, so the particular come before the general.
FAMILIES = {
    family.name: family
    for family in (
        _GPT_OSS,
        _GEMMA,
        _KIMI_K3,
        _KIMI,
        _dsml("deepseek-v3.2", "function_calls", "function_calls"),
        _dsml("deepseek-v4.1", " invoke name=", "calls", " "),
        _dsml("deepseek-v4", "invoke", "tool_calls"),
        _DEEPSEEK_FENCED,
        _DEEPSEEK,
        _command("cohere2-moe", "TEXT"),
        _command("command-r", "RESPONSE"),
        _MINIMAX_M3,
        _MINIMAX_M2,
        _MINIMAX_M1,
        _SEED_OSS,
        _LFM2,
        _json_list("nemotron-v2", ("<TOOLCALL>",), "<TOOLCALL>", "</TOOLCALL>"),
        _json_list("granite-3", ("<|start_of_role|>", "<|tool_call|>"), "<|tool_call|>"),
        _GLM,
        _QWEN_XML,
        _SMOLLM2,
        _SMOLLM2_SMALL,
        _HERMES,
        _MISTRAL,
        _MISTRAL_LIST,
        _LLAMA4,
        _LLAMA3,
        BUILT_IN,
    )
}
