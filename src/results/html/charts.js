
// Charts with two logarithmic axes. Values of 0 lie on a line below the scale, and NaN or Inf on one above it.

const COLOURS = ["#2f6fde", "#e8710a", "#1e9e62", "#d32f6b", "#8e5fd0", "#00a3b4", "#a07a18", "#7b8494"];
const CURVES = 4;
const FRAME = { width: 520, height: 230, left: 56, right: 500, top: 10, bottom: 194, band: 20 };

function logScale(values, from, to) {
  const logs = values.filter((value) => value > 0 && value < Infinity).map(Math.log10);
  const low = logs.length ? Math.floor(logs.reduce((a, b) => Math.min(a, b))) : 0;
  const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b), low + 1));
  const place = (log) => from + ((to - from) * (log - low)) / (high - low);
  const ticks = [];
  const step = Math.ceil((high - low) / 7);
  for (let log = Math.ceil(low / step) * step; log <= high; log += step) ticks.push([place(log), power(log)]);
  return { ticks, at: (value) => place(Math.log10(value)) };
}

// Each of `series` has a name, and points [x, y] in the order of x. `lost` are the x with NaN or Inf mismatches.
function chart(series, xName) {
  const { width, height, left, right, top, bottom, band } = FRAME;
  const points = series.flatMap((line) => line.points);
  const lost = series.flatMap((line) => line.lost ?? []);
  const hasZero = points.some(([, value]) => value === 0);
  const x = logScale([...points.map(([at]) => at), ...lost], left + 8, right);
  const y = logScale(points.map(([, value]) => value), bottom - (hasZero ? band : 0), top + (lost.length ? band : 0));
  const levels = [...y.ticks, ...(hasZero ? [[bottom, "0"]] : []), ...(lost.length ? [[top, "NaN, Inf"]] : [])];
  const label = (at, level, anchor, words) => svg("text", { x: at, y: level, "text-anchor": anchor }, words);
  const grid = [
    ...levels.flatMap(([level, name]) => [
      svg("line", { x1: left, x2: right, y1: level, y2: level }),
      label(left - 4, level + 4, "end", name),
    ]),
    ...x.ticks.flatMap(([at, name]) => [
      svg("line", { x1: at, x2: at, y1: top, y2: bottom }),
      label(at, bottom + 16, "middle", name),
    ]),
    label((left + right) / 2, height - 4, "middle", xName),
  ];
  const draw = (line, index) => {
    const place = ([at, value]) => [x.at(at), value > 0 ? y.at(value) : bottom];
    const dot = ([cx, cy], tip) => svg("circle", { cx, cy, r: 2.6 }, svg("title", {}, `${line.name}: ${tip}`));
    return svg(
      "g",
      { fill: COLOURS[index], stroke: COLOURS[index] },
      svg("polyline", { points: line.points.map(place).join(" ") }),
      line.points.map((point) => dot(place(point), `${scientific(point[1])} at ${xName} ${point[0]}`)),
      (line.lost ?? []).map((at) => dot([x.at(at), top], `NaN or Inf mismatches at ${xName} ${at}`)),
    );
  };
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" }, grid, series.map(draw).reverse());
}

function legend(series, total) {
  const entry = ({ name, onclick }, index) =>
    html("button", { type: "button", title: name, onclick }, html("i", { style: `background: ${COLOURS[index]}` }), name);
  const rest = total > series.length ? `the worst ${series.length} of ${total.toLocaleString("en")}` : "";
  return html("div", { class: "legend" }, series.map(entry), rest);
}

function errorSeries(rows, measure) {
  const [points, lost] = [[], []];
  for (const [name, group] of groupBy(rows, "amplitude")) {
    const worst = group.reduce((most, row) => Math.max(most, number(measure, row) ?? -1), -1);
    const amplitude = Number(name);
    if (!(amplitude > 0)) continue;
    if (worst >= 0 && worst < 1e308) points.push([amplitude, worst]);
    if (worst >= 1e308 || group.some((row) => number("nans", row) || number("infs", row))) lost.push(amplitude);
  }
  return { points: points.sort(([a], [b]) => a - b), lost };
}

function showErrors(rows) {
  const [measure, field] = [byId("measure").value, byId("series").value];
  const all = [...groupBy(rows, field)]
    .map(([name, group]) => ({ name, onclick: () => choose({ [field]: name }), ...errorSeries(group, measure) }))
    .filter(({ points, lost }) => points.length || lost.length);
  const series = all.slice(0, COLOURS.length);
  const nothing = [html("p", {}, "None of these rows has an error to show.")];
  byId("errors").replaceChildren(...(all.length ? [chart(series, "amax"), legend(series, all.length)] : nothing));
}

// Ids are long, so a curve is named by what sets it apart from the `others`.
function driftSeries(row, _index, others) {
  const words = (of) => [...text("params", of).split(/,(?![^[]*\])/), text("device", of), text("variant", of)];
  const isShared = (word) => others.every((other) => words(other).includes(word));
  return {
    name: [text("op", row), ...words(row).filter((word) => !isShared(word))].join(" "),
    points: data.drift[row].filter(([step]) => step > 0),
    onclick: () => choose({ search: caseId(row), device: text("device", row), variant: text("variant", row) }),
  };
}

function showDrift(rows) {
  const last = (row) => data.drift[row].at(-1)[1];
  const all = rows.filter((row) => data.drift[row]).sort((a, b) => data.status[b] - data.status[a] || last(b) - last(a));
  const series = all.slice(0, CURVES).map(driftSeries);
  byId("drift-section").hidden = !all.length;
  byId("drift").replaceChildren(chart(series, "step"), legend(series, all.length));
}
