// The heading, and what ties the views to the chosen scenario and moment.
import { drawBatches } from "./batch.js";
import { Chart } from "./chart.js";
import { Icicle } from "./icicle.js";
import { showLayers } from "./layers.js";
import { Step } from "./step.js";
import { LiveList, showLegend } from "./tensors.js";
import { byId, control, element, formatBytes, stack } from "./view.js";

/** The peak by kind, then what the allocator and the context add, against capacity. @param {Step} step */
function showGauge(step) {
  const { device, run, peakMoment } = step.data;
  const whole = Math.max(step.needed, step.capacity);
  const bar = stack(step.data, step.bandsAt(peakMoment), whole);
  byId("gauge").replaceChildren(bar);
  if (!device && !run) return;
  const overhead = bar.appendChild(element("span", "overhead"));
  overhead.style.width = `${(100 * (step.needed - step.peak)) / whole}%`;
  overhead.title = run ? "reserved and free" : "the allocator and the CUDA context";
  if (!step.capacity) return;
  const limit = byId("gauge").appendChild(element("span", "limit", `capacity ${formatBytes(step.capacity)}`));
  const share = (100 * step.capacity) / whole;
  const edge = "2px solid var(--ink)";
  Object.assign(
    limit.style,
    share > 50 ? { right: `${100 - share}%`, borderRight: edge } : { left: `${share}%`, borderLeft: edge },
  );
}

/** @param {Scenario} data */
function showHeading({ title, settings, device, run, peakText, notes, assumptions, reserved }) {
  const signs = { fits: "✓", likely: "≈", unlikely: "!", no: "✗" };
  byId("title").textContent = title;
  document.title = `${title}: memory over the ${run ? "history" : "step"}`;
  byId("whole-step").textContent = `Whole ${run ? "history" : "step"}`;
  byId("chart-title").textContent = `Memory over the ${run ? "history" : "step"}`;
  byId("settings").replaceChildren(...settings.map((each) => element("li", "", each)));
  byId("verdict").textContent = device ? `${signs[device.verdict]} ${device.text}` : (run?.verdict ?? peakText);
  byId("summary").textContent = device || run ? peakText : "Give --device or --budget for a verdict.";
  if (device && reserved.length > 0)
    byId("summary").append(
      ` The allocator and the CUDA context (hatched) add the rest. No run takes less than ` +
        `${formatBytes(device.lower)}; with every unknown at its worst it is ${formatBytes(device.upper)}.`,
    );
  byId("notes").textContent = [
    `Allocations and frees in order, with ${run ? "the annotations" : "the running layer"} beneath.`,
    ...notes,
  ].join(" ");
  byId("assumptions").replaceChildren(...assumptions.map((each) => element("li", "", each)));
  byId("assumed").hidden = assumptions.length === 0;
}

/** @param {Scenario} data */
function showScenario(data) {
  const step = new Step(data);
  const icicle = new Icicle(step);
  const live = new LiveList(step);
  /** @type {Chart} */
  const chart = new Chart(step, (moment, pins) => {
    showLegend(step, moment);
    live.show(moment, moment === chart.pinned);
    if (pins) icicle.show(moment);
  });
  showHeading(data);
  for (const [name, word] of Object.entries(step.words))
    for (const each of document.querySelectorAll(`[data-word="${name}"]`)) each.textContent = word;
  showGauge(step);
  showLayers(step);
  chart.point(data.run?.failure ?? data.peakMoment, true);
  window.onresize = () => {
    chart.render();
    icicle.zoom(icicle.focus);
    drawBatches(data);
  };
  window.dispatchEvent(new Event("resize"));
}

/** @type {Scenario[]} */
const scenarios = JSON.parse(byId("data").textContent);
byId("scenario").append(...scenarios.map(({ name }, index) => new Option(name, String(index))));
byId("scenario").hidden = scenarios.length === 1;
byId("scenario").onchange = () => showScenario(scenarios[Number(control("scenario").value)]);
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
};
showScenario(scenarios[0]);
