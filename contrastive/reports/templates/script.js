// What the reader has chosen. It is kept in the history entry, so that a reload keeps it too.
const view = { axis: "steps", hidden: [], sort: null, open: [], ...history.state };
const remember = () => history.replaceState(view, "");
const all = (selector) => [...document.querySelectorAll(selector)];

// Sort a table by a column. Blanks go last either way.
function sortBy(heading, ascending) {
  const table = heading.closest("table");
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = ascending ? "ascending" : "descending";
  const value = (row) => {
    const cell = row.cells[heading.cellIndex];
    return cell.dataset.value ?? cell.textContent.trim();
  };
  const compare = (a, b) => {
    if (a === "" || b === "") return (a === "") - (b === "");
    const order = isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
    return ascending ? order : -order;
  };
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(value(a), value(b))));
}
for (const button of all("table.sortable th > button")) {
  const heading = button.parentElement;
  const id = `${heading.cellIndex} ${heading.textContent}`;
  if (view.sort?.id === id) sortBy(heading, view.sort.ascending);
  button.addEventListener("click", () => {
    const ascending = heading.ariaSort
      ? heading.ariaSort === "descending"
      : !heading.classList.contains("number");
    sortBy(heading, ascending);
    view.sort = { id, ascending };
    remember();
  });
}

for (const details of all("details")) {
  const title = details.querySelector("summary").textContent;
  details.open ||= view.open.includes(title);
  details.addEventListener("toggle", () => {
    view.open = view.open.filter((other) => other !== title).concat(details.open ? [title] : []);
    remember();
  });
}

// Curves. A line is [label, colour, series, points], and a point [step, mean] or [step, mean, sd].
const LEFT = 44, RIGHT = 334, TOP = 6, BOTTOM = 140;
const clocks = JSON.parse(document.querySelector("[data-clocks]")?.dataset.clocks ?? "[]");
const [axes, legend] = [all("button[data-axis]"), all("button[data-series]")];

// A few evenly spaced round numbers that enclose the range.
function levels(low, high) {
  if (high - low <= Math.max(1e-4 * Math.abs(high), 1e-30)) {
    const room = Math.abs(high) / 10;
    [low, high] = room > 1e-30 ? [low - room, high + room] : [0, 1];
  }
  const rough = (high - low) / 4.5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 2.5, 5, 10, 20].find((factor) => power * factor >= rough);
  const first = Math.floor(low / stride + 1e-6);
  const length = Math.ceil(high / stride - 1e-6) - first + 1;
  return Array.from({ length }, (_, index) => stride * (first + index));
}

function short(value) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return (+value.toPrecision(3)).toExponential();
  const [unit, suffix] = size >= 1e6 ? [1e6, "M"] : size >= 1e3 ? [1e3, "k"] : [1, ""];
  return +(value / unit).toPrecision(6) + suffix;
}

// The clock's reading at a step: on the line between its nearest readings, from 0 at step 0.
function reading(clock, step) {
  const after = clock.findIndex(([at]) => at >= step);
  const [x1, y1] = clock.at(after);
  const [x0, y0] = after > 0 ? clock[after - 1] : [0, 0];
  return x1 > x0 ? y0 + ((y1 - y0) * (step - x0)) / (x1 - x0) : y1;
}

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function draw(svg) {
  const lines = JSON.parse(svg.dataset.lines).flatMap(([label, colour, series, points]) => {
    const clock = clocks[series][view.axis];
    const isHidden = view.hidden.includes(legend[series]?.dataset.key);
    if (isHidden || (view.axis !== "steps" && !clock)) return [];
    const placed = points.map(([step, y, sd = 0]) => [clock ? reading(clock, step) : step, y, sd]);
    return [{ label, colour, series, points: placed }];
  });
  svg.replaceChildren();
  if (!lines.length) return;
  let [end, low, high] = "fromZero" in svg.dataset ? [0, 0, 0] : [0, Infinity, -Infinity];
  for (const [at, mean, sd] of lines.flatMap((line) => line.points)) {
    [end, low, high] = [Math.max(end, at), Math.min(low, mean - sd), Math.max(high, mean + sd)];
  }
  end ||= 1;
  const ticks = levels(low, high);
  const x = (value) => +(LEFT + ((RIGHT - LEFT) * value) / end).toFixed(1);
  const y = (value) =>
    +(BOTTOM - ((BOTTOM - TOP) * (value - ticks[0])) / (ticks.at(-1) - ticks[0])).toFixed(1);
  for (const tick of ticks) {
    const label = "share" in svg.dataset ? `${short(100 * tick)}%` : short(tick);
    add(svg, "line", { x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: LEFT - 7, y: y(tick) + 3.5, "text-anchor": "end" }, label);
  }
  for (const tick of levels(0, end)) {
    if (tick > end || (view.axis === "steps" && tick % 1)) continue;
    add(svg, "text", { class: "x", x: x(tick), y: 157, "text-anchor": "middle" }, short(tick));
  }
  for (const { label, colour, series, points } of lines.reverse()) {
    const edge = (side) => points.map(([at, mean, sd]) => `${x(at)},${y(mean + side * sd)}`);
    const group = add(svg, "g", { color: colour, "data-series": series });
    if (points.some(([, , sd]) => sd > 0)) {
      add(group, "path", { class: "band", d: `M${[...edge(1), ...edge(-1).reverse()].join(" ")}z` });
    }
    // A single point is a line of no length, which round caps make a dot.
    const style = { class: points.length > 1 ? "line" : "line dot", stroke: colour };
    add(add(group, "path", { ...style, d: `M${edge(0).join(" ")}h0` }), "title", {}, label);
  }
}

// A large page is drawn a few charts at a time, so that it shows and answers meanwhile.
let nextTurn;
function drawSome(charts) {
  const deadline = performance.now() + 50;
  do draw(charts.shift());
  while (charts.length && performance.now() < deadline);
  if (charts.length) nextTurn = setTimeout(drawSome, 20, charts);
}

function redraw() {
  if (!axes.some((button) => button.dataset.axis === view.axis)) view.axis = "steps";
  for (const button of axes) button.ariaPressed = button.dataset.axis === view.axis;
  for (const button of legend) button.ariaPressed = !view.hidden.includes(button.dataset.key);
  clearTimeout(nextTurn);
  if (axes.length) drawSome(all("svg[data-lines]"));
}
for (const button of [...axes, ...legend]) {
  button.addEventListener("click", () => {
    const { axis, key } = button.dataset;
    if (axis) view.axis = axis;
    else if (view.hidden.includes(key)) view.hidden = view.hidden.filter((other) => other !== key);
    else view.hidden.push(key);
    remember();
    redraw();
  });
}
redraw();

// Pointing at a setting, in a table, the legend or a chart, picks out its curves.
document.addEventListener("pointerover", (event) => {
  let series = event.target.closest("[data-series]")?.dataset.series;
  if (legend[series]?.ariaPressed !== "true") series = undefined;
  for (const mark of all("[data-series]")) {
    mark.classList.toggle("faded", series !== undefined && mark.dataset.series !== series);
  }
});

// While `contrastive report --watch` renews the file, the page follows, unless text is selected.
if (Date.now() < 1000 * document.body.dataset.liveUntil) {
  setInterval(() => getSelection().isCollapsed && location.reload(), 3000);
}
