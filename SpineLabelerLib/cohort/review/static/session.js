// The page's state: loading scans, saving review actions, and following changes by other programs.
// The server renumbers and saves; the page displays only what the server returns.
"use strict";

const HTTP_BAD_REQUEST = 400;
const HTTP_CONFLICT = 409;
const TABLES_RETRY_MS = 5000;
const POSITION_STORAGE_KEY = `position-${TOKEN}`;
const STALE_SCAN_MESSAGE = "This scan was changed in another tab or by another program.";

const guard = new InputGuard();
const scanList = new ScanList((key) => selectScan(key));
const viewer = new Viewer(getElement("views"), (index) => guard.admitCommand() && showNameDialog(index));

let currentScan = null;
let isCurrentScanStale = false;
let cohortVersion = null;
// The actions since the user last navigated, as {key, name, revision, isChange}. Undo follows them across scans.
let recentActions = [];
let retryTask = null;
let hasUnsavedAction = false;

// Tasks

let taskQueue = Promise.resolve();
let startedTaskCount = 0;

/** Run the async function `task` after all earlier tasks. If it fails, show the error and offer to retry. */
function enqueueTask(task) {
  startedTaskCount += 1;
  guard.countTask(1);
  taskQueue = taskQueue.then(async () => {
    try {
      await task();
    } catch (error) {
      showError(error.message, error.isPermanent ? null : (error.retryTask ?? task));
    }
    render();
    guard.countTask(-1);
  });
}

/** Show `message` with a button that runs `task`, if given. An empty message hides the error. */
function showError(message, task = null, buttonText = "Try again") {
  retryTask = task;
  getElement("error").hidden = !message;
  getElement("error-text").textContent = message;
  getElement("retry").hidden = !task;
  getElement("retry").textContent = buttonText;
}

function showStatus(text) {
  getElement("saved").textContent = text;
}

// Display

function render() {
  renderDetails(currentScan, scanList.order);
  if (currentScan) viewer.showScan(currentScan, scanList.order);
  else viewer.showMessage(cohortVersion ? formatEndOfList() : "");
  renderButtons();
}

function formatEndOfList() {
  const subject = scanList.keys.length ? "That was the last scan" : "There is no scan";
  return `${subject} in this list. Still uncertain: ${scanList.countScans("uncertain")}.`;
}

function renderButtons() {
  const isExcluded = currentScan?.summary.status === "excluded";
  const lastAction = recentActions.at(-1);
  const setEnabled = (ids, isEnabled) => ids.forEach((id) => (getElement(id).disabled = !isEnabled));
  setEnabled(["accept", "up", "down", "name", "count"], currentScan?.vertebrae.length && !isExcluded);
  setEnabled(["exclude", "next"], currentScan);
  setEnabled(["undo"], lastAction || currentScan?.can_undo);
  setEnabled(["redo"], currentScan?.can_redo);
  setEnabled(["previous"], scanList.findNeighborKey(-1));
  setEnabled(["zoom-in", "zoom-out", "zoom-reset"], currentScan?.views.length);
  setEnabled(["cycle-view"], currentScan?.views.length > 1);
  setText(getElement("exclude-text"), isExcluded ? "Note, include…" : "Exclude…");
  setText(
    getElement("undo-target"),
    lastAction && lastAction.key !== currentScan?.summary.key ? ` on ${lastAction.name}` : "",
  );
}

// Navigation

/** Display the scan `key` or, without a key, the end of the list. If `holdsInput`, start the display timer. */
async function openScan(key, holdsInput = true) {
  if (!key) await loadCohort(scanList.keys); // for a correct count of the uncertain scans
  const scan = key ? await fetchJson(`/scans/${key}`) : null;
  viewer.setImages(scan ? await loadImages(scan) : []);
  currentScan = scan;
  isCurrentScanStale = hasUnsavedAction = false;
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close(); // it was for the previous scan
  scanList.setCurrent(scan?.summary);
  getElement("details").scrollTop = 0;
  showError("");
  savePosition();
  render();
  if (holdsInput) guard.hold();
}

/** Open a scan that the user chose. Undo then applies to that scan. */
async function navigateTo(key) {
  await openScan(key);
  recentActions = [];
  showStatus("");
}

function selectScan(key) {
  const isDisplayed = key === currentScan?.summary.key && !isCurrentScanStale && !guard.pendingTaskCount;
  if (isDisplayed) {
    recentActions = [];
    renderButtons();
  } else {
    enqueueTask(() => navigateTo(key));
  }
}

function fetchCohort(orderOption) {
  return fetchJson(`/scans?measurement=${new SortOrder(orderOption).measurement?.name ?? ""}`);
}

function applyCohort(cohort, orderOption, retainedKeys, level = getElement("level").value) {
  cohortVersion = cohort.version;
  scanList.setCohort(cohort.scans, orderOption, level);
  scanList.applyFilter(retainedKeys);
}

/** Reload the list for the current menu selections. `retainedKeys` stay listed even if they no longer match. */
async function loadCohort(retainedKeys = [], level = undefined) {
  const orderOption = getElement("order").value;
  applyCohort(await fetchCohort(orderOption), orderOption, retainedKeys, level);
}

function savePosition() {
  const controls = Object.fromEntries(["show", "order", "level", "search"].map((id) => [id, getElement(id).value]));
  sessionStorage.setItem(POSITION_STORAGE_KEY, JSON.stringify({ ...controls, key: scanList.currentKey }));
}

/** Open the position from before a reload or, in a new tab, the first uncertain scan. */
async function restorePosition() {
  const position = JSON.parse(sessionStorage.getItem(POSITION_STORAGE_KEY));
  if (position) for (const id of ["show", "order", "search"]) getElement(id).value = position[id];
  await loadCohort(position ? [position.key] : [], position?.level);
  if (!position && !scanList.keys.length) {
    getElement("show").value = "all";
    scanList.applyFilter();
  }
  const isRestorable = position && (position.key === null || scanList.summaries.has(position.key));
  await openScan(isRestorable ? position.key : scanList.keys[0], false);
}

// Review actions

/** Return the displayed scan's identity. An action is bound to it at the moment of the user's command. */
function getDisplayedTarget() {
  return { key: currentScan.summary.key, name: currentScan.summary.name, revision: currentScan.revision };
}

/** Save `action` on `target`, which must be the displayed scan. The server refuses it if the revision is outdated. */
async function saveAction(target, action) {
  if (target.key !== currentScan?.summary.key) {
    throw Object.assign(new Error(`Not saved: ${target.name} is no longer displayed.`), { isPermanent: true });
  }
  hasUnsavedAction = true;
  showStatus("");
  try {
    currentScan = await fetchJson(`/scans/${target.key}`, { ...action, revision: target.revision });
  } catch (error) {
    error.message = `Not saved. ${error.message}`;
    error.isPermanent = [HTTP_CONFLICT, HTTP_BAD_REQUEST].includes(error.status);
    hasUnsavedAction = !error.isPermanent;
    if (error.status === HTTP_CONFLICT) {
      await navigateTo(target.key);
      error.message += " Its current state is now shown.";
    }
    throw error;
  }
  hasUnsavedAction = false;
  const isChange = currentScan.revision !== target.revision;
  const prefix = { undo: "Undone on", redo: "Redone on" }[action.action] ?? "Saved";
  if (action.action === "undo") recentActions.pop();
  else recentActions.push({ ...target, revision: currentScan.revision, isChange });
  showStatus(`${isChange ? `${prefix} ` : ""}${target.name}: ${currentScan.change}`);
  scanList.setCurrent(currentScan.summary);
  showError("");
  monitorTables();
}

function submitAction(action, target = getDisplayedTarget()) {
  enqueueTask(() => saveAction(target, action));
}

function submitActionAndAdvance(action, target = getDisplayedTarget()) {
  const advance = () => openScan(scanList.findNeighborKey(1));
  enqueueTask(async () => {
    await saveAction(target, action);
    await advance().catch((error) => Promise.reject(Object.assign(error, { retryTask: advance })));
  });
}

/** Revert the user's last action, returning to its scan; or, if there is none, the displayed scan's last one. */
function submitUndo() {
  const target = recentActions.at(-1) ?? { ...getDisplayedTarget(), isChange: true };
  enqueueTask(async () => {
    if (target.key !== currentScan?.summary.key) await openScan(target.key);
    if (target.isChange) return saveAction(target, { action: "undo" });
    recentActions.pop();
    showStatus(`${target.name}: Nothing was undone, because your last action changed nothing.`);
  });
}

// Background requests

/** Refresh the list if the batch directory has changed. The displayed scan is never replaced unasked. */
async function refreshIfChanged() {
  const taskCountAtStart = startedTaskCount;
  if (document.hidden || guard.pendingTaskCount || cohortVersion === null) return;
  if ((await fetchJson("/version")).version === cohortVersion) return;
  const orderOption = getElement("order").value;
  const key = currentScan?.summary.key;
  const cohort = await fetchCohort(orderOption);
  const latestScan = cohort.scans.some((summary) => summary.key === key) ? await fetchJson(`/scans/${key}`) : null;
  if (startedTaskCount !== taskCountAtStart) return; // the responses may predate the user's latest action
  applyCohort(cohort, orderOption, scanList.keys);
  if (!currentScan) viewer.showMessage(formatEndOfList());
  renderButtons();
  isCurrentScanStale = Boolean(latestScan) && latestScan.revision !== currentScan.revision;
  if (isCurrentScanStale && !hasUnsavedAction) showError(STALE_SCAN_MESSAGE, () => navigateTo(key), "Show it");
}

async function pollForChanges() {
  await refreshIfChanged().catch(() => {}); // the user's next action reports an unreachable server
  setTimeout(pollForChanges, CONFIG.poll_interval_ms);
}

let tableCheckCount = 0;

/** Report whether the tables, which the server writes shortly after each action, could be written. */
async function monitorTables() {
  tableCheckCount += 1;
  if (tableCheckCount > 1) return; // one request at a time, so that actions never wait for a free connection
  const { error } = await fetchJson("/tables").catch(() => ({}));
  const isRequestedAgain = tableCheckCount > 1;
  tableCheckCount = 0;
  getElement("tables-error").hidden = !error;
  getElement("tables-error").textContent = `Your decisions are saved, but the tables are out of date. ${error}`;
  if (isRequestedAgain) monitorTables();
  else if (error) setTimeout(monitorTables, TABLES_RETRY_MS);
}
