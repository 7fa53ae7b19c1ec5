// Binds the buttons, keys and menus to commands, and starts the page.
"use strict";

const VERTICAL_OFFSETS = { ArrowUp: -1, ArrowDown: 1 };
const BUTTON_IDS_BY_KEY = {
  Enter: "accept",
  ArrowUp: "up",
  ArrowDown: "down",
  ArrowLeft: "previous",
  ArrowRight: "next",
  v: "name",
  c: "count",
  x: "exclude",
  u: "undo",
  r: "redo",
  z: "cycle-view",
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  0: "zoom-reset",
};

/** Commands that can lead to a save, by button id. They run only if the input guard admits them. */
const EDIT_COMMANDS = {
  accept: () => submitActionAndAdvance({ action: "accept" }),
  up: () => submitAction({ action: "shift", levels: -1 }), // L5 becomes L4, as with Slicer's "Shift up"
  down: () => submitAction({ action: "shift", levels: 1 }),
  name: () => showNameDialog(currentScan.vertebrae.length - 1),
  count: showCountDialog,
  exclude: showExclusionDialog,
  undo: submitUndo,
  redo: () => submitAction({ action: "redo" }),
  retry: () => enqueueTask(retryTask),
};

/** Commands that only change what is displayed, by button id. */
const VIEW_COMMANDS = {
  previous: () => moveInList(-1),
  next: () => enqueueTask(() => currentScan && navigateTo(scanList.findNeighborKey(1))),
  "cycle-view": () => viewer.cycleView(),
  "zoom-in": () => viewer.setZoom(viewer.zoom * ZOOM_STEP),
  "zoom-out": () => viewer.setZoom(viewer.zoom / ZOOM_STEP),
  "zoom-reset": () => viewer.setZoom(1),
};

/** Open the scan `offset` items from the current one, if there is one. */
function moveInList(offset) {
  enqueueTask(() => scanList.findNeighborKey(offset) && navigateTo(scanList.findNeighborKey(offset)));
}

/** Run the command of the button `id`. `key` is the key that was pressed, if any. */
function runCommand(id, key = null) {
  if (id in EDIT_COMMANDS && !guard.admitCommand(key)) return;
  if (!getElement(id).disabled) (EDIT_COMMANDS[id] ?? VIEW_COMMANDS[id])();
}

function handleKeyDown(event) {
  const { target, repeat } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const id = BUTTON_IDS_BY_KEY[key];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (repeat && (key === "Enter" || (key === " " && target.closest("button")))) return event.preventDefault();
  if (target.closest("dialog")) return;
  if (key === "Escape") {
    guard.reset();
    return getElement("views").focus();
  }
  if (target.closest("input, select") || (target.closest("button") && ["Enter", " "].includes(key))) return;

  if (key in VERTICAL_OFFSETS && target.closest("#list")) {
    event.preventDefault();
    if (!repeat || !guard.pendingTaskCount) moveInList(VERTICAL_OFFSETS[key]);
  } else if (isScrollKey(key, target)) {
    return;
  } else if (id) {
    event.preventDefault();
    const isRepeatable = ["next", "previous", "zoom-in", "zoom-out"].includes(id) && !guard.pendingTaskCount;
    if (!repeat || isRepeatable) runCommand(id, key);
  } else if (key.length === 1 && key !== " ") {
    event.preventDefault(); // Firefox starts a search on some characters
    guard.ignoreCharacter(key);
  }
}

/** Return whether an arrow key is left to the browser. Up and down renumber only on focused, unzoomed images. */
function isScrollKey(key, target) {
  if (target.closest("#views")) return viewer.isZoomed && key.startsWith("Arrow");
  return key in VERTICAL_OFFSETS;
}

function applyMenuSelection() {
  enqueueTask(async () => {
    await loadCohort();
    await navigateTo(scanList.keys[0]);
  });
}

function bindControls() {
  for (const id of Object.keys({ ...EDIT_COMMANDS, ...VIEW_COMMANDS })) {
    getElement(id).onclick = (event) => {
      const isMouseClick = event.detail > 0;
      if (isMouseClick) getElement("views").focus();
      runCommand(id);
    };
  }
  getElement("show").onchange = () => {
    getElement("search").value = "";
    applyMenuSelection();
  };
  getElement("order").onchange = () => {
    if (getElement("order").value !== DEFAULT_ORDER) {
      // extreme values are those of the whole cohort
      getElement("show").value = "all";
      getElement("search").value = "";
    }
    applyMenuSelection();
  };
  getElement("level").onchange = applyMenuSelection;
  getElement("search").oninput = () => {
    scanList.applyFilter();
    savePosition();
    if (currentScan) renderButtons();
    else render();
  };
  getElement("search").onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !scanList.keys.length) return;
    getElement("views").focus();
    enqueueTask(() => navigateTo(scanList.keys[0]));
  };
  document.addEventListener("keydown", handleKeyDown);
  document.addEventListener("pointerdown", () => guard.reset());
  // An action that is in flight, or has failed, would be lost with the page.
  window.addEventListener("beforeunload", (event) => hasUnsavedAction && event.preventDefault());
}

bindControls();
getElement("views").focus();
enqueueTask(restorePosition);
monitorTables();
pollForChanges();
