// The image area: layout, zooming and panning.
"use strict";

const VIEW_GAP_PIXELS = 8; // must match review.css
const MAX_ZOOM = 8;
const ZOOM_STEP = 1.5;
const WHEEL_PIXELS_PER_STEP = 200;
const MIN_DRAG_PIXELS = 4; // a shorter movement is a click
const THUMBNAIL_MESSAGE = "Run the batch again for large images that follow your corrections.";

/** Return the scan's images once they are decoded, so that its labels never appear over another scan's image. */
async function loadImages(scan) {
  const scanPath = `/scans/${scan.summary.key}`;
  const names = scan.has_thumbnail_only ? ["thumbnail"] : scan.views.map((view) => `views/${view.title}`);
  const images = names.map((name) => createElement("img", { src: buildUrl(`${scanPath}/${name}`), alt: "The scan" }));
  await Promise.allSettled(images.map((image) => image.decode()));
  return images;
}

class Viewer {
  /** `onVertebraClick` is called with the index of a clicked vertebra. */
  constructor(container, onVertebraClick) {
    this.container = container;
    this.onVertebraClick = onVertebraClick;
    this.scan = null;
    this.setImages([]);
    new ResizeObserver(() => this.render()).observe(container, { box: "border-box" });
    container.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
    container.addEventListener("pointerdown", (event) => this.startDrag(event));
    container.addEventListener("pointermove", (event) => this.continueDrag(event));
    container.addEventListener("dragstart", (event) => event.preventDefault());
  }

  get isZoomed() {
    return this.zoom > 1;
  }

  /** Set the images of a newly opened scan, and reset the zoom. */
  setImages(images) {
    this.images = images;
    this.zoom = 1; // relative to the size that fits the container
    this.soloViewIndex = null; // the view that is shown alone
  }

  showScan(scan, order) {
    this.scan = scan;
    this.order = order;
    this.render();
  }

  showMessage(text) {
    this.scan = null;
    this.container.replaceChildren(createElement("p", {}, text));
  }

  /** Show each view alone, from the last (the ribs, on CT) to the first, and then all views again. */
  cycleView() {
    this.soloViewIndex = this.soloViewIndex === 0 ? null : (this.soloViewIndex ?? this.scan.views.length) - 1;
    this.zoom = 1;
    this.render();
  }

  /** Set the zoom, keeping the image point under `anchor` (client coordinates; by default the center) in position. */
  setZoom(zoom, anchor) {
    if (!this.scan?.views.length) return;
    const viewport = this.container.getBoundingClientRect();
    const { x, y } = anchor ?? { x: viewport.x + viewport.width / 2, y: viewport.y + viewport.height / 2 };
    const before = this.container.firstChild.getBoundingClientRect();
    this.zoom = clamp(zoom, 1, MAX_ZOOM);
    this.render();
    const after = this.container.firstChild.getBoundingClientRect();
    this.container.scrollBy(
      after.x + ((x - before.x) / before.width) * after.width - x,
      after.y + ((y - before.y) / before.height) * after.height - y,
    );
  }

  handleWheel(event) {
    event.preventDefault();
    this.setZoom(this.zoom * ZOOM_STEP ** (-event.deltaY / WHEEL_PIXELS_PER_STEP), event);
  }

  startDrag(event) {
    const { scrollLeft, scrollTop } = this.container;
    const isOnImage = event.target !== this.container; // not on a scroll bar
    this.dragStart = isOnImage ? { x: event.x, y: event.y, scrollLeft, scrollTop } : null;
  }

  continueDrag(event) {
    if (!this.isZoomed || event.buttons !== 1 || !this.dragStart) return;
    const { x, y, scrollLeft, scrollTop } = this.dragStart;
    if (Math.hypot(event.x - x, event.y - y) < MIN_DRAG_PIXELS) return;
    this.container.setPointerCapture(event.pointerId); // the final click then misses the vertebra under the pointer
    this.container.scrollTo(scrollLeft + x - event.x, scrollTop + y - event.y);
  }

  render() {
    const { scan, images, container } = this;
    container.classList.toggle("zoomed", this.isZoomed);
    if (!scan) return;
    if (scan.has_thumbnail_only) {
      container.replaceChildren(
        createElement("div", { class: "thumbnail" }, ...images, createElement("p", {}, THUMBNAIL_MESSAGE)),
      );
    } else if (!images.length || images.some((image) => !image.naturalWidth)) {
      const advice = scan.vertebrae.length ? " Run the batch again to create one." : "";
      container.replaceChildren(createElement("p", {}, `There is no image of this scan.${advice}`));
    } else {
      const { rows, fitScale } = this.chooseLayout(
        this.soloViewIndex === null ? scan.views : [scan.views[this.soloViewIndex]],
      );
      const createRow = (views) =>
        createElement("div", {}, ...views.map((view) => this.createFigure(view, fitScale * this.zoom)));
      const { scrollLeft, scrollTop } = container;
      container.replaceChildren(createElement("div", { class: "rows" }, ...rows.map(createRow)));
      container.scrollTo(scrollLeft, scrollTop);
    }
  }

  /** Return the arrangement that shows `views` largest: one row or, as suits a short scan, two. */
  chooseLayout(views) {
    const fitLengths = (availablePixels, lengths) =>
      (availablePixels - 1 - VIEW_GAP_PIXELS * (lengths.length - 1)) / lengths.reduce((a, b) => a + b);
    const createLayout = (...rows) => {
      const rowHeights = rows.map((row) => Math.max(...row.map((view) => view.height)));
      const widthScales = rows.map((row) =>
        fitLengths(
          this.container.offsetWidth,
          row.map((view) => view.width),
        ),
      );
      return { rows, fitScale: Math.min(fitLengths(this.container.offsetHeight, rowHeights), ...widthScales) };
    };
    const oneRow = createLayout(views);
    const twoRows = views.length > 1 ? createLayout(views.slice(0, -1), views.slice(-1)) : oneRow;
    return twoRows.fitScale > oneRow.fitScale ? twoRows : oneRow;
  }

  createFigure(view, scale) {
    const overlay = createOverlay(this.scan, view, scale, this.order, this.onVertebraClick);
    const figure = createElement("figure", { class: view.title }, this.images[this.scan.views.indexOf(view)], overlay);
    figure.style.width = `${view.width * scale}px`;
    figure.style.height = `${view.height * scale}px`;
    return figure;
  }
}
