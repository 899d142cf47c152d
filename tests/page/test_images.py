from base64 import b64encode

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.page.actions import answered, asked, button, choose_files, draft, last_asked, saying, send, user

MODELS = [{"id": "sees", "vision": True}, {"id": "blind", "vision": False}]


@pytest.fixture
def red(tmp_path):
    Image.new("RGB", (64, 64), "red").save(path := tmp_path / "red.png")
    return path


def attach(page, *paths):
    choose_files(page, "Attach an image", paths)


def test_an_image_goes_with_its_message_also_after_a_reload(chat, upstream, red):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64encode(red.read_bytes()).decode()}"}}
    with chat(saying("Red"), models=MODELS) as page:
        for count in (1, 2):
            attach(page, red)
            expect(page.locator("#attachments img")).to_have_count(count)
        button(page, "Remove red.png").first.click()
        send(page, "What colour?")
        answered(page)
        expect(page.locator("#attachments img")).to_have_count(0)

        page.reload()
        expect(page.locator(".user img")).to_have_js_property("naturalWidth", 64)
        expect(page.locator("#model")).to_have_value("sees")
        send(page, "Sure?")
        answered(page, 2)
        first = user([image, {"type": "text", "text": "What colour?"}])
        assert [request.json["messages"][0] for request in asked(upstream)] == [first, first]
        assert last_asked(upstream).json["messages"][-1] == user("Sure?")


def test_a_file_or_a_model_that_will_not_do_is_said_and_nothing_is_lost(chat, upstream, red, tmp_path):
    (text := tmp_path / "notes.txt").write_text("Notes")
    (damaged := tmp_path / "damaged.png").write_text("Notes")
    with chat(models=MODELS) as page:
        attach(page, text, damaged, red)
        expect(page.get_by_role("alert")).to_contain_text("notes.txt is not a PNG, JPEG, WebP or GIF image.")
        expect(page.get_by_role("alert")).to_contain_text("damaged.png is damaged")
        page.get_by_label("Model", exact=True).select_option("blind")
        expect(button(page, "Attach an image")).to_be_hidden()
        send(page, "Look")
        expect(page.get_by_role("alert")).to_have_text("blind does not take images.")
        expect(draft(page)).to_have_value("Look")
        expect(page.locator("#attachments img")).to_have_count(1)
        assert asked(upstream) == []


def hand_over(page, how, path, text=None):
    """Pastes or drops a file. Returns whether the page left the event to the browser."""
    dispatch = """(field, [how, name, bytes, text]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
        if (text) data.setData("text/rtf", text);
        const event = new Event(how, { bubbles: true, cancelable: true });
        return field.dispatchEvent(Object.assign(event, { clipboardData: data, dataTransfer: data }));
    }"""
    return draft(page).evaluate(dispatch, [how, path.name, list(path.read_bytes()), text])


@pytest.mark.parametrize("how", ["paste", "drop"])
def test_an_image_can_be_pasted_or_dropped_for_a_model_that_sees(chat, upstream, red, how):
    with chat(saying("Red"), models=MODELS) as page:
        assert not hand_over(page, how, red)
        expect(page.locator("#attachments img")).to_have_count(1)
        send(page, "")
        answered(page)
        (part,) = last_asked(upstream).json["messages"][0]["content"]
        assert part["image_url"]["url"].endswith(b64encode(red.read_bytes()).decode())

        page.get_by_label("Model", exact=True).select_option("blind")
        assert not hand_over(page, how, red)
        expect(page.get_by_role("alert")).to_have_text("blind does not take images.")
        expect(page.locator("#attachments img")).to_have_count(0)
        send(page, "And now?")
        expect(page.get_by_role("alert")).to_contain_text("This conversation has some, so choose another model")
        expect(draft(page)).to_have_value("And now?")


def test_text_that_comes_with_a_picture_of_itself_is_pasted_as_text(chat, red):
    with chat(models=MODELS) as page:
        assert hand_over(page, "paste", red, text="A table")


def test_a_real_model_sees_the_image(visit, vision_server, red):
    with visit(vision_server.root) as page:
        expect(page.locator("#model option").first).to_be_attached()
        button(page, "Settings").click()
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Max tokens").fill("12")
        attach(page, red)
        expect(page.locator("#attachments img")).to_have_count(1)
        send(page, "What colour is this image?")
        expect(answered(page).locator(".content")).to_contain_text("red", ignore_case=True)
