// The memory of one moment by nested layer, with a layer's own tensors beneath it.
import { button, byId, element, formatBytes, formatDigits, stack, sum, widthOf } from "./view.js";

export class Icicle {
  static ROW_HEIGHT = 34;
  static MOST_ROWS = 6;
  /** The layer that fills the width. */
  focus = 0;
  /** @type {import("./step.js").Branch[]} */
  tree = [];
  box = byId("icicle");
  pixelsPerByte = 0;
  rows = 0;

  /** @param {import("./step.js").Step} step */
  constructor(step) {
    this.step = step;
    this.data = step.data;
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
    this.focus = layer;
    const crumbs = [];
    for (let at = layer; at >= 0; at = this.data.layers[at][2])
      crumbs.unshift(button(this.shortName(at), this.zoom.bind(this, at)));
    byId("crumbs").replaceChildren(...crumbs);
    this.pixelsPerByte = this.box.clientWidth / (this.tree[layer].total || 1);
    this.box.replaceChildren();
    this.rows = 0;
    this.addBranch(this.tree[layer], 0, 0);
    this.box.style.height = `${this.rows * Icicle.ROW_HEIGHT}px`;
    if (hadFocus) this.box.querySelector("button")?.focus();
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
    cell.append(stack(this.data, bands, bytes));
    Object.assign(cell.style, { left: `${left}px`, width: `${width}px`, top: `${row * Icicle.ROW_HEIGHT}px` });
    this.box.append(cell);
    this.rows = Math.max(this.rows, row + 1);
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
      const leaf = element("button", "cell tensor", `${strings[name]} ${strings[shape]}`);
      leaf.title = `${strings[name]} ${strings[shape]} ${places[place][0]}`;
      leaf.tabIndex = -1;
      this.place(leaf, bands.map((_, each) => (each === band ? bytes : 0)), bytes, left, row + 1);
      left += bytes * this.pixelsPerByte;
    }
    if (sum(rest) < 5 * least) return;
    const others = button("smaller parts", () => this.zoom(branch.layer), "cell");
    others.title = `smaller parts of ${path}`;
    this.place(others, rest, sum(rest), left, row + 1);
  }
}
