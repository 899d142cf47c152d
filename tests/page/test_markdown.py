from playwright.sync_api import expect

from tests.page.actions import MARKUP, PHONE, answered, assert_fits, assert_no_markup, button, saying, send

CODE = f'if a < b:\n\tprint("{"wide " * 40}")'
ANSWER = f"""# Title

Some *stress*, `code` and [a link](https://example.com/a?b).

3. three
   - inner
4. four

| Left | {"Wide" * 30} |
|---|--:|
| a | b |

> Quoted

```python
{CODE}
```
"""


def test_an_answer_is_rendered_and_its_code_can_be_copied(chat):
    with chat(saying(*ANSWER), viewport=PHONE) as page:
        send(page, "*Mine* stays")
        content = answered(page).locator(".content")
        shown = {"h4": "Title", "em": "stress", "p code": "code", "ol[start='3'] ul": "inner", "blockquote": "Quoted"}
        for selector, text in (shown | {"td[data-align=right]": "b", ".code-head span": "python"}).items():
            expect(content.locator(selector)).to_have_text(text)
        expect(content.get_by_role("link")).to_have_attribute("href", "https://example.com/a?b")
        expect(content.get_by_role("link")).to_have_attribute("rel", "noopener noreferrer")
        expect(page.locator(".user .prose")).to_have_text("*Mine* stays")
        assert_fits(page)
        page.evaluate("void (window.setTimeout = () => {})")  # Or the label might change back before it is seen.
        button(page, "Copy").click()
        expect(button(page, "Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == CODE


def test_an_answer_can_run_nothing_and_load_nothing(chat, upstream):
    image = f"{upstream.url}/pixel.png"
    targets = ["javascript:document.title=1", "JaVa&#9;Script:1", "data:text/html,x", "/v1/models", "//localhost", "#x"]
    links = [f"[link]({target})" for target in targets]
    images = [f"![secret]({image})", "![inline](data:image/png;base64,AAAA)"]
    with chat(saying("\n\n".join([MARKUP, *links, *images, ">" * 5000, "*a " * 3000 + "b* " * 3000]))) as page:
        send(page, "Hello")
        content = answered(page).locator(".content")
        assert_no_markup(page)
        expect(content).to_contain_text("<script>document.title=1</script>")
        expect(content.get_by_role("link")).to_have_text(["Image: secret"])
        assert [request for request in upstream.requests if "pixel" in request.target] == []


def test_however_the_text_arrives_it_ends_as_if_it_came_whole(chat):
    differing = r"""async () => {
        const { GrowingMarkdown } = await import("./page/growing-markdown.js");
        const parts = ["\n", "\n", "\n\n", "\r\n", "word ", "# ", "- ", "1. ", "  ", "    ", "> ", "```", "~~~", "*",
            "`", "---", "===", "| a | b |\n", "|-|-|\n", "[x]", "[x]: http://a.b\n", "long ".repeat(500)];
        let seed = 1;
        const below = (bound) => (seed = (seed * 48271) % 2147483647) % bound;
        const shown = (text, size) => {
            const markdown = new GrowingMarkdown();
            for (let at = 0; at < text.length; markdown.draw()) markdown.add(text.slice(at, (at += size(at))));
            markdown.end();
            return markdown.element.innerHTML;
        };
        const texts = Array.from({ length: 300 }, () => Array.from({ length: 30 }, () => parts[below(parts.length)]));
        return texts.map((each) => each.join("")).filter((text) => {
            const piece = (at) => (text.startsWith("ong long", at) ? 900 : 1 + below(5));
            return shown(text, piece) !== shown(text, () => text.length);
        }).map((text) => text.replaceAll(parts.at(-1), "LONG"));
    }"""
    with chat() as page:
        assert page.evaluate(differing) == []


def test_a_long_unclosed_fence_is_code_and_is_not_parsed_again_for_each_piece(chat):
    grow = """async () => {
        const { GrowingMarkdown } = await import("./page/growing-markdown.js");
        const { default: MarkdownIt } = await import("./page/vendor/markdown-it.esm.min.mjs");
        const [markdown, { parse }] = [new GrowingMarkdown(), MarkdownIt.prototype];
        let parsed = 0;
        MarkdownIt.prototype.parse = function (text, env) {
            parsed += text.length;
            return parse.call(this, text, env);
        };
        for (const piece of ["```html\\n", ...Array(5000).fill("<b>*bold*</b>".repeat(4) + "\\n")]) {
            markdown.add(piece);
            markdown.draw();
        }
        markdown.end();
        return [markdown.element.querySelector("pre").textContent, parsed / markdown.value.length];
    }"""
    with chat() as page:
        code, passes = page.evaluate(grow)
        assert code == ("<b>*bold*</b>" * 4 + "\n") * 5000
        assert 1 <= passes < 20
