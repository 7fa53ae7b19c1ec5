// The dialogs. Each is bound to the scan and revision that were displayed when it opened.
"use strict";

let noteDraft = null; // {key, text} of the last submitted note, so that it survives a failed save

/** Unless the dialog is canceled, `onSubmit` is called with the pressed button's value and the action's target. */
function showDialog(id, onSubmit) {
  const dialog = getElement(id);
  const target = getDisplayedTarget();
  dialog.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    closeDialog(dialog);
    guard.hold(); // a repeated Enter or click must not reach the page's own commands
    onSubmit(event.submitter.value, target);
  };
  dialog.querySelector(".cancel").onclick = dialog.oncancel = () => closeDialog(dialog);
  // The second half of a double click on the button that opened the dialog lands on one of the dialog's buttons.
  dialog.onclick = (event) => {
    if (event.detail > 1) event.preventDefault();
  };
  dialog.showModal();
}

function closeDialog(dialog) {
  dialog.close();
  highlightVertebra(null);
  getElement("views").focus();
}

function showNameDialog(vertebraIndex) {
  if (getElement("name").disabled) return;
  const vertebraMenu = getElement("name-index");
  const levelInput = getElement("name-text");
  const selectVertebra = (index) => {
    vertebraMenu.selectedIndex = clamp(index, 0, vertebraMenu.length - 1);
    highlightVertebra(vertebraMenu.selectedIndex);
  };
  vertebraMenu.replaceChildren(...currentScan.vertebrae.map(({ label }) => createElement("option", {}, label)));
  vertebraMenu.onchange = () => selectVertebra(vertebraMenu.selectedIndex);
  selectVertebra(vertebraIndex);
  levelInput.value = "";
  levelInput.onkeydown = (event) => selectVertebra(vertebraMenu.selectedIndex + (VERTICAL_OFFSETS[event.key] ?? 0));
  const levelButtons = CONFIG.levels.map((level) =>
    createElement("button", { value: level, formnovalidate: "" }, level),
  );
  getElement("name-choices").replaceChildren(...levelButtons);
  showDialog("name-dialog", (buttonValue, target) => {
    const level = buttonValue === "save" ? levelInput.value : buttonValue;
    submitAction({ action: "name", index: vertebraMenu.selectedIndex, name: level }, target);
  });
}

function showCountDialog() {
  const variants = [null, ...CONFIG.variants];
  const buttons = variants.map((variant, index) => {
    const isSelected = variant?.title === currentScan.variant?.title;
    const title = variant?.title.replace(" vertebrae", "") ?? "As the scan suggests";
    return createElement(
      "button",
      { value: index, "aria-current": isSelected },
      createElement("kbd", {}, index),
      ` ${title}`,
    );
  });
  getElement("count-choices").replaceChildren(...buttons);
  getElement("count-dialog").onkeydown = (event) => {
    if (/^\d$/.test(event.key)) buttons[event.key]?.click();
  };
  showDialog("count-dialog", (index, target) => submitAction({ action: "count", variant: variants[index] }, target));
}

/** Ask for the reason for an exclusion. On an excluded scan, edit its note or include it again. */
function showExclusionDialog() {
  const { key, status, note } = currentScan.summary;
  const isExcluded = status === "excluded";
  const noteInput = getElement("note");
  noteInput.value = isExcluded ? note : noteDraft?.key === key ? noteDraft.text : "";
  getElement("save-note").textContent = isExcluded ? "Save note" : "Exclude, and go on";
  getElement("include").hidden = !isExcluded;
  showDialog("exclude-dialog", (buttonValue, target) => {
    noteDraft = { key, text: noteInput.value };
    if (buttonValue === "include") submitAction({ action: "include" }, target);
    else (isExcluded ? submitAction : submitActionAndAdvance)({ action: "exclude", note: noteInput.value }, target);
  });
  noteInput.setSelectionRange(noteInput.value.length, noteInput.value.length);
}
