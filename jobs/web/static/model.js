// One model's page. All that it shows follows from the address, so an address can be shared.

import { get, query, request } from "./api.js";
import { element, notice, number, refill, sortableTable } from "./elements.js";

const MOST_KEYS_TOGETHER = 20;
const MOST_KEYS_LISTED = 1000;

function chartGrid() {
  const node = element("div", { class: "charts" });
  const views = new WeakMap();

  async function draw(figure, spec) {
    const holder = element("div");
    const size = { width: figure.clientWidth - 32, height: 270, autosize: { type: "fit", contains: "padding" } };
    const { text, subtitle } = spec.title; // a title that is too long would squeeze the chart
    const title = { text, subtitle: size.width < 460 ? subtitle.split(" · ") : subtitle, limit: size.width - 12 };
    const drawn = await vegaEmbed(holder, { ...spec, ...size, title }, { actions: false });
    views.get(figure)?.finalize();
    views.set(figure, drawn);
    figure.setAttribute("aria-label", `${spec.title.text}. ${spec.title.subtitle}`);
    figure.replaceChildren(holder);
  }

  async function show(specs) {
    while (node.children.length > specs.length) node.lastChild.remove();
    while (node.children.length < specs.length) node.append(element("figure", { class: "card", role: "img" }));
    for (const [place, spec] of specs.entries()) {
      await draw(node.children[place], spec);
      await new Promise((resume) => setTimeout(resume)); // so that the first charts show at once
    }
  }

  return { node, show };
}

export function modelPage(model, navigate) {
  const path = `models/${encodeURIComponent(model)}`;
  const given = (name) => new URLSearchParams(location.search).get(name);
  const address = (changes) => query({ model, key: given("key"), known_at: given("known_at"), x: given("x"), ...changes });
  const onchange = (name) => (event) => navigate(address({ [name]: event.target.value || null }));
  let key = null;

  const picker = element("select", { id: "key", onchange: onchange("key") });
  const axis = element("select", { id: "x", onchange: onchange("x") }, new Option("time", ""), new Option("step", "step"));
  const knownAt = element("input", { id: "known_at", placeholder: "2026-03-03T17:30Z", size: 26, onchange: onchange("known_at") });
  const keyField = element("label", { hidden: "" }, "Key", picker);
  const compareButton = element("button", { onclick: compare }, "Compare keys");
  const verdict = element("div", { role: "status" });
  const controls = element(
    "div",
    { class: "controls" },
    keyField,
    element("label", {}, "Draw over", axis),
    element("label", {}, "Overlay the belief as known at", knownAt),
    element("button", { onclick: download }, "Download CSV"),
    compareButton,
  );
  const [facts, notices, charts] = [element("p", { class: "soft" }), element("div"), chartGrid()];
  const keyTable = sortableTable("Keys", { key: (name) => element("a", { href: address({ key: name }) }, name) });
  const justBefore = (time) => new Date(Date.parse(time) - 1).toISOString();
  const revisions = sortableTable("Restatements", {
    known_at: (time) => element("a", { href: address({ known_at: justBefore(time) }), title: "Overlay the belief before it" }, time),
  });

  async function download() {
    const reply = await request(`${path}/history`, { key, format: "csv" });
    const href = URL.createObjectURL(await reply.blob());
    element("a", { href, download: `${model}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  async function compare() {
    try {
      const { ranking, by, leader, decided, e_value, e_needed } = await get(`${path}/compare`);
      const chance = `${leader} has the highest ${by} with probability ${ranking[0].p_best.toFixed(3)}.`;
      const evidence = `the e-value is ${number(e_value, 3)}, and ${e_needed} decides`;
      refill(verdict, notice(`${chance} Allowing for repeated looks, that is ${decided ? "settled" : "not yet settled"}: ${evidence}.`));
    } catch (error) {
      refill(verdict, notice(error.message));
    }
  }

  function showControls(keys) {
    const names = [...new Set([key, ...keys.slice(0, MOST_KEYS_LISTED).map((row) => row.key)])].filter(Boolean).sort();
    const all = keys.length <= MOST_KEYS_TOGETHER ? [new Option("all", "")] : [];
    if (picker.length !== all.length + names.length) picker.replaceChildren(...all, ...names.map((name) => new Option(name, name)));
    keyField.style.display = compareButton.style.display = keys.length > 1 ? "" : "none";
    picker.value = key ?? "";
    axis.value = given("x") ?? "";
    if (document.activeElement !== knownAt) knownAt.value = given("known_at") ?? "";
  }

  async function refresh() {
    const keys = await get(`${path}/keys`);
    key = given("key") ?? (keys.length > MOST_KEYS_TOGETHER ? keys[0].key : null);
    showControls(keys);
    const shown = keys.filter((row) => key === null || row.key === key);
    const newest = shown.reduce((latest, row) => (row.time > latest ? row.time : latest), "");
    facts.textContent = newest && `${number(shown.reduce((sum, row) => sum + row.step, 0))} rows learned, to ${newest}`;
    keyTable.show(keys.length > 1 ? keys : []);
    if (!keys.length) return refill(notices, notice("This model has learned nothing yet. The overview shows its feed's health."));
    const overlay = given("known_at");
    const [specs, restated] = await Promise.all([
      get(`${path}/charts`, { key, overlay, by_step: given("x") === "step" }),
      get(`${path}/history`, { key, revisions: true, limit: 100 }),
    ]);
    refill(notices, overlay && shown.length > 1 && notice("Choose a key to see its earlier belief."));
    revisions.show(restated.reverse());
    await charts.show(specs);
  }

  return { nodes: [element("h1", {}, model), facts, controls, verdict, notices, charts.node, keyTable.node, revisions.node], refresh };
}
