// What is live at a moment: the kinds, as the chart's legend, and each tensor.
import { byId, element, formatBytes, formatDigits, swatch, Table } from "./view.js";

/** @param {import("./step.js").Step} step @param {number} moment */
export function showLegend(step, moment) {
  const { bands, device, run, reserved, peakMoment } = step.data;
  /** @param {Node | string} key @param {string} label @param {number} bytes */
  const row = (key, label, bytes, className = "") =>
    element("tr", className, element("td", "", key, label), element("td", "number", formatBytes(bytes)));
  /** @param {string} dashes */
  const rule = (dashes) => {
    const made = element("span", "swatch rule");
    made.style.borderTopStyle = dashes;
    return made;
  };
  const rows = [];
  if (step.capacity) rows.push(row(rule("solid"), "capacity", step.capacity));
  if (device && reserved.length > 0) rows.push(row(rule("dotted"), "with CUDA context", device.expected));
  if (reserved.length > 0) rows.push(row(rule("dashed"), "reserved", step.reservedAt(moment)));
  const title = `${run ? "Allocated" : "Tensors"} at the ${moment === peakMoment ? "peak" : "cursor"}`;
  rows.push(row("", title, step.totals[moment], "total"));
  const bytes = step.bandsAt(moment);
  for (let band = bands.length - 1; band >= 0; band--)
    if (step.levels[band]) rows.push(row(swatch(bands[band].colour), bands[band].label, bytes[band]));
  byId("legend").replaceChildren(...rows);
}

/** The lines that the running kernel stands for, if a compiler made it.
 * @param {import("./step.js").Step} step @param {number} moment */
function showFusion(step, moment) {
  const { operations, fusions, places } = step.data;
  const start = operations.findLast(([from]) => from <= moment)?.[0];
  const lines = fusions.find(([from]) => from === start)?.[1] ?? [];
  // It keeps its room between kernels, so that the table below does not jump.
  byId("fused").hidden = fusions.length === 0;
  byId("fused-count").textContent =
    lines.length === 0
      ? "No compiled kernel runs here"
      : `This kernel fuses ${lines.length} ${lines.length === 1 ? "line" : "lines"}`;
  byId("fused-lines").replaceChildren(
    ...lines.map((place) => element("li", "", places[place].join("  "))),
  );
}

/** @param {import("./step.js").Step} step @param {number} moment @param {Table} table */
function showTensors(step, moment, table) {
  const { bands, strings, places, peakMoment, run } = step.data;
  const live = step.liveAt(moment);
  byId("live-title").textContent =
    moment === run?.failure
      ? "Live when memory ran out"
      : `Live at ${moment === peakMoment ? "the peak" : `moment ${formatDigits(moment)}`}`;
  byId("live-summary").textContent =
    `${formatDigits(step.totals[moment])} bytes in ${formatDigits(live.length)} ` +
    `${step.words.tensor}${live.length === 1 ? "" : "s"}, ${step.describe(moment)}`;
  showFusion(step, moment);
  const middle = run ? ["Innermost call", "Operator", "Request"] : ["Layer", "Name or operator", "Shape"];
  const headers = ["Size", "Kind", ...middle, "Source"].map((title, column) =>
    element("th", column === 0 ? "number" : "", title),
  );
  /** @param {Tensor} tensor */
  const cellsOf = ([bytes, band, , , layer, name, type, place]) => [
    element("td", "number", formatBytes(bytes)),
    element("td", "", swatch(bands[band].colour), bands[band].label),
    element("td", "", step.nameOf(layer)),
    element("td", "", strings[name]),
    element("td", "", strings[type]),
    element("td", "", places[place][0], element("code", "", places[place][1])),
  ];
  table.fill(headers, live, cellsOf);
}

/** The live tensors. A look at other moments does not lose the reader's place in the pinned one's. */
export class LiveList {
  table = new Table("live", 30);
  moment = -1;
  isPinned = false;
  pinnedScroll = 0;

  /** @param {import("./step.js").Step} step */
  constructor(step) {
    this.step = step;
  }

  /** @param {number} moment @param {boolean} isPinned */
  show(moment, isPinned) {
    if (this.isPinned) this.pinnedScroll = this.table.box.scrollTop;
    if (moment !== this.moment) showTensors(this.step, moment, this.table);
    if (isPinned) this.table.box.scrollTop = this.pinnedScroll;
    this.moment = moment;
    this.isPinned = isPinned;
  }
}
