import "./capture.js";
import "./chat.js";
import { $ } from "./dom.js";
import { listModels } from "./settings.js";

function showView() {
  const wanted = location.hash === "#capture" ? "#capture" : "#chat";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === wanted ? "page" : null;
    $(`${link.hash.slice(1)}-view`).hidden = link.hash !== wanted;
  }
  $(wanted === "#chat" ? "prompt" : "capture-text").focus({ preventScroll: true });
}

addEventListener("hashchange", showView);
showView();
listModels();
