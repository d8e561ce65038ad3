// Elements, figures and axes. Text enters the page only as text nodes, never as markup.

/** @typedef {{ left: number, right: number, bottom: number }} Plot */
/** @typedef {[across: 1 | -1, down: 1 | -1]} Corner */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** An input or a select. @param {string} id */
export function control(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} label @param {() => void} action */
export function button(label, action, className = "") {
  const made = element("button", className, label);
  made.onclick = action;
  return made;
}

/**
 * Runs the action of each key that is pressed in `target`, and leaves the browser its shortcuts.
 * @param {HTMLElement} target
 * @param {Record<string, (event: KeyboardEvent) => void>} actions
 */
export function bindKeys(target, actions) {
  target.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  };
}

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** @param {string} colour */
export function swatch(colour) {
  const made = element("span", "swatch");
  made.style.background = colour;
  return made;
}

/** A bar of the kinds. @param {Scenario} data @param {number[]} bytes @param {number} whole */
export function stack(data, bytes, whole) {
  const made = element("span", "stack");
  bytes.forEach((amount, band) => {
    if (amount === 0) return;
    const part = made.appendChild(element("span"));
    part.style.width = `${(100 * amount) / whole}%`;
    part.style.background = data.bands[band].colour;
  });
  return made;
}

/**
 * Adds an SVG element.
 * @param {Element} parent
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
export function draw(parent, tag, attributes, text = "") {
  const made = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return parent.appendChild(made);
}

/** @param {Element} parent @param {number} x @param {number} y @param {string} text */
export function write(parent, x, y, text, anchor = "start", className = "") {
  return draw(parent, "text", { x, y, "text-anchor": anchor, class: className }, text);
}

/** On the wide side; measuring would lay the page out again for each label. @param {string} text */
export function widthOf(text) {
  return 7.2 * text.length;
}

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const DIGITS = new Intl.NumberFormat("en-US");
const HUNDREDTHS = new Intl.NumberFormat("en-US", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
});
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} bytes */
function powerOf(bytes) {
  return Math.max(UNITS.findLastIndex((_, power) => bytes >= 1024 ** power), 0);
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = powerOf(bytes);
  return `${(power ? HUNDREDTHS : DIGITS).format(bytes / 1024 ** power)} ${UNITS[power]}`;
}

/** @param {number} count */
export function formatDigits(count) {
  return DIGITS.format(count);
}

/** @param {number} count */
export function formatCount(count) {
  return COMPACT.format(count);
}

/** @param {number[]} amounts */
export function sum(amounts) {
  return amounts.reduce((total, each) => total + each, 0);
}

/**
 * @param {Element} svg
 * @param {number} left
 * @param {number} right
 * @param {number} ceiling
 * @param {(bytes: number) => number} y
 */
export function drawByteAxis(svg, left, right, ceiling, y) {
  const step = 2 ** Math.ceil(Math.log2(Math.max(ceiling / 7, 1)));
  const power = powerOf(step);
  for (let bytes = 0; bytes <= ceiling; bytes += step) {
    draw(svg, "path", { class: "grid", d: `M${left} ${y(bytes)}H${right}` });
    const label = bytes ? `${formatDigits(bytes / 1024 ** power)} ${UNITS[power]}` : "0";
    write(svg, left - 6, y(bytes) + 4, label, "end", "faint");
  }
}

/** @param {DOMRect} a @param {DOMRect} b */
function overlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

/**
 * Writes a label at the nearest place to a point that is inside the plot and clear of other text and of
 * what has the class `marked`.
 * @param {Element} svg
 * @param {Plot} plot
 * @param {number[]} xs Any of these will do.
 * @param {number} y
 * @param {string[]} lines
 * @param {Corner[]} corners In order of preference.
 */
export function placeLabel(svg, plot, xs, y, lines, corners = [[1, -1], [-1, -1], [1, 1], [-1, 1]]) {
  const [gap, leading] = [6, 15];
  /** @param {Element} drawn */
  const boxOf = (drawn) => /** @type {SVGGraphicsElement} */ (drawn).getBBox();
  const taken = [...svg.querySelectorAll("text, .marked")].map(boxOf);
  const texts = lines.map((line) => write(svg, 0, 0, line, "start", "strong"));
  const width = Math.max(...texts.map((text) => boxOf(text).width));
  const height = leading * lines.length;
  const places = [];
  for (let away = gap; away < plot.bottom; away += gap)
    for (const [across, down] of corners)
      for (const x of xs) {
        const left = clamp(across > 0 ? x + gap : x - gap - width, plot.left, plot.right - width);
        const top = down > 0 ? y + away : y - away - height;
        if (top >= 0 && top + height <= plot.bottom) places.push(new DOMRect(Math.max(left, 0), top, width, height));
      }
  const place = places.find((each) => !taken.some((other) => overlap(each, other))) ?? places[0];
  texts.forEach((text, line) => {
    text.setAttribute("x", String(place.x));
    text.setAttribute("y", String(place.y + leading * (line + 1) - 3));
  });
}

/** @param {Element} svg @param {Plot} plot @param {number} y @param {number} bytes */
export function drawCapacity(svg, plot, y, bytes) {
  draw(svg, "path", { class: "rule marked", "stroke-width": 2, d: `M${plot.left} ${y}H${plot.right}` });
  placeLabel(svg, plot, [plot.left, plot.right], y, [`capacity ${formatBytes(bytes)}`]);
}

/** A table in a scrolling box. Rows past the first few are made when they are asked for, and then stay. */
export class Table {
  /** @param {string} id @param {number} shown */
  constructor(id, shown) {
    this.table = byId(id);
    this.box = byId(`${id}-box`);
    this.shown = shown;
  }

  /**
   * @template Item
   * @param {HTMLElement[]} headers
   * @param {Item[]} items
   * @param {(item: Item) => HTMLElement[]} cellsOf
   */
  fill(headers, items, cellsOf) {
    const { table, shown } = this;
    // What has the focus is about to be replaced.
    if (table.contains(document.activeElement)) this.box.focus({ preventScroll: true });
    const body = element("tbody");
    for (const item of items.slice(0, shown)) body.append(element("tr", "", ...cellsOf(item)));
    table.replaceChildren(element("thead", "", element("tr", "", ...headers)), body);
    if (items.length <= shown) return;
    const more = button(`Show more of the other ${formatDigits(items.length - shown)}`, () => {
      this.shown *= 4;
      this.fill(headers, items, cellsOf);
    });
    const cell = element("td", "", more);
    cell.colSpan = headers.length;
    table.append(element("tfoot", "", element("tr", "", cell)));
  }
}
