// The list of scans, with its filter, search and sort order. It never changes which scan is displayed.
"use strict";

const INITIAL_RENDER_RADIUS = 100; // items rendered on each side of the current scan, so that large cohorts stay fast
const RENDER_RADIUS_GROWTH = 4;

const FILTERS = {
  uncertain: (summary) => summary.status === "uncertain",
  confident: (summary) => summary.status === "confident",
  checked: (summary) => summary.is_reviewed,
  excluded: (summary) => summary.status === "excluded",
  "no result": (summary) => !["uncertain", "confident", "excluded"].includes(summary.status),
  all: () => true,
};

class ScanList {
  /** `onSelect` is called with the key of a clicked scan. */
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.summaries = new Map();
    this.order = new SortOrder();
    this.keys = [];
    this.currentKey = null; // null past the end of the list
    this.renderRadius = INITIAL_RENDER_RADIUS;
    setOptions("show", Object.keys(FILTERS));
    setOptions("order", ORDER_OPTIONS);
  }

  /** Replace the cohort. The summaries hold the values of the measurement that `orderOption` names. */
  setCohort(summaries, orderOption, preferredLevel) {
    this.summaries = new Map(summaries.map((summary) => [summary.key, summary]));
    const levels = new SortOrder(orderOption).listLevels(summaries);
    this.order = new SortOrder(orderOption, levels.includes(preferredLevel) ? preferredLevel : ANY_LEVEL);
    setOptions("level", [ANY_LEVEL, ...levels]);
    getElement("level").value = this.order.level;
    getElement("level-field").hidden = !this.order.isPerLevel;
  }

  /**
   * List the scans that match the search or, if it is empty, the filter.
   * `retainedKeys` are listed regardless, so that a scan does not vanish when a review changes its status.
   */
  applyFilter(retainedKeys = []) {
    const searchWords = getElement("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const matchesSearch = ({ path, note, findings, columns }) => {
      const text = [path, note, findings, ...columns.map(([, cell]) => cell)].join(" ").toLowerCase();
      return searchWords.every((word) => text.includes(word));
    };
    const isMatch = searchWords.length ? matchesSearch : FILTERS[getElement("show").value];
    const retainedKeySet = new Set(retainedKeys);
    const matches = [...this.summaries.values()].filter(
      (summary) => retainedKeySet.has(summary.key) || isMatch(summary),
    );
    this.keys = this.order.sortScans(matches).map(({ key }) => key);
    getElement("show").classList.toggle("overridden", searchWords.length > 0);
    this.render();
  }

  /** Return the key `offset` (1 or -1) items away, or undefined. An unlisted current scan precedes the list. */
  findNeighborKey(offset) {
    const index = this.currentKey === null ? this.keys.length : this.keys.indexOf(this.currentKey);
    return this.keys[index + offset];
  }

  /** Highlight a scan and update its summary. Without `summary`, move past the end of the list. */
  setCurrent(summary) {
    if (summary) this.summaries.set(summary.key, summary);
    this.currentKey = summary?.key ?? null;
    this.renderRadius = INITIAL_RENDER_RADIUS;
    this.render();
    getElement("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  countScans(filterName) {
    return [...this.summaries.values()].filter(FILTERS[filterName]).length;
  }

  render() {
    for (const option of getElement("show").options)
      setText(option, `${option.value} (${this.countScans(option.value)})`);
    const index = this.keys.indexOf(this.currentKey);
    const startIndex = Math.max(0, index - this.renderRadius);
    const endIndex = Math.max(0, index) + this.renderRadius;
    const items = [
      ...this.createExpanders(startIndex),
      ...this.keys.slice(startIndex, endIndex).map((key) => this.createItem(this.summaries.get(key))),
      ...this.createExpanders(this.keys.length - endIndex),
    ];
    const list = getElement("list");
    const isUnchanged =
      items.length === list.children.length && items.every((item, i) => item.isEqualNode(list.children[i]));
    if (!isUnchanged) list.replaceChildren(...items); // a background refresh must not swallow a click in progress
    setText(getElement("progress"), index < 0 ? `${this.keys.length} listed` : `${index + 1} of ${this.keys.length}`);
  }

  createItem(summary) {
    const { key, name, path, status, levels } = summary;
    const caption = [formatStatus(summary), this.order.formatExtreme(summary) ?? levels].filter(Boolean).join(" · ");
    const attributes = { title: path, "data-key": key, "aria-current": key === this.currentKey };
    return this.createButtonItem(
      attributes,
      () => this.onSelect(key),
      name,
      createElement("small", { class: status }, caption),
    );
  }

  /** Return zero or one items that render more of the list when clicked. */
  createExpanders(hiddenCount) {
    const expand = () => {
      this.renderRadius *= RENDER_RADIUS_GROWTH;
      this.render();
    };
    return hiddenCount > 0 ? [this.createButtonItem({}, expand, `${hiddenCount} more…`)] : [];
  }

  /** The list keeps the keyboard focus, because its items are replaced when it is rendered. */
  createButtonItem(attributes, onClick, ...children) {
    const focus = () => getElement("list").focus({ preventScroll: true });
    return createElement(
      "li",
      {},
      createElement("button", { ...attributes, tabindex: -1, focus, click: onClick }, ...children),
    );
  }
}
