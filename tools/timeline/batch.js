// The peak against the batch, over the ranges of batches that get each verdict.
import { byId, draw, drawByteAxis, drawCapacity, formatBytes } from "./view.js";
import { formatDigits, placeLabel, widthOf, write } from "./view.js";

/** @param {Scenario} data */
function describeLargest({ largest }) {
  if (!largest) return "Give --device or --budget to see the largest batch that fits.";
  const [safe, expected, possible] = largest.map(formatDigits);
  if (largest[1] === 0) return "No batch is expected to fit; `willfit fit` lists what would help.";
  const first = largest[0] > 0 ? `The largest batch that fits is ${safe}` : "No batch is sure to fit";
  return (
    `${first}; up to ${expected} is likely to, and none above ${possible} can. ` +
    "The line is the tensors alone; the verdicts also count the allocator and the CUDA context."
  );
}

/** @param {Scenario} data */
export function drawBatches(data) {
  const { batches, largest, device } = data;
  byId("batch-section").hidden = !batches;
  if (!batches) return;
  const svg = byId("batch");
  const [left, right, top, bottom] = [72, Math.max(svg.clientWidth - 30, 120), 24, 230];
  const plot = { left, right: svg.clientWidth, bottom };
  const last = batches[batches.length - 1][0];
  const ceiling = 1.1 * Math.max(...batches.map(([, peak]) => peak), device?.capacity ?? 0, 1);
  /** @param {number} batch */
  const x = (batch) => left + ((right - left) * Math.min(batch, last)) / last;
  /** @param {number} bytes */
  const y = (bytes) => bottom - ((bottom - top) * bytes) / ceiling;
  byId("batch-summary").textContent = describeLargest(data);
  svg.replaceChildren();
  const ends = largest ? [0, ...largest, last] : [];
  const zones = [["fits", "#0072b2"], ["likely", "#56b4e9"], ["unlikely", "#f0e442"], ["does not fit", "#d55e00"]];
  zones.forEach(([name, fill], index) => {
    const [from, to] = [x(ends[index]), x(ends[index + 1])];
    if (!(to > from)) return;
    const zone = draw(svg, "path", { fill, opacity: 0.2, d: `M${from} ${top}H${to}V${bottom}H${from}z` });
    draw(zone, "title", {}, name);
    if (to - from > widthOf(name)) write(svg, (from + to) / 2, top - 8, name, "middle");
  });
  drawByteAxis(svg, left, right, ceiling, y);
  const room = widthOf(formatDigits(last)) + 12;
  const least = Math.max(last / 10, (last * room) / (right - left), 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const tick = decade * ([1, 2, 5].find((each) => each * decade >= least) ?? 10);
  for (let batch = tick; batch <= last && x(batch) + room / 2 <= plot.right; batch += tick)
    write(svg, x(batch), bottom + 16, formatDigits(batch), "middle", "faint");
  write(svg, (left + right) / 2, bottom + 34, "batch", "middle", "faint");
  const d = `M${batches.map(([batch, peak]) => `${x(batch)} ${y(peak)}`).join("L")}`;
  draw(svg, "path", { class: "rule", "stroke-width": 1.5, d });
  const points = batches.map(([batch, peak]) => {
    const roles = [batch === data.batch && "this run", batch === largest?.[0] && "largest that fits"];
    const role = roles.filter(Boolean).join(", ");
    const text = `batch ${formatDigits(batch)}, ${formatBytes(peak)}`;
    const dot = { cx: x(batch), cy: y(peak), r: role ? 5 : 2.5, class: role && "marked" };
    draw(draw(svg, "circle", dot), "title", {}, text);
    return { ...dot, role, text };
  });
  if (device) drawCapacity(svg, { left, right, bottom }, y(device.capacity), device.capacity);
  for (const { cx, cy, role, text } of points.filter(({ role }) => role)) {
    const line = `${role}: ${text}`;
    const lines = widthOf(line) < (right - left) / 2 ? [line] : [`${role}:`, text];
    // The line rises, so there is room below it to the right, and above it to the left.
    placeLabel(svg, plot, [cx], cy, lines, [[1, 1], [-1, -1]]);
  }
}
