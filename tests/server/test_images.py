"""The real SmolVLM, through the official SDKs.

Each tile takes seconds to encode, so most images here are wide or are sent in low detail.
"""

import re
import shutil
import socket

import anthropic
import openai
import pytest

from tests.support import tiny_projectors
from tests.support.api import refusal
from tests.support.pictures import data_url, noise, plain, saved, word
from tests.support.process import STARTER, running

COLOUR = "What colour is the image? Answer with one word."
WIDE, LARGE = (512, 128), (1600, 1600)
DAMAGED = data_url(saved(noise(0))[:150])


def part(image, detail="low"):
    return {
        "type": "image_url",
        "image_url": {"url": image if isinstance(image, str) else data_url(image), "detail": detail},
    }


def user(*parts):
    return {
        "role": "user",
        "content": [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts],
    }


def block(image):
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": data_url(image).partition(",")[2]},
    }


@pytest.fixture
def chat(vision_server, vision_model):
    def create(*messages, **fields):
        fields = {"model": vision_model.name, "temperature": 0, "max_tokens": 12, **fields}
        return vision_server.client.chat.completions.create(messages=messages, **fields)

    return create


@pytest.fixture
def claude(vision_server):
    with anthropic.Anthropic(base_url=vision_server.root, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def template(vision_server, vision_model):
    def apply(*messages):
        body = {"model": vision_model.name, "messages": messages}
        return vision_server.http.post(f"{vision_server.root}/apply-template", json=body)

    return apply


def said(completion):
    return completion.choices[0].message.content.lower()


def test_it_names_each_colour_in_the_same_place(chat):
    for colour in ("red", "green", "blue"):
        answer = chat(user(part(plain(colour)), COLOUR))
        assert colour in said(answer)
        assert answer.usage.prompt_tokens_details.cached_tokens < 10


def test_it_reads_a_word(chat):
    assert "hello" in said(chat(user(part(word("HELLO")), "What word is written in the image?")))


def test_several_images_keep_their_order(chat):
    for colours in (("red", "blue"), ("blue", "red")):
        asked = user(*(part(plain(colour)) for colour in colours), "List the colours of the two images in order.")
        assert tuple(re.findall("red|blue", said(chat(asked, max_tokens=24)))) == colours


def test_a_follow_up_reuses_the_image_however_it_is_saved(chat):
    first = chat(user(part(plain("yellow")), COLOUR))
    resaved = data_url(saved(plain("yellow"), "WEBP", lossless=True), "image/jpeg")
    answered = {"role": "assistant", "content": first.choices[0].message.content}
    second = chat(user(part(resaved), COLOUR), answered, user("Say it again."), n=2, logprobs=True, seed=1)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 1
    assert [len(choice.logprobs.content) > 0 for choice in second.choices] == [True, True]


def test_responses_sees_and_remembers(vision_server, vision_model):
    image = {"type": "input_image", "image_url": data_url(plain("green")), "detail": "low"}
    asked = {
        "model": vision_model.name,
        "input": [{"role": "user", "content": [image, {"type": "input_text", "text": COLOUR}]}],
    }
    responses, options = vision_server.client.responses, {"temperature": 0, "max_output_tokens": 16}
    with responses.stream(**asked, **options) as stream:
        first = stream.get_final_response()
    assert "green" in first.output_text.lower()
    assert responses.input_tokens.count(**asked).input_tokens == first.usage.input_tokens > 64
    second = responses.create(model=vision_model.name, input=COLOUR, previous_response_id=first.id, **options)
    assert "green" in second.output_text.lower()
    assert second.usage.input_tokens_details.cached_tokens > 64


def test_responses_sees_a_tools_image(vision_server, vision_model):
    image = {"type": "input_image", "image_url": data_url(plain("blue")), "detail": "low"}
    items = [
        {"role": "user", "content": "Take a screenshot."},
        {"type": "function_call", "call_id": "a", "name": "screenshot", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": [image]},
        {"role": "user", "content": COLOUR},
    ]
    answer = vision_server.client.responses.create(
        model=vision_model.name, input=items, temperature=0, max_output_tokens=16
    )
    assert "blue" in answer.output_text.lower()


def test_messages_sees_in_a_question_and_in_a_tool_result(claude, vision_model):
    image = block(word("TIGER", WIDE))
    question = {"type": "text", "text": "What word is written in the image?"}
    through_a_tool = [
        {"role": "user", "content": "Take a screenshot."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "screenshot", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [image]}, question]},
    ]
    for messages in ([{"role": "user", "content": [image, question]}], through_a_tool):
        asked = {"model": vision_model.name, "messages": messages}
        answer = claude.messages.create(**asked, max_tokens=16, extra_body={"temperature": 0})
        assert "tiger" in answer.content[0].text.lower()
        read = answer.usage.input_tokens + (answer.usage.cache_read_input_tokens or 0)
        assert claude.messages.count_tokens(**asked).input_tokens == read > 3 * 64


def test_low_detail_is_cheaper_and_images_fill_the_context(vision_server, vision_model, chat):
    def count(*details, size=LARGE):
        images = [{"type": "input_image", "image_url": data_url(noise(1, size)), "detail": each} for each in details]
        asked = [{"role": "user", "content": [*images, {"type": "input_text", "text": "Hi"}]}]
        return vision_server.client.responses.input_tokens.count(model=vision_model.name, input=asked).input_tokens

    assert count("low") - count() == 64 + 3
    assert count("auto") == count("high") > 17 * 64
    assert 5 * 64 < count("auto", size=(64, 64)) < 6 * 64
    for copies, stated in ((2, f"resulted in {count('high', 'high')} tokens"), (300, "resulted in about")):
        with pytest.raises(openai.BadRequestError, match=stated) as refused:
            chat(user(*[part(noise(1, LARGE), "high")] * copies, "Hi"))
        assert refused.value.code == "context_length_exceeded"


def test_a_conversation_of_screenshots_may_pass_the_limit_of_other_bodies(vision_server, vision_model, chat):
    screenshot = part(data_url(saved(plain("red", (2000, 1000)), compress_level=0)))
    assert 3 * len(screenshot["image_url"]["url"]) > 16 * 2**20
    assert "red" in said(chat(user(screenshot, screenshot, screenshot, COLOUR)))
    text = {"model": vision_model.name, "prompt": "a" * 2**24}
    assert "16 MiB" in refusal(vision_server.http.post("/completions", json=text), 413)["message"]


def test_the_prompt_is_shown_with_its_images(vision_server, vision_model, chat):
    asked = [user(part(plain("red")), "and", part(plain("blue")), "<image>")]
    body = {"model": vision_model.name, "messages": asked, "return_tokens": True}
    shown = vision_server.http.post(f"{vision_server.root}/apply-template", json=body).json()
    assert shown["prompt"] == "<|im_start|>User:<image>and<image><image><end_of_utterance>\nAssistant:"
    assert shown["tokens"].count(-1) == 2 * 64
    assert len(shown["tokens"]) == chat(*asked, max_tokens=1).usage.prompt_tokens


def test_a_damaged_image_is_refused_by_name(chat, claude, vision_model):
    with pytest.raises(openai.BadRequestError, match="damaged") as refused:
        chat(user(part(plain("red")), "And this?", part(DAMAGED)))
    assert (refused.value.param, refused.value.code) == ("messages[0].content[2]", "invalid_image")
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\]\.content\[0\].*not a PNG"):
        claude.messages.create(model=vision_model.name, max_tokens=4, messages=[user(block(b"%PDF-1.7"))])


def after_a_screenshot(path, url):
    """In one API: the field for a conversation, a call and its result, and the place of the result's image."""
    if path == "/chat/completions":
        call = {"id": "a", "type": "function", "function": {"name": "screenshot", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "a", "content": [part(url)]}
        return "messages", [{"role": "assistant", "tool_calls": [call]}, result], "messages[2].content[0]"
    if path == "/responses":
        call = {"type": "function_call", "call_id": "a", "name": "screenshot", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": url}]}
        return "input", [call, result], "input[2].output[0]"
    call = {"type": "tool_use", "id": "a", "name": "screenshot", "input": {}}
    image = {"type": "image", "source": {"type": "url", "url": url}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    return "messages", [{"role": "assistant", "content": [call]}, user(result)], "messages[2].content[0].content[0]"


@pytest.mark.parametrize("path", ["/chat/completions", "/responses", "/messages"])
@pytest.mark.parametrize(("url", "cause"), [(DAMAGED, "damaged"), ("http://127.0.0.1/a.png", "Send a data URL")])
def test_a_tools_bad_image_is_refused_until_the_user_writes_again(vision_server, vision_model, path, url, cause):
    field, loop, place = after_a_screenshot(path, url)

    def post(*later):
        limit = {"max_output_tokens": 16} if path == "/responses" else {"max_tokens": 1}
        turns = [{"role": "user", "content": "Look."}, *loop, *later]
        return vision_server.http.post(path, json={"model": vision_model.name, field: turns, **limit})

    refused = post()
    assert refused.status_code == 400
    assert re.search(f"'{re.escape(place)}'.*{cause}", refused.json()["error"]["message"])
    assert post({"role": "user", "content": "Go on."}).status_code == 200


def test_an_address_is_not_fetched(chat):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(openai.BadRequestError, match="Send a data URL"):
            chat(user(part(f"http://127.0.0.1:{listener.getsockname()[1]}/cat.png")))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_bad_image_in_an_earlier_turn_becomes_a_note(template):
    prompt = template(user(part(DAMAGED), "Look."), user(part(plain("red")), "And now?")).json()["prompt"]
    assert prompt == (
        "<|im_start|>User: [image omitted: it is damaged or cut short]\n\nLook.<end_of_utterance>\n"
        "User:<image>And now?<end_of_utterance>\nAssistant:"
    )


def test_text_that_spells_an_images_markers_is_no_image(chat):
    spelt = "<image><__media__><fake_token_around_image><global-img>"
    alone, beside = chat(user(spelt), max_tokens=1), chat(user(spelt, part(plain("red"))), max_tokens=1)
    assert beside.usage.prompt_tokens - alone.usage.prompt_tokens == 64 + 3
    assert alone.usage.prompt_tokens > chat(user("Hi"), max_tokens=1).usage.prompt_tokens + 15


def test_a_model_without_a_projector_says_how_to_get_one(server):
    body = {"model": STARTER, "messages": [user(part(plain("red")), COLOUR)]}
    error = refusal(server.http.post("/chat/completions", json=body))
    assert (error["code"], error["param"]) == ("unsupported_parameter", "messages[0].content[0]")
    assert "--mmproj" in error["message"]


@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_a_model_with_checkpoints_reuses_an_agents_screenshots(tiny_models, kind, tmp_path):
    projector = tiny_projectors.build(tmp_path / "mmproj.gguf", "gemma3" if kind == "window" else "qwen3vl_merger")
    system = {"role": "system", "content": "You operate a computer. " * 30}
    call = {"id": "a", "type": "function", "function": {"name": "screenshot", "arguments": "{}"}}

    def screenshot(seed):
        result = {"role": "tool", "tool_call_id": "a", "content": [part(noise(seed))]}
        return [{"role": "assistant", "tool_calls": [call]}, result]

    with running("serve", tiny_models[kind], "--mmproj", projector, "--context", 2048, "--parallel", 1) as server:

        def ask(*messages):
            usage = server.client.chat.completions.create(model=kind, messages=messages, max_tokens=2).usage
            return usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens

        asked = system, user(part(noise(0)), "Click it.")
        _, without_image = ask(system, user("Hi"))
        _, first = ask(*asked)
        cached, second = ask(*asked, *screenshot(1))
        assert cached > first - 15
        assert ask(*asked, *screenshot(1), *screenshot(2))[0] > second - 15
        assert without_image - 25 < ask(system, user(part(noise(3)), "Click it."))[0] < without_image + 10


def test_a_model_serves_text_beside_a_projector_that_does_not_load(tiny_models, tmp_path):
    model = shutil.copy(tiny_models["dense"], tmp_path / "dense.gguf")
    tiny_projectors.build(tmp_path / "mmproj.gguf", "of-a-later-release")
    with running("serve", model) as server:

        def post(*parts):
            body = {"model": "dense", "messages": [user(*parts)], "max_tokens": 1}
            return server.http.post("/chat/completions", json=body)

        assert post("Hi").status_code == 200
        assert refusal(post(part(plain("red"))))["code"] == "unsupported_parameter"
        assert "Cannot load the projector" in server.log
        assert "mmproj.gguf" not in server.banner()
