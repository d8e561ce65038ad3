// Questions about one scenario's step, answered from the lives of its tensors.
import { sum } from "./view.js";

/**
 * @typedef {object} Branch
 * @property {number} layer
 * @property {number} total
 * @property {number[]} bands
 * @property {Branch[]} children
 * @property {Tensor[]} tensors Its own.
 */

export class Step {
  /** @param {Scenario} data */
  constructor(data) {
    this.data = data;
    data.tensors.sort((a, b) => b[0] - a[0]);
    /** The bytes of each band at each moment; null for a band that is always empty. */
    this.levels = data.bands.map(() => /** @type {Float64Array | null} */ (null));
    for (const [bytes, band, born, dies] of data.tensors) {
      const level = (this.levels[band] ??= new Float64Array(data.moments + 1));
      level[born] += bytes;
      level[dies] -= bytes;
    }
    this.totals = new Float64Array(data.moments);
    for (const level of this.levels)
      for (let moment = 0; level && moment < data.moments; moment++) {
        level[moment + 1] += level[moment];
        this.totals[moment] += level[moment];
      }
    this.peak = this.totals[data.peakMoment];
    this.capacity = data.device?.capacity ?? data.run?.capacity ?? 0;
    this.needed = Math.max(this.peak, data.device?.expected ?? data.run?.reserved ?? 0, 1);
    /** What a tensor and a layer are called. */
    this.words = data.run ? { tensor: "block", layer: "call" } : { tensor: "tensor", layer: "layer" };
  }

  /** @param {number} moment */
  bandsAt(moment) {
    return this.levels.map((level) => level?.[moment] ?? 0);
  }

  /** Largest first. @param {number} moment */
  liveAt(moment) {
    return this.data.tensors.filter((tensor) => tensor[2] <= moment && moment < tensor[3]);
  }

  /** @param {number} moment */
  reservedAt(moment) {
    return this.data.reserved.findLast(([from]) => from <= moment)?.[1] ?? 0;
  }

  /**
   * The highest moment of each equal share of a range, so that no peak is lost.
   * @param {number} begin @param {number} end @param {number} most
   */
  thin(begin, end, most) {
    const count = Math.min(end - begin, most);
    /** @type {number[]} */
    const samples = [];
    for (let moment = begin; moment < end; moment++) {
      const share = Math.floor(((moment - begin) * count) / (end - begin));
      if (share === samples.length || this.totals[moment] > this.totals[samples[share]])
        samples[share] = moment;
    }
    return samples;
  }

  /** @param {number} layer */
  nameOf(layer) {
    return layer < 0 ? "" : this.data.layers[layer][0];
  }

  /** @param {number} moment */
  describe(moment) {
    const { phases, operations, strings, places } = this.data;
    const phase = phases.find(([, , end]) => moment < end)?.[0];
    const operation = operations.findLast(([from]) => from <= moment);
    if (!operation) return `at the start of the ${this.data.run ? "history" : "step"}`;
    const [, name, layer, place] = operation;
    const inLayer = layer < 0 ? "" : ` in ${this.nameOf(layer)}`;
    const atPlace = places[place][0] && ` (${places[place][0]})`;
    return `in the ${phase} phase, at ${strings[name]}${inLayer}${atPlace}`;
  }

  /** What each layer holds, with the layers in it. The root takes the rest. @param {number} moment */
  treeAt(moment) {
    const { layers, bands } = this.data;
    /** @type {Branch[]} */
    const tree = layers.map((_, layer) => ({
      layer,
      total: 0,
      bands: bands.map(() => 0),
      children: [],
      tensors: [],
    }));
    for (const tensor of this.liveAt(moment)) {
      const [bytes, band, , , layer] = tensor;
      tree[Math.max(layer, 0)].tensors.push(tensor);
      for (let at = Math.max(layer, 0); at >= 0; at = layers[at][2]) tree[at].bands[band] += bytes;
    }
    for (const branch of tree) {
      branch.total = sum(branch.bands);
      if (branch.total > 0) tree[layers[branch.layer][2]]?.children.push(branch);
    }
    return tree;
  }
}
