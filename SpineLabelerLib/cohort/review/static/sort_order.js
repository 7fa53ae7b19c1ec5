// Sorting scans by a measurement, to find the extreme values in a cohort.
"use strict";

const DEFAULT_ORDER = "as listed";
const ANY_LEVEL = "any level";
const ORDER_OPTIONS = [
  DEFAULT_ORDER,
  ...CONFIG.measurements.flatMap(({ name }) => [`lowest ${name}`, `highest ${name}`]),
];

/** Replace the options of the menu `id` if they differ, keeping the selection where possible. */
function setOptions(id, values) {
  const menu = getElement(id);
  const selectedValue = menu.value;
  if (String([...menu.options].map((option) => option.value)) === String(values)) return;
  menu.replaceChildren(...values.map((value) => createElement("option", { value }, value.replaceAll("_", " "))));
  if (values.includes(selectedValue)) menu.value = selectedValue;
}

function stripUncertainty(label) {
  return label.replaceAll("?", "");
}

class SortOrder {
  /** `orderOption` is one of `ORDER_OPTIONS`. `level` is a vertebra, a disc or `ANY_LEVEL`. */
  constructor(orderOption = DEFAULT_ORDER, level = ANY_LEVEL) {
    const [direction, measurementName] = orderOption.split(" ");
    this.measurement = CONFIG.measurements.find(({ name }) => name === measurementName);
    this.sign = direction === "highest" ? -1 : 1;
    this.isPerLevel = Boolean(this.measurement?.is_per_level);
    this.level = level;
  }

  /** Return the scan's [label, value] pairs, from superior to inferior. */
  getValues(summary) {
    return summary?.values[this.measurement?.name] ?? [];
  }

  /** Return the levels at which any of `summaries` has a value, from superior to inferior. */
  listLevels(summaries) {
    if (!this.isPerLevel) return [];
    const levels = summaries.flatMap((summary) => this.getValues(summary).map(([label]) => stripUncertainty(label)));
    const getIndex = (level) => CONFIG.levels.indexOf(level.split("-")[0]);
    return [...new Set(levels)].sort((a, b) => getIndex(a) - getIndex(b));
  }

  /** Return the scan's lowest or highest [label, value] at the selected level, or undefined. */
  findExtreme(summary) {
    const isSelected = ([label]) => [ANY_LEVEL, stripUncertainty(label)].includes(this.level);
    return this.getValues(summary)
      .filter(isSelected)
      .sort(([, a], [, b]) => this.sign * (a - b))[0];
  }

  /** Return a sorted copy of `summaries`. Scans without a value come last. */
  sortScans(summaries) {
    const sortKeys = new Map(summaries.map((summary) => [summary, this.sign * this.findExtreme(summary)?.[1]]));
    const measured = summaries.filter((summary) => !Number.isNaN(sortKeys.get(summary)));
    const unmeasured = summaries.filter((summary) => Number.isNaN(sortKeys.get(summary)));
    return [...measured.sort((a, b) => sortKeys.get(a) - sortKeys.get(b)), ...unmeasured];
  }

  /** Return text such as "39 HU at L2", or undefined if the scan has no value. */
  formatExtreme(summary) {
    const [label, value] = this.findExtreme(summary) ?? [];
    if (label === undefined) return undefined;
    return this.isPerLevel ? `${this.formatValue(value)} at ${label}` : this.formatValue(value);
  }

  formatValue(value) {
    const { unit_suffix, decimals } = this.measurement;
    return value.toFixed(decimals) + unit_suffix;
  }
}
