// The first page: each model at a glance, and each feed's health.

import { get, query } from "./api.js";
import { element, notice, number, refill, sortableTable } from "./elements.js";

const TONES = { ok: "good", stale: "warn", waiting: "warn", failing: "bad" };

function sparkline(path) {
  const values = path.filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const height = (value) => (high > low ? 34 - (32 * (value - low)) / (high - low) : 18);
  const points = values.map((value, place) => `${(130 * place) / (values.length - 1 || 1)},${height(value)}`);
  return element("svg", { viewBox: "0 0 130 36", "aria-hidden": true }, element("polyline", { points: points.join(" ") }));
}

function estimate({ key, term, estimate, se, path }) {
  const error = se === null ? "" : ` s.e. ${number(se, 2)}`;
  const figure = [element("strong", {}, number(estimate) || "not yet identified"), element("span", { class: "soft" }, error)];
  const label = element("p", { class: "soft" }, key ? `${key} · ${term}` : term);
  return element("div", { class: "estimate" }, element("div", {}, label, figure), sparkline(path));
}

function card(model) {
  const facts = [`${model.learner} on ${model.stream}`, `${number(model.steps)} rows`];
  if (model.keys > 1) facts.push(`${number(model.keys)} keys`);
  if (model.set_aside) facts.push(`${number(model.set_aside)} set aside`);
  if (model.state !== "learning") facts.push(model.state);
  const heading = [element("h3", {}, model.name), element("p", { class: "soft" }, facts.join(" · "))];
  return element("a", { class: "card", href: query({ model: model.name }) }, heading, model.estimates.map(estimate));
}

function health(stream) {
  if (!stream.source) return "removed";
  return stream.failing ? "failing" : stream.stale ? "stale" : stream.rows ? "ok" : "waiting";
}

function advice({ streams, models }) {
  const lines = models.length ? [] : ["There are no models yet. Add one under `models` in the config, and send the daemon SIGHUP."];
  for (const stream of streams) {
    if (health(stream) === "failing") lines.push(`${stream.name}: ${stream.last_error} The daemon keeps trying.`);
    if (health(stream) === "stale") lines.push(`${stream.name} has had no row since ${stream.newest}. Check its source.`);
    if (health(stream) === "waiting" && stream.source === "push") {
      const ways = `POST events to \`/api/streams/${stream.name}/events\`, or run \`betatrail ingest ${stream.name} FILE\``;
      lines.push(`${stream.name} has no rows yet. ${ways}.`);
    }
  }
  for (const model of models) {
    if (model.error) lines.push(`${model.name} has stopped: ${model.error} Mend it in the config, and send the daemon SIGHUP.`);
    else if (model.set_aside && !model.steps) lines.push(`${model.name} has set every row aside: ${Object.keys(model.reasons)[0]}.`);
  }
  return lines.map(notice);
}

export function overviewPage() {
  const [notices, cards] = [element("div"), element("div", { class: "cards" })];
  const feeds = sortableTable("Feeds", { health: (word) => element("span", { class: `badge ${TONES[word] ?? ""}` }, word) });

  async function refresh() {
    const overview = await get("overview");
    refill(notices, advice(overview));
    refill(cards, overview.models.map(card));
    feeds.show(
      overview.streams.map((stream) => ({
        stream: stream.name,
        source: stream.source,
        health: health(stream),
        rows: stream.rows,
        newest: stream.newest,
        "last success": stream.last_success,
        failures: stream.failures,
        gaps: stream.gaps,
        "set aside": stream.set_aside,
      })),
    );
  }

  return { nodes: [element("h1", {}, "Overview"), notices, element("h2", {}, "Models"), cards, feeds.node], refresh, isTimely: true };
}
