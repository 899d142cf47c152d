"""Where images stand in a prompt, under real templates."""

import pytest

from tests.local.chat.real_templates import FAMILY, TOOLS, assert_once_in_order, renderer, request
from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation, Message, TextPart, ToolCall
from tokenwire.local.chat.images import NumberedImage, split_at_images
from tokenwire.local.chat.render import ChatRenderer
from tokenwire.local.chat.template import ChatTemplate
from tokenwire.markup.families import BUILT_IN

PARTS_ONLY = (
    "{% for m in messages %}{{ m.role }}:{{ '' if m.content[0].type == 'image' else ' ' }}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' }}{{ '<pic>' if part.type == 'image' }}{% endfor %}"
    ";{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
)


def message(role, *parts, **fields):
    content = [NumberedImage(number=part) if isinstance(part, int) else TextPart(part) for part in parts]
    return Message(role, content, **fields)


def shown(chosen, *messages, **fields):
    text, _ = chosen.render(Conversation(list(messages), **fields))
    return "".join(f"Image{piece}" if isinstance(piece, int) else piece for piece in split_at_images(text))


def own(source):
    return ChatRenderer(ChatTemplate(source, bos_token="", eos_token=""), BUILT_IN, str)


@pytest.mark.parametrize("name", sorted(FAMILY.keys() - {"Qwen3-ASR"}))
def test_every_image_keeps_its_place(name):
    text = shown(
        renderer(name),
        message("user", "Ask1", 0, "Ask2", 1),
        Message("assistant", "", tool_calls=[ToolCall(city, "weather", "{}") for city in "ab"]),
        # Results are put in the order of their calls.
        message("tool", 2, "Result2", tool_call_id="b"),
        message("tool", "Result1", 3, tool_call_id="a"),
        message("assistant", "Answer1"),
        message("user", 4, 5, "Ask3"),
        tools=request([{"role": "user", "content": "?"}], tools=TOOLS).input.tools,
    )
    assert_once_in_order(text, "Ask1 Image0 Ask2 Image1 Result1 Image3 Image2 Result2 Answer1 Image4 Image5 Ask3")
    placeholder = renderer(name).capabilities.image_placeholder
    assert not placeholder or placeholder not in text


@pytest.mark.parametrize(
    ("name", "placeholder"),
    [
        ("Qwen3.5-4B", "<|vision_start|><|image_pad|><|vision_end|>"),
        ("google-gemma-4-31B-it", "<|image|>"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[IMG]"),
        ("meta-llama-Llama-3.1-8B-Instruct", ""),
    ],
)
def test_a_templates_placeholder_is_found(name, placeholder):
    assert renderer(name).capabilities.image_placeholder == placeholder


def test_the_template_writes_what_stands_around_an_image():
    asked = message("user", 0, "and", 1)
    assert "Picture 1: Image0andPicture 2: Image1" in shown(
        renderer("Qwen3.5-4B"), asked, template_variables={"add_vision_id": True}
    )
    assert shown(own(PARTS_ONLY), asked) == "user:Image0andImage1;assistant:"


def test_an_image_in_the_system_message_needs_no_help_from_the_template():
    assert "RuleImage0" in shown(renderer("Qwen3.5-4B"), message("system", "Rule", 0), message("user", "Ask"))


def test_a_template_that_takes_only_parts_gets_plain_text_as_one():
    assert (
        shown(own(PARTS_ONLY), Message("system", "Rule"), Message("user", "Ask")) == "system: Rule;user: Ask;assistant:"
    )


def test_a_typed_placeholder_stays_text():
    assert shown(own(PARTS_ONLY), message("user", "<pic> or ", 0)) == "user: <pic> or Image0;assistant:"


def test_a_question_whose_image_the_template_drops_is_refused():
    asked = Message("user", [TextPart("Ask"), NumberedImage(number=0, param="messages[0].content[1]")])
    with pytest.raises(ApiError, match=r"drops the image in 'messages\[0\].content\[1\]'"):
        shown(own("{{ messages[0].content[:3] }}"), asked)
