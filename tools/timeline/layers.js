// The layer table, which can be sorted by any column, filtered and opened to any depth.
import { button, byId, control, element, formatBytes, formatCount, Table } from "./view.js";

/** @param {import("./step.js").Step} step */
export function showLayers(step) {
  const { table, layers, strings, peakMoment } = step.data;
  byId("layers-section").hidden = Boolean(step.data.run);
  const atPeak = step.treeAt(peakMoment);
  const rows = table.map(([layer, depth, shapes, ...figures], index) => ({
    depth,
    cells: [index, layers[layer][0], strings[layers[layer][1]], strings[shapes], ...figures, atPeak[layer].total],
  }));
  /** A column with no way to write numbers holds text. @type {[string, ((figure: number) => string)?][]} */
  const columns = [
    ["#", String],
    ["Name"],
    ["Type"],
    ["Output"],
    ["Params", formatCount],
    ["Output size", formatBytes],
    ["Mult-adds", formatCount],
    ["Saved", formatBytes],
    ["At the peak", formatBytes],
  ];
  const collator = new Intl.Collator("en", { numeric: true });
  const view = new Table("layers", 200);
  let sortedBy = 0;
  let direction = 1;

  /** @param {number} column */
  function sortBy(column) {
    const first = column > 0 && columns[column][1] ? -1 : 1;
    direction = column === sortedBy ? -direction : first;
    sortedBy = column;
    render();
    view.table.querySelectorAll("button")[column].focus();
  }

  function render() {
    const wanted = control("filter").value.toLowerCase();
    const depth = Number(control("depth").value);
    control("depth").disabled = wanted !== "";
    const shown = rows.filter((row) =>
      wanted ? `${row.cells[1]} ${row.cells[2]}`.toLowerCase().includes(wanted) : row.depth <= depth,
    );
    shown.sort((first, second) => {
      const [a, b] = [first.cells[sortedBy], second.cells[sortedBy]];
      return direction * (typeof a === "number" ? a - Number(b) : collator.compare(a, String(b)));
    });
    const headers = columns.map(([title, format], column) => {
      const header = element("th", format ? "number" : "", button(title, () => sortBy(column)));
      if (column === sortedBy) header.ariaSort = direction > 0 ? "ascending" : "descending";
      return header;
    });
    /** @param {(typeof rows)[number]} row */
    const cellsOf = (row) =>
      columns.map(([, format], column) => {
        const value = row.cells[column];
        const cell = element("td", format ? "number" : "", format?.(Number(value)) ?? String(value));
        if (column === 1 && sortedBy === 0) cell.style.paddingLeft = `${row.depth * 12 - 4}px`;
        return cell;
      });
    view.fill(headers, shown, cellsOf);
  }

  const deepest = rows.reduce((most, row) => Math.max(most, row.depth), 1);
  const depths = Array.from({ length: deepest }, (_, index) => index + 1);
  byId("depth").replaceChildren(...depths.map((each) => new Option(`Depth ${each}`, String(each))));
  // A model is often one or two wrappers around what matters.
  const telling = depths.find((each) => rows.filter((row) => row.depth <= each).length >= 8);
  control("depth").value = String(telling ?? deepest);
  byId("depth").onchange = byId("filter").oninput = render;
  render();
}
