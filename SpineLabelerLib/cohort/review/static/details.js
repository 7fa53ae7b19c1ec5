// The text panel beside the images.
"use strict";

/** Fill the panel for `scan`, or clear it if `scan` is null. `order` selects the measurement to list. */
function renderDetails(scan, order) {
  const summary = scan?.summary;
  const createParagraphs = (texts = []) => texts.map((text) => createElement("p", {}, text));
  const createFinding = ({ code, text }) => createElement("p", { "data-code": code }, text);
  const ambiguousVertebra = scan?.vertebrae.findLast((vertebra) => vertebra.runner_up);
  getElement("scan").textContent = summary?.name ?? "";
  getElement("columns").textContent = summary ? formatColumns(summary) : "";
  getElement("status").textContent = summary ? formatStatus(summary) : "";
  getElement("status").className = summary?.status ?? "";
  getElement("levels").textContent = summary?.levels ?? "";
  getElement("runner-up").textContent = ambiguousVertebra
    ? `Runner-up: ${ambiguousVertebra.label} is ${ambiguousVertebra.runner_up}.`
    : "";
  getElement("reasons").replaceChildren(...createParagraphs(summary?.note ? [`Note: ${summary.note}`] : scan?.reasons));
  getElement("findings").replaceChildren(...(scan?.findings ?? []).map(createFinding));
  getElement("limits").replaceChildren(...createParagraphs(scan?.limits));
  getElement("remarks").replaceChildren(...createParagraphs(scan?.remarks));
  renderValues(summary, order);
}

/** Return the scan's path and the user's columns, omitting what the heading already shows. */
function formatColumns({ name, path, columns }) {
  const otherColumns = columns.filter(([, cell]) => cell && cell !== path && cell !== name);
  return [...(path === name ? [] : [path]), ...otherColumns.map(([heading, cell]) => `${heading}: ${cell}`)].join(
    " · ",
  );
}

/** List the value at every level, because one that differs greatly from its neighbors is suspect. */
function renderValues(summary, order) {
  const values = order.getValues(summary).slice(0, order.isPerLevel ? undefined : 1);
  const extremeLabel = order.findExtreme(summary)?.[0];
  const createItem = ([label, value]) => {
    const text = order.isPerLevel ? `${label}: ${order.formatValue(value)}` : order.formatValue(value);
    return createElement("li", { "aria-current": label === extremeLabel }, text);
  };
  getElement("measurement").textContent = values.length ? order.measurement.title : "";
  getElement("values").replaceChildren(...values.map(createItem));
}
