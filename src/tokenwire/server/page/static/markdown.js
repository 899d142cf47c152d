// Markdown as elements. The library only parses: no HTML string is made, and HTML in the text stays text.

import { h } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it.esm.min.mjs";

const parser = new MarkdownIt({ linkify: true });
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
// Emphasis can nest without limit, and a browser fails on a very deep tree.
const MAX_DEPTH = 100;

/** The text's top-level blocks, each `{line, tokens}`. `env` gathers the definitions of reference links. */
export function parseBlocks(text, env) {
  const blocks = [];
  for (const token of parser.parse(text, env)) {
    if (token.level === 0 && token.nesting >= 0) blocks.push({ line: token.map[0], tokens: [] });
    blocks.at(-1).tokens.push(token);
  }
  return blocks;
}

export const renderBlock = ({ tokens }) => build(tokens).firstChild;

function build(tokens) {
  const open = [new DocumentFragment()];
  for (const token of tokens) {
    const parent = open.at(-1);
    if (token.nesting < 0) open.pop();
    else if (token.nesting === 0) parent.append(leaf(token));
    else open.push(token.hidden || open.length > MAX_DEPTH ? parent : parent.appendChild(container(token)));
  }
  return open[0];
}

function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  if (token.tag === "ol") return h("ol", { dir: "auto", start: token.attrGet("start") ?? 1 });
  // An answer's headings go under its turn's own, which is an h3.
  if (token.type === "heading_open") return h(`h${Math.min(Number(token.tag[1]) + 3, 6)}`, { dir: "auto" });
  const element = h(token.tag, token.block && token.level === 0 ? { dir: "auto" } : {});
  if (token.attrGet("style")) element.dataset.align = token.attrGet("style").split(":")[1];
  return element;
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    case "code_inline":
      return h("code", {}, token.content);
    case "fence":
    case "code_block":
      return codeBlock(token);
    case "image":
      // To load it would tell its host that the answer was read, and whatever the model put in the address.
      return link(token.attrGet("src"), `Image: ${token.content || token.attrGet("src")}`);
    default:
      return token.content;
  }
}

/** A relative address would lead into this server's API, so it is no link either. */
function link(href, text) {
  if (!SAFE_LINK.test(href)) return h("span", {}, text);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text);
}

function codeBlock({ info, content }) {
  const code = h("code", {}, content);
  const language = h("span", {}, info.trim().split(/\s/)[0]);
  const button = h("button.link", { type: "button", ariaLive: "polite", onclick: () => copy(code, button) }, "Copy");
  return h("div.code-block", {}, h("div.code-head", {}, language, button), h("pre", {}, code));
}

async function copy(code, button) {
  try {
    // Without its last line break, a pasted command waits for Enter.
    await navigator.clipboard.writeText(code.textContent.replace(/\n$/, ""));
    button.textContent = "Copied";
  } catch {
    // A page that came over plain HTTP from another machine has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected. Copy it now";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}
