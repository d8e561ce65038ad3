// The memory of one moment by nested layer, with a layer's own tensors beneath it.
import { bindKeys, button, byId, element, formatBytes, formatDigits } from "./view.js";
import { stack, sum, widthOf } from "./view.js";

export class Icicle {
  static ROW_HEIGHT = 34;
  static MOST_ROWS = 6;
  /** The layer that fills the width. */
  focus = 0;
  /** @type {import("./step.js").Branch[]} */
  tree = [];
  box = byId("icicle");
  /** @type {HTMLElement} */
  current = element("button");
  pixelsPerByte = 0;
  /** The boxes of each row, from left to right. @type {HTMLElement[][]} */
  rows = [];

  /** @param {import("./step.js").Step} step */
  constructor(step) {
    this.step = step;
    this.data = step.data;
    bindKeys(this.box, {
      ArrowLeft: () => this.moveAlong(-1),
      ArrowRight: () => this.moveAlong(1),
      ArrowUp: () => this.moveDown(-1),
      ArrowDown: () => this.moveDown(1),
      Home: () => this.row().at(0)?.focus(),
      End: () => this.row().at(-1)?.focus(),
      Escape: () => this.rows[0][0].click(),
    });
  }

  /** The row of the current box, or one so far below it. */
  row(below = 0) {
    return this.rows[this.rows.findIndex((row) => row.includes(this.current)) + below] ?? [];
  }

  /** @param {number} boxes */
  moveAlong(boxes) {
    this.row()[this.row().indexOf(this.current) + boxes]?.focus();
  }

  /** To the box that encloses the current one, or the first that it encloses. @param {number} rows */
  moveDown(rows) {
    /** @param {HTMLElement} cell */
    const edges = ({ style }) => [parseFloat(style.left), parseFloat(style.left) + parseFloat(style.width)];
    const [from, to] = edges(this.current);
    /** @param {HTMLElement} cell */
    const isInLine = (cell) => {
      const [left, right] = edges(cell);
      const shared = Math.min(to, right) - Math.max(from, left);
      return shared > Math.min(to - from, right - left) / 2;
    };
    this.row(rows).find(isInLine)?.focus();
  }

  /** Makes a box the one Tab stop, and spells it out for those who cannot hover. @param {HTMLElement} cell */
  select(cell) {
    this.current.tabIndex = -1;
    this.current = cell;
    cell.tabIndex = 0;
    byId("icicle-detail").textContent = cell.ariaLabel;
  }

  /** @param {number} moment */
  show(moment) {
    this.tree = this.step.treeAt(moment);
    byId("icicle-title").textContent =
      `${moment === this.data.peakMoment ? "The peak" : `Moment ${formatDigits(moment)}`} by ${this.step.words.layer}`;
    this.zoom(this.tree[this.focus].total > 0 ? this.focus : 0);
  }

  /** @param {number} layer */
  zoom(layer) {
    const hadFocus = this.box.contains(document.activeElement);
    const crumbHadFocus = byId("crumbs").contains(document.activeElement);
    this.focus = layer;
    const crumbs = [];
    for (let at = layer; at >= 0; at = this.data.layers[at][2])
      crumbs.unshift(button(this.shortName(at), this.zoom.bind(this, at)));
    byId("crumbs").replaceChildren(...crumbs);
    this.pixelsPerByte = this.box.clientWidth / (this.tree[layer].total || 1);
    this.box.replaceChildren();
    this.rows = [];
    this.addBranch(this.tree[layer], 0, 0);
    this.box.style.height = `${this.rows.length * Icicle.ROW_HEIGHT}px`;
    this.select(this.rows[0][0]);
    if (hadFocus) this.current.focus({ preventScroll: true });
    if (crumbHadFocus) crumbs.at(-1)?.focus({ preventScroll: true });
  }

  /** @param {number} layer */
  shortName(layer) {
    const [path, , parent] = this.data.layers[layer];
    const prefix = `${this.step.nameOf(parent)}.`;
    return parent > 0 && path.startsWith(prefix) ? path.slice(prefix.length) : path;
  }

  /** @param {HTMLElement} cell @param {number[]} bands @param {number} bytes @param {number} left @param {number} row */
  place(cell, bands, bytes, left, row) {
    const width = bytes * this.pixelsPerByte;
    if (width > 130) cell.append(` · ${formatBytes(bytes)}`);
    if (width < 20) cell.replaceChildren();
    const share = (100 * bytes) / (this.tree[0].total || 1);
    cell.title += `: ${formatBytes(bytes)}, ${share.toFixed(1)}%`;
    bands.forEach((amount, band) => {
      if (amount > 0) cell.title += `\n${this.data.bands[band].label} ${formatBytes(amount)}`;
    });
    cell.ariaLabel = cell.title.replaceAll("\n", "; ");
    cell.tabIndex = -1;
    cell.onfocus = () => this.select(cell);
    cell.append(stack(this.data, bands, bytes));
    Object.assign(cell.style, { left: `${left}px`, width: `${width}px`, top: `${row * Icicle.ROW_HEIGHT}px` });
    this.box.append(cell);
    (this.rows[row] ??= []).push(cell);
  }

  /** @param {import("./step.js").Branch} branch @param {number} left @param {number} row */
  addBranch(branch, left, row) {
    const { layers, strings, bands, places } = this.data;
    const [path, type, parent] = layers[branch.layer];
    const target = row === 0 ? Math.max(parent, 0) : branch.layer;
    const name = this.shortName(branch.layer);
    const isNarrow = branch.total * this.pixelsPerByte < widthOf(name);
    const label = (isNarrow && /\d+$/.exec(name)?.[0]) || name;
    const cell = button(label, () => this.zoom(target), "cell");
    cell.title = `${path} (${strings[type]})`;
    this.place(cell, branch.bands, branch.total, left, row);
    if (row + 1 === Icicle.MOST_ROWS) return;
    // Thinner boxes are joined, but for the top one's layers, which could not be reached otherwise.
    const least = 4 / this.pixelsPerByte;
    const rest = [...branch.bands];
    for (const child of branch.children) {
      if (child.total < least && row > 0) continue;
      this.addBranch(child, left, row + 1);
      child.bands.forEach((bytes, band) => (rest[band] -= bytes));
      left += child.total * this.pixelsPerByte;
    }
    for (const [bytes, band, , , , name, shape, place] of branch.tensors) {
      if (bytes < least) break;
      rest[band] -= bytes;
      const leaf = button(`${strings[name]} ${strings[shape]}`, () => this.select(leaf), "cell tensor");
      leaf.title = `${strings[name]} ${strings[shape]} ${places[place][0]}`;
      this.place(leaf, bands.map((_, each) => (each === band ? bytes : 0)), bytes, left, row + 1);
      left += bytes * this.pixelsPerByte;
    }
    if (sum(rest) < 5 * least) return;
    const others = button("smaller parts", () => this.zoom(branch.layer), "cell");
    others.title = `smaller parts of ${path}`;
    this.place(others, rest, sum(rest), left, row + 1);
  }
}
