// Building nodes and wording figures. A string child always becomes a text node, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value); // the policy refuses style attributes
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const quiet = (text) => html("span", { class: "quiet" }, text);
const badge = (text, tone = text) => html("span", { class: "badge", "data-tone": tone }, text);
const cell = (kind, ...children) => html("td", { class: kind }, ...children);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const count = (number) => number.toLocaleString("en", { maximumFractionDigits: Math.abs(number) < 100 ? 2 : 0 });
const brief = (number) => number.toLocaleString("en", { notation: "compact" });
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function scaled(amount, units) {
  const [size, name] = units.findLast(([size]) => amount >= size) ?? units[0];
  return `${Number((amount / size).toFixed(1))} ${name}`;
}

const bytes = (amount) => scaled(amount, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const span = (ms) => scaled(ms, [[1000, "s"], [60e3, "min"], [3600e3, "h"], [86400e3, "d"]]);
const ago = (ms) => (ms < 0 ? `${span(-ms)} ahead` : `${span(ms)} ago`);

function instant(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : date.toISOString().slice(0, -5).replace("T", " ");
}

// Keeps the nodes when nothing changed, and so the reader's selection.
function show(parent, ...children) {
  const nodes = children.flat().filter((child) => child !== null);
  const current = parent.childNodes;
  if (nodes.length === current.length && nodes.every((node, index) => node.isEqualNode(current[index]))) return;
  const scrolled = parent.querySelector(".scroll")?.scrollTop;
  parent.replaceChildren(...nodes);
  if (scrolled) parent.querySelector(".scroll")?.scrollTo(0, scrolled);
}
