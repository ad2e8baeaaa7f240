// Shows the page that the address names, and refreshes it whenever the store changes.

import { ApiError, get } from "./api.js";
import { element, notice, refill } from "./elements.js";
import { modelPage } from "./model.js";
import { overviewPage } from "./overview.js";

const POLL_MS = 700;
const HEALTH_MS = 5000; // a feed can fail or go stale with nothing being learned

const [main, link, trouble] = [document.querySelector("main"), document.querySelector("#link"), element("div", { role: "alert" })];
let page, pageName, drawn, wake;

function open() {
  const model = new URLSearchParams(location.search).get("model");
  if (!page || model !== pageName) {
    [page, pageName] = [model === null ? overviewPage() : modelPage(model, navigate), model];
    document.title = model === null ? "betatrail" : `${model} · betatrail`;
    main.replaceChildren(trouble, ...page.nodes);
  }
  wake?.();
}

function navigate(address) {
  history.pushState(null, "", address);
  open();
}

function askForToken() {
  const wasRefused = sessionStorage.getItem("token") !== null;
  sessionStorage.removeItem("token");
  if (trouble.querySelector("form") && !wasRefused) return;
  const field = element("input", { type: "password", id: "token", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", field.value.trim());
    field.value = "";
    wake?.();
  };
  const label = element("label", {}, `${wasRefused ? "That was not it. " : ""}This daemon needs its BETATRAIL_TOKEN`, field);
  refill(trouble, element("form", { class: "card notice controls", onsubmit }, label, element("button", {}, "Open")));
  field.focus();
}

async function update() {
  try {
    const view = [await get("changed"), location.search, innerWidth, page.isTimely && Math.floor(Date.now() / HEALTH_MS)].join();
    link.textContent = "Live";
    if (view === drawn) return;
    drawn = view;
    await page.refresh();
    refill(trouble);
  } catch (error) {
    const isRefusal = error instanceof ApiError && error.status < 500 && error.status !== 401;
    if (!isRefusal) [drawn, link.textContent] = [null, "Not connected"];
    if (error.status === 401) askForToken();
    else if (error instanceof ApiError) refill(trouble, notice(error.message));
    else refill(trouble, notice("The daemon does not answer. Start it with `betatrail run`; this page will carry on."));
  }
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a:not([download])");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(target.href);
  scrollTo(0, 0);
});
addEventListener("popstate", open);

open();
for (;;) {
  const address = location.search;
  if (!document.hidden) await update();
  if (address === location.search) await new Promise((resume) => setTimeout((wake = resume), POLL_MS));
}
