import "./capture.js";
import "./chat.js";
import { $ } from "./dom.js";
import { listModels } from "./models.js";
import { watchTraffic } from "./traffic.js";

/** Each view, and what takes the focus in it. */
const VIEWS = { "#chat": "prompt", "#traffic": "exchanges", "#capture": "capture-text" };

function showView() {
  const wanted = location.hash in VIEWS ? location.hash : "#chat";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === wanted ? "page" : null;
    $(`${link.hash.slice(1)}-view`).hidden = link.hash !== wanted;
  }
  $(VIEWS[wanted]).focus({ preventScroll: true });
  watchTraffic();
}

addEventListener("hashchange", showView);
showView();
listModels();
