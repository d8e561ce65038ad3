// Memory over the step, stacked by kind, with a cursor that follows the pointer or the keys.
import { bindKeys, byId, clamp, control, draw, drawByteAxis, drawCapacity } from "./view.js";
import { formatBytes, placeLabel, sum, widthOf, write } from "./view.js";

export class Chart {
  left = 72;
  right = 0;
  top = 26;
  bottom = 334;
  ceiling = 1;
  begin = 0;
  /** The moments that are drawn. @type {number[]} */
  samples = [];
  svg = byId("chart");
  overlay = draw(this.svg, "g", {});

  /**
   * @param {import("./step.js").Step} step
   * @param {(moment: number, pins: boolean) => void} onMoment
   */
  constructor(step, onMoment) {
    this.step = step;
    this.data = step.data;
    this.onMoment = onMoment;
    this.end = this.data.moments;
    this.pinned = this.data.peakMoment;
    // A capacity far above would flatten the picture, so the axis then leaves it out at first.
    const isFar = step.capacity > 2 * step.needed;
    byId("to-capacity-label").hidden = !isFar;
    control("to-capacity").checked = !isFar;
    this.svg.setAttribute("aria-valuemax", String(this.end - 1));
    this.listenToPointer();
    this.listenToKeys();
    this.listenToControls();
  }

  /** @param {number} moment */
  x(moment) {
    const share = (moment - this.begin) / (this.end - this.begin);
    return this.left + (this.right - this.left) * clamp(share, 0, 1);
  }

  /** @param {number} sample */
  sampleX(sample) {
    return this.left + ((this.right - this.left) * sample) / this.samples.length;
  }

  /** @param {number} bytes */
  y(bytes) {
    return this.bottom - ((this.bottom - this.top) * bytes) / this.ceiling;
  }

  /** @param {PointerEvent} event */
  momentUnder(event) {
    const x = event.clientX - this.svg.getBoundingClientRect().left;
    const sample = Math.floor(((x - this.left) / (this.right - this.left)) * this.samples.length);
    return this.samples[clamp(sample, 0, this.samples.length - 1)];
  }

  listenToPointer() {
    /** @type {PointerEvent | null} */
    let press = null;
    /** Where the last press ended, unless it was a drag. @type {number | null} */
    let clicked = null;
    let pinnedBeforeClick = this.pinned;
    /** @param {PointerEvent} event */
    const dragged = (event) => {
      if (event.pointerId !== press?.pointerId || Math.abs(event.clientX - press.clientX) < 6) return null;
      return [this.momentUnder(press), this.momentUnder(event)].sort((a, b) => a - b);
    };
    this.svg.onpointerdown = (event) => {
      press = event.isPrimary && event.button === 0 ? event : null;
      if (press) this.svg.setPointerCapture(event.pointerId);
    };
    this.svg.onpointermove = (event) => {
      this.point(this.momentUnder(event), false);
      const range = dragged(event);
      if (!range) return;
      const d = `M${this.x(range[0])} ${this.top}H${this.x(range[1] + 1)}V${this.bottom}H${this.x(range[0])}`;
      draw(this.overlay, "path", { class: "selection", d });
    };
    this.svg.onpointerup = (event) => {
      const range = dragged(event);
      clicked = press && !range ? this.momentUnder(event) : null;
      press = null;
      if (range) this.zoom(range[0], range[1] + 1);
    };
    this.svg.onpointerleave = this.svg.onpointercancel = () => {
      press = null;
      this.point(this.pinned, false);
    };
    this.svg.onclick = ({ detail: count }) => {
      if (count === 1) pinnedBeforeClick = this.pinned;
      if (clicked === null) return;
      // The first click of two has moved the pin.
      this.point(count === 1 ? clicked : pinnedBeforeClick, true);
      if (count > 1) this.zoomOut();
    };
  }

  listenToKeys() {
    /** @param {KeyboardEvent} event */
    const stride = (event) => (event.shiftKey ? Math.ceil((this.end - this.begin) / 50) : 1);
    bindKeys(this.svg, {
      ArrowLeft: (event) => this.movePin(-stride(event)),
      ArrowRight: (event) => this.movePin(stride(event)),
      Home: () => this.point(this.begin, true),
      End: () => this.point(this.end - 1, true),
      "+": () => this.scale(0.5),
      "=": () => this.scale(0.5),
      "-": () => this.scale(2),
      0: () => this.zoomOut(),
      Escape: () => this.zoomOut(),
    });
  }

  listenToControls() {
    byId("whole-step").onclick = () => this.zoomOut();
    byId("to-capacity").onchange = () => this.render();
    byId("to-peak").onclick = () => {
      if (!this.shows(this.data.peakMoment)) this.zoomOut();
      this.point(this.data.peakMoment, true);
    };
  }

  /** The view follows a pin that reaches its edge. @param {number} moments */
  movePin(moments) {
    const from = clamp(this.pinned, this.begin, this.end - 1);
    const to = clamp(from + moments, 0, this.data.moments - 1);
    const beyond = to - clamp(to, this.begin, this.end - 1);
    if (beyond) this.zoom(this.begin + beyond, this.end + beyond);
    this.point(to, true);
  }

  /** About the pin, if it is in view. @param {number} factor */
  scale(factor) {
    const middle = this.shows(this.pinned) ? this.pinned : (this.begin + this.end) / 2;
    const width = Math.min(Math.ceil((this.end - this.begin) * factor), this.data.moments);
    const begin = clamp(Math.ceil(middle - width / 2), 0, this.data.moments - width);
    this.zoom(begin, begin + width);
  }

  zoomOut() {
    this.zoom(0, this.data.moments);
  }

  /** @param {number} moment */
  shows(moment) {
    return this.begin <= moment && moment < this.end;
  }

  /** @param {number} begin @param {number} end */
  zoom(begin, end) {
    this.begin = begin;
    this.end = end;
    this.render();
  }

  /** @param {number} moment @param {boolean} pins */
  point(moment, pins) {
    if (pins) this.pinned = moment;
    this.drawCursor(moment);
    this.svg.setAttribute("aria-valuenow", String(moment));
    this.svg.setAttribute(
      "aria-valuetext",
      `${formatBytes(this.step.totals[moment])} ${this.step.describe(moment)}`,
    );
    this.onMoment(moment, pins);
  }

  /** @param {number} moment */
  drawCursor(moment) {
    this.overlay.replaceChildren();
    for (const each of new Set([this.pinned, moment])) {
      const d = `M${this.x(each + 0.5)} ${this.y(this.step.totals[each])}V${this.bottom}`;
      if (this.shows(each)) draw(this.overlay, "path", { class: "rule", "stroke-width": 1.5, d });
    }
  }

  /** Steps from left to right, a sample each. @param {number[]} bytes */
  outline(bytes) {
    const steps = bytes.map(
      (each, sample) => `V${this.y(each).toFixed(1)}H${this.sampleX(sample + 1).toFixed(1)}`,
    );
    return `M${this.left} ${this.y(bytes[0])}${steps.join("")}`;
  }

  render() {
    const { svg, data, step } = this;
    const capacity = control("to-capacity").checked ? step.capacity : 0;
    this.right = Math.max(svg.clientWidth - 4, this.left + 40);
    this.ceiling = 1.1 * Math.max(step.needed, capacity);
    this.samples = step.thin(this.begin, this.end, Math.floor(this.right - this.left));
    // A disabled button would lose the focus.
    byId("whole-step").ariaDisabled = String(this.end - this.begin === data.moments);
    svg.replaceChildren();
    drawByteAxis(svg, this.left, this.right, this.ceiling, (bytes) => this.y(bytes));
    this.drawBands();
    this.drawSpans();
    if (data.reserved.length > 0) {
      const d = this.outline(this.samples.map((moment) => step.reservedAt(moment)));
      draw(svg, "path", { id: "reserved", class: "rule", "stroke-dasharray": "6 3", d });
    }
    if (data.device && data.reserved.length > 0) {
      const level = `M${this.left} ${this.y(data.device.expected)}H${this.right}`;
      draw(svg, "path", { class: "rule", "stroke-dasharray": "1.5 3", d: level });
    }
    this.drawMarks(capacity);
    this.drawCursor(this.pinned);
  }

  /** The peak, where memory ran out, the cursor's layer, and the capacity unless it is 0. @param {number} capacity */
  drawMarks(capacity) {
    const { svg, data, step } = this;
    /** Written last, so that no mark covers one. @type {[x: number, y: number, text: string][]} */
    const labels = [];
    if (this.shows(data.peakMoment)) {
      const [x, y] = [this.x(data.peakMoment + 0.5), this.y(step.peak)];
      // A peak can be a spike of one pixel, so its stack is drawn wider.
      let floor = 0;
      step.bandsAt(data.peakMoment).forEach((bytes, band) => {
        const d = `M${x} ${this.y(floor)}V${this.y((floor += bytes))}`;
        draw(svg, "path", { stroke: data.bands[band].colour, "stroke-width": 7, d });
      });
      draw(svg, "circle", { id: "peak", class: "marked", cx: x, cy: y, r: 4 });
      labels.push([x, y, `peak ${formatBytes(step.peak)}`]);
    }
    if (data.run?.failure && this.shows(data.run.failure)) {
      const x = this.x(data.run.failure + 0.5);
      draw(svg, "path", { id: "failure", class: "rule", "stroke-width": 2, d: `M${x} ${this.top}V${this.bottom}` });
      labels.push([x, this.top + 20, "out of memory"]);
    }
    this.overlay = draw(svg, "g", { id: "cursor" });
    if (capacity) drawCapacity(svg, this, this.y(capacity), capacity);
    for (const [x, y, text] of labels) placeLabel(svg, this, [x], y, [text]);
  }

  /** The highest first, each down to the axis, so that no seam shows between two. */
  drawBands() {
    const columns = this.samples.map((moment) => this.step.bandsAt(moment));
    const areas = draw(this.svg, "g", { id: "bands" });
    this.svg.dataset.highest = String(Math.max(...columns.map(sum)));
    this.data.bands.forEach(({ label, colour }, band) => {
      if (!this.step.levels[band]) return;
      const floors = columns.map((bytes) => sum(bytes.slice(0, band)));
      const tops = columns.map((bytes, sample) => floors[sample] + bytes[band]);
      const d = `${this.outline(tops)}V${this.bottom}H${this.left}z`;
      areas.prepend(draw(areas, "path", { fill: colour, d }));
      this.nameBand(label, floors, tops, band === 0 ? "#fff" : "#000");
    });
  }

  /**
   * Where it has most room, so that colour is not the only cue.
   * @param {string} label @param {number[]} floors @param {number[]} tops @param {string} colour
   */
  nameBand(label, floors, tops, colour) {
    const reach = Math.ceil(((widthOf(label) + 8) / (this.right - this.left)) * tops.length);
    const starts = this.data.phases.map(([, begin]) => begin);
    const lines = [this.data.peakMoment, ...starts].map((moment) => this.x(moment));
    let best = { room: 14, x: 0, y: 0 };
    for (let first = 0; first + reach <= tops.length; first++) {
      const top = this.y(Math.min(...tops.slice(first, first + reach)));
      const floor = this.y(Math.max(...floors.slice(first, first + reach)));
      const isCrossed = lines.some((x) => this.sampleX(first) < x && x < this.sampleX(first + reach));
      if (floor - top > best.room && !isCrossed)
        best = { room: floor - top + 1, x: this.sampleX(first + reach / 2), y: (top + floor) / 2 };
    }
    if (best.x) write(this.svg, best.x, best.y + 4, label, "middle").setAttribute("style", `fill:${colour}`);
  }

  drawSpans() {
    const { svg, top, bottom } = this;
    for (const [name, begin, end] of this.data.phases) {
      const [from, to] = [this.x(begin), this.x(end)];
      if (begin > this.begin && begin < this.end)
        draw(svg, "path", { class: "rule", opacity: 0.45, d: `M${from} ${top - 22}V${bottom}` });
      if (to - from > widthOf(name)) write(svg, (from + to) / 2, top - 8, name, "middle", "strong");
      else if (to - from > 24)
        write(svg, from + 3, top - 8, `${name.slice(0, (to - from) / 8 - 1)}.`, "start", "strong");
    }
    const pixelsPerMoment = (this.right - this.left) / (this.end - this.begin);
    const runs = this.data.runs.filter(
      ([, begin, end, blocks]) => (end - begin) * pixelsPerMoment < 17 * blocks,
    );
    const blocks = this.data.blocks.filter(
      ([, begin, end]) => !runs.some((run) => run[1] <= begin && end <= run[2]),
    );
    for (const [name, begin, end] of [...runs, ...blocks]) {
      const [from, to] = [this.x(begin), this.x(end)];
      if (to - from < 2) continue;
      const d = `M${from} ${bottom + 5}H${to - 0.8}v18H${from}z`;
      draw(draw(svg, "path", { class: "block", d }), "title", {}, name);
      const tails = name.split(".").map((_, first, parts) => parts.slice(first).join("."));
      const number = /\d+(?: to \d+)?$/.exec(name) ?? [];
      const label = [...tails, ...number].find((each) => widthOf(each) + 2 <= to - from);
      if (label) write(svg, (from + to) / 2, bottom + 18, label, "middle", "faint");
    }
  }
}
