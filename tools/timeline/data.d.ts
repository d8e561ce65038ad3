// What lib/Timeline/Html.cpp writes for each scenario, and lib/Snapshot/Page.cpp for each GPU.
// Rows are arrays, to keep the page small.
// `name`, `type` and `shapes` index `strings`; `place` indexes `places`; a `layer` of -1 is none.

type Span = [name: string, begin: number, end: number];
type Tensor = [
  bytes: number,
  band: number,
  born: number,
  dies: number,
  layer: number,
  name: number,
  type: number,
  place: number,
];
type LayerRow = [
  layer: number,
  depth: number,
  shapes: number,
  parameters: number,
  outputBytes: number,
  multiplyAdds: number,
  savedBytes: number,
];

interface Scenario {
  name: string;
  title: string;
  peakText: string;
  settings: string[];
  notes: string[];
  assumptions: string[];
  device?: {
    verdict: "fits" | "likely" | "unlikely" | "no";
    text: string;
    capacity: number;
    lower: number;
    expected: number;
    upper: number;
  };
  /** Set for a recorded run. Its tensors are blocks, and its layers are calls. */
  run?: { verdict: string; reserved: number; capacity?: number; failure?: number };
  moments: number;
  peakMoment: number;
  bands: { label: string; colour: string }[];
  phases: Span[];
  blocks: Span[];
  runs: [name: string, begin: number, end: number, blocks: number][];
  reserved: [from: number, bytes: number][];
  tensors: Tensor[];
  operations: [from: number, name: number, layer: number, place: number][];
  /** A compiler's kernel, by the moment that it starts at, with the places that it stands for. */
  fusions: [from: number, places: number[]][];
  /** The root is first, and is the only one without a parent. */
  layers: [path: string, type: number, parent: number][];
  table: LayerRow[];
  batch?: number;
  /** Absent for a serving engine and for a recorded run. */
  batches?: [batch: number, peak: number][];
  largest?: [safe: number, expected: number, impossibleAbove: number];
  strings: string[];
  places: [place: string, line: string][];
}
