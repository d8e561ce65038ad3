// The peak against the batch, over the ranges of batches that get each verdict.
import { byId, draw, drawByteAxis, drawCapacity, formatBytes } from "./view.js";
import { formatDigits, widthOf, write } from "./view.js";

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
  const decade = 10 ** Math.max(Math.floor(Math.log10(last / 4)), 0);
  const tick = decade * ([1, 2, 5].find((each) => last / (each * decade) <= 10) ?? 10);
  for (let batch = tick; batch <= last; batch += tick)
    write(svg, x(batch), bottom + 16, formatDigits(batch), "middle", "faint");
  write(svg, (left + right) / 2, bottom + 34, "batch", "middle", "faint");
  if (device) drawCapacity(svg, left, right, y(device.capacity), device.capacity);
  const d = `M${batches.map(([batch, peak]) => `${x(batch)} ${y(peak)}`).join("L")}`;
  draw(svg, "path", { class: "rule", "stroke-width": 1.5, d });
  for (const [batch, peak] of batches) {
    const roles = [batch === data.batch && "this run", batch === largest?.[0] && "largest that fits"];
    const role = roles.filter(Boolean).join(", ");
    const text = `batch ${formatDigits(batch)}, ${formatBytes(peak)}`;
    draw(draw(svg, "circle", { cx: x(batch), cy: y(peak), r: role ? 5 : 2.5 }), "title", {}, text);
    if (!role) continue;
    // The line rises, so there is room above it to the left, and below it to the right.
    const label = `${role}: ${text}`;
    const goesLeft = roles[1] ? x(batch) - widthOf(label) > left : x(batch) + widthOf(label) > right;
    const level = goesLeft ? y(peak) - 8 : Math.min(y(peak) + (roles[1] ? 32 : 17), bottom - 4);
    write(svg, x(batch) + (goesLeft ? -8 : 8), level, label, goesLeft ? "end" : "start", "strong");
  }
}
