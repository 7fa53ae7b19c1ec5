// The SVG drawn over a view: level labels, findings and measurements. It uses screen pixels, so text stays legible.
"use strict";

const MIN_FONT_PIXELS = 14; // the font size follows the level height, within these limits
const MAX_FONT_PIXELS = 22;
const CHARACTER_WIDTH_RATIO = 0.68; // relative to the font size
const RUNNER_UP_FONT_RATIO = 0.8;
const MARKER_RADIUS_PIXELS = 3.5;
const PIN_RADIUS_PIXELS = 6;
const ANGLE_LINE_EXTENSION = 0.6; // endplate lines are extended at both ends by this fraction of their length
const ORIENTATION_LABELS = { sagittal: ["A", "P"], coronal: ["R", "L"], ribs: ["R", "L"] };

/** `scale` is screen pixels per image pixel. `onSelect` is called with the index of a clicked vertebra. */
function createOverlay(scan, view, scale, order, onSelect) {
  const [leftLabel, rightLabel] = ORIENTATION_LABELS[view.title] ?? ["", ""];
  return createElement(
    "svg",
    {},
    createElement("text", { class: "orientation", x: 6, y: 14 }, leftLabel),
    createElement("text", { class: "orientation", x: view.width * scale - 6, y: 14, "text-anchor": "end" }, rightLabel),
    ...createFindingShapes(view, scale),
    ...createMeasurementShapes(scan, view, scale, order),
    ...createVertebraLabels(scan, view, scale, onSelect),
  );
}

function createVertebraLabels(scan, view, scale, onSelect) {
  const markers = view.markers.map((marker) => marker.map((value) => value * scale));
  const fontSize = clamp(
    Math.min(...markers.map(([, , levelHeight]) => levelHeight)),
    MIN_FONT_PIXELS,
    MAX_FONT_PIXELS,
  );
  return scan.vertebrae.map(({ label, color, is_pinned, is_inferred, runner_up }, index) => {
    const [x, y, levelHeight] = markers[index];
    const offset = scan.label_offset_levels * levelHeight;
    const labelEndX = Math.max(x - offset, label.length * CHARACTER_WIDTH_RATIO * fontSize);
    const radius = is_pinned ? PIN_RADIUS_PIXELS : MARKER_RADIUS_PIXELS;
    const group = createElement(
      "g",
      { class: "vertebra", "data-index": index, "font-size": fontSize, click: () => onSelect(index) },
      createElement("rect", { x: x - offset, y: y - levelHeight / 2, width: 2 * offset, height: levelHeight, rx: 6 }),
      createElement("circle", { cx: x, cy: y, r: radius, stroke: color, fill: is_inferred ? "none" : color }),
      createElement("text", { class: "name", x: labelEndX, y, fill: color, "text-anchor": "end" }, label),
    );
    if (runner_up && view === scan.views[0]) {
      const text = `or ${runner_up}`;
      const textSize = RUNNER_UP_FONT_RATIO * fontSize;
      const isInside = x + offset + text.length * CHARACTER_WIDTH_RATIO * textSize < view.width * scale;
      const position = isInside ? { x: x + offset } : { x: view.width * scale, "text-anchor": "end" };
      group.append(createElement("text", { class: "runner-up", ...position, y, "font-size": textSize }, text));
    }
    return group;
  });
}

function formatPoints(points, scale) {
  return points.map(([x, y]) => `${x * scale},${y * scale}`).join(" ");
}

function createFindingShapes(view, scale) {
  return view.findings.map(({ code, label, polylines }) =>
    createElement(
      "g",
      { class: "finding", "data-code": code, "data-label": label },
      ...polylines.map((points) => createElement("polyline", { points: formatPoints(points, scale) })),
    ),
  );
}

/** Return the lines and regions of the measurement that `order` sorts by, highlighting the one that ranks the scan. */
function createMeasurementShapes(scan, view, scale, order) {
  const extremeLabel = order.findExtreme(scan.summary)?.[0];
  const measurements = view.measurements.filter(({ name }) => name === order.measurement?.name);
  return measurements.map(({ label, lines, region }) => {
    const drawnLines = order.measurement.unit === "degrees" ? lines.map(extendLine) : lines;
    return createElement(
      "g",
      { class: "measurement", "data-label": label, "aria-current": !order.isPerLevel || label === extremeLabel },
      ...drawnLines.map((line) => createElement("polyline", { points: formatPoints(line, scale) })),
      ...(region ? [createElement("polygon", { points: formatPoints(region, scale) })] : []),
    );
  });
}

function extendLine([start, end]) {
  const extrapolate = (from, to) => to.map((value, axis) => value + ANGLE_LINE_EXTENSION * (value - from[axis]));
  return [extrapolate(end, start), extrapolate(start, end)];
}

/** Outline the vertebra at `index`, or none if it is null. */
function highlightVertebra(index) {
  for (const group of document.querySelectorAll(".vertebra")) {
    group.classList.toggle("selected", Number(group.dataset.index) === index);
  }
}
