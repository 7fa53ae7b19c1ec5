// Decides whether a command is deliberate. Commands are never queued: one that arrives too early is ignored.
"use strict";

const MIN_TYPED_CHARACTERS = 2; // this many ignored characters in a row are text, not a mistyped command
const TOO_EARLY_MESSAGE = "Ignored: the page was still changing. Check the scan, and try again.";
const TYPING_MESSAGE =
  "You are typing outside a text field, so the keys are off. Press Esc, or click, to turn them on.";

class InputGuard {
  constructor() {
    this.pendingTaskCount = 0;
    this.holdTimer = null;
    this.ignoredCharacterCount = 0;
    this.lastCommandKey = null;
  }

  get isBusy() {
    return this.pendingTaskCount > 0 || this.holdTimer !== null;
  }

  get isTyping() {
    return this.ignoredCharacterCount >= MIN_TYPED_CHARACTERS;
  }

  /** Add `change` (1 or -1) to the number of loads and saves in progress. */
  countTask(change) {
    this.pendingTaskCount += change;
    this.renderBusyState();
  }

  /** Ignore commands for the minimum display time, starting now. */
  hold() {
    clearTimeout(this.holdTimer);
    this.holdTimer = setTimeout(() => {
      this.holdTimer = null;
      this.renderBusyState();
    }, CONFIG.min_display_ms);
    this.renderBusyState();
  }

  /** Return whether a command may run now; if not, say why. `key` is the key that was pressed, if any. */
  admitCommand(key = null) {
    if (this.isBusy || this.isTyping) {
      if (key !== this.lastCommandKey) this.countCharacter(key);
      if (this.holdTimer !== null) this.hold(); // repeated presses must not get through by outlasting the hold
      this.showNotice(this.isTyping ? TYPING_MESSAGE : TOO_EARLY_MESSAGE);
      return false;
    }
    this.reset();
    this.lastCommandKey = key;
    return true;
  }

  /** Record a character that is not a command. The characters after it are probably text too. */
  ignoreCharacter(key) {
    this.countCharacter(key);
    this.hold();
    if (this.isTyping) this.showNotice(TYPING_MESSAGE);
  }

  reset() {
    this.ignoredCharacterCount = 0;
    this.showNotice("");
  }

  countCharacter(key) {
    if (key?.length === 1) this.ignoredCharacterCount += 1;
  }

  showNotice(text) {
    getElement("ignored").hidden = !text;
    setText(getElement("ignored"), text);
  }

  renderBusyState() {
    document.body.setAttribute("aria-busy", this.isBusy);
  }
}
