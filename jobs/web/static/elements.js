// Elements are built, never parsed from strings, so users' text stays text.

export function element(tag, attributes = {}, ...children) {
  const isSvg = tag === "svg" || tag === "polyline";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

// Replace a node's children, and keep the keyboard's focus and the scrolling where they were.
export function refill(node, ...children) {
  const focusable = () => [...node.querySelectorAll("a, button, [tabindex]")];
  const focused = focusable().indexOf(document.activeElement);
  const { scrollTop = 0, scrollLeft = 0 } = node.querySelector(".scroll") ?? {};
  node.replaceChildren(...children.flat().filter(Boolean));
  node.querySelector(".scroll")?.scrollTo(scrollLeft, scrollTop);
  focusable()[focused]?.focus({ preventScroll: true });
}

export function number(value, digits = 5) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value)) return value.toLocaleString("en");
  return Math.abs(value) < 1e-4 ? value.toExponential(digits - 1) : value.toPrecision(digits);
}

export function notice(text) {
  const parts = text.split("`").map((part, place) => (place % 2 ? element("code", {}, part) : part));
  return element("p", { class: "card notice" }, parts);
}

const MOST_ROWS = 200;

// A table that sorts by any column. `show` gives it rows; `cells` may draw some columns.
export function sortableTable(title, cells = {}) {
  const node = element("section");
  let rows = [];
  let order = { column: null, sign: 1 };

  function compare(a, b) {
    const [x, y] = [a[order.column], b[order.column]];
    if (x === null || y === null) return (x === null) - (y === null);
    return order.sign * ((x > y) - (x < y));
  }

  function heading(column) {
    const direction = order.column === column && (order.sign > 0 ? "ascending" : "descending");
    const onclick = () => {
      order = { column, sign: order.column === column ? -order.sign : 1 };
      show(rows);
    };
    return element("th", { scope: "col", "aria-sort": direction }, element("button", { onclick }, column));
  }

  function show(given) {
    rows = given;
    if (!rows.length) return refill(node);
    const columns = Object.keys(rows[0]);
    const cell = (row, column) => element("td", {}, (cells[column] ?? number)(row[column]));
    const shown = (order.column ? rows.toSorted(compare) : rows).slice(0, MOST_ROWS);
    const body = shown.map((row) => element("tr", {}, columns.map((column) => cell(row, column))));
    const table = element("table", {}, element("thead", {}, element("tr", {}, columns.map(heading))), element("tbody", {}, body));
    const more = rows.length > MOST_ROWS ? ` (the first ${MOST_ROWS} of ${number(rows.length)})` : "";
    refill(node, element("h2", {}, title + more), element("div", { class: "card scroll", tabindex: 0 }, table));
  }

  return { node, show };
}
