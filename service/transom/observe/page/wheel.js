// A form for wheel queries, and a chart of one aggregate of the answer.

function numbersOf(values, prefix = "") {
  return Object.entries(values).flatMap(([name, value]) => {
    if (typeof value === "number") return [[prefix + name, value]];
    return value && typeof value === "object" && !Array.isArray(value) ? numbersOf(value, `${name}.`) : [];
  });
}

function seriesChart(answer, name) {
  const [fromMs, toMs] = [answer.from, answer.to].map((time) => new Date(time).getTime());
  const points = answer.points
    .map((point) => ({ ...point, value: new Map(numbersOf(point.values)).get(name) }))
    .filter((point) => point.value !== undefined);
  if (!points.length) return [quiet("No numbers in this range.")];
  const values = points.map((point) => point.value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const across = (time) => (100 * (new Date(time).getTime() - fromMs)) / (toMs - fromMs);
  const down = (value) => (100 * (high - value)) / (high - low || 1);
  const bars = points.map(({ from, to, value }) => {
    const width = 0.85 * (across(to) - across(from));
    const shape = { x: across(from), width, y: down(Math.max(value, 0)), height: Math.abs(down(value) - down(0)) };
    return svg("rect", shape, svg("title", {}, `${instant(from)}: ${value}`));
  });
  const widened = answer.exact ? "" : "; widened to the slots that remain";
  return [
    quiet(`${name}: ${count(Math.min(...values))} to ${count(Math.max(...values))}${widened}`),
    svg("svg", { class: "series", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" }, bars),
    html("div", { class: "axis" }, quiet(instant(fromMs)), quiet(`${instant(toMs)} UTC`)),
  ];
}

// `key=a&by.city=Oslo`; anything else is a key as it stands.
function groupParameters(text) {
  if (!text) return [];
  if (!/^(key|by\.[^=]+)=/.test(text)) return [["key", text]];
  return text.split(/&(?=key=|by\.[^=]+=)/).map((pair) => pair.match(/^([^=]+)=(.*)$/s).slice(1));
}

function wheelPanel(pipeline, ask) {
  const group = html("input", { name: "group", size: 28, placeholder: "all; or a key, or by.city=Oslo" });
  const last = html("input", { name: "last", size: 5, value: "1m", required: "" });
  const step = html("input", { name: "step", size: 5, value: "1s", required: "" });
  const choice = html("select", { name: "aggregate" });
  const labelled = (name, control) => html("label", {}, `${name} `, control);
  const controls = [labelled("Group", group), labelled("Last", last), labelled("Step", step), labelled("Show", choice)];
  const form = html("form", { class: "query" }, controls, html("button", {}, "Query"));
  const chart = html("div", {});
  let newest = 0;

  async function query() {
    const ticket = ++newest;
    const parameters = [...groupParameters(group.value), ["last", last.value], ["step", step.value]];
    try {
      const answer = await ask(`pipelines/${encodeURIComponent(pipeline)}/wheel?${new URLSearchParams(parameters)}`);
      if (ticket !== newest) return;
      const names = new Set(answer.points.flatMap((point) => numbersOf(point.values).map(([name]) => name)));
      show(choice, [...names].map((name) => html("option", { value: name }, name)));
      show(chart, seriesChart(answer, choice.value));
    } catch (error) {
      if (ticket === newest) show(chart, html("p", { class: "problem" }, error.message));
    }
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    query();
  });
  choice.addEventListener("change", query);
  query();
  return html("section", { class: "wide wheel" }, html("h3", {}, "Wheel"), form, chart);
}
