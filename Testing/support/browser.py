"""Drive the review page with real key and mouse events, in headless Chromium or Firefox.

Playwright cannot drive a distribution's Firefox, so Firefox is driven through Marionette, its own protocol.
"""

import json
import socket
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from playwright.sync_api import sync_playwright

LAPTOP_VIEWPORT = (1366, 650)
TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.02
FIREFOX_KEYS = {
    "Enter": Keys.RETURN,
    "Escape": Keys.ESCAPE,
    "Tab": Keys.TAB,
    "Backspace": Keys.BACK_SPACE,
    "ArrowUp": Keys.ARROW_UP,
    "ArrowDown": Keys.ARROW_DOWN,
    "ArrowLeft": Keys.ARROW_LEFT,
    "ArrowRight": Keys.ARROW_RIGHT,
}
FIREFOX_OFFLINE_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
RECORD_ERRORS = """() => {
  const record = (message) => (document.body.dataset.errors = message);
  window.addEventListener("error", (event) => record(event.message));
  window.addEventListener("unhandledrejection", (event) => record(String(event.reason)));
}"""


class ChromiumDriver:
    """One Chromium tab."""

    def __init__(self, context):
        self._page = context.new_page()
        self._page.set_default_timeout(TIMEOUT_SECONDS * 1000)

    def navigate(self, url):
        self._page.goto(url)

    def reload(self):
        self._page.reload()

    def close(self):
        self._page.close()

    def set_viewport(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def evaluate(self, function, argument=None):
        return self._page.evaluate(function, argument)

    def hold_key(self, key):
        self._page.keyboard.down(key)

    def press_key(self, key):
        self._page.keyboard.press(key)

    def drag(self, start, end):
        self._page.mouse.move(*start)
        self._page.mouse.down()
        self._page.mouse.move(*end)
        self._page.mouse.up()

    def double_click(self, position):
        self._page.mouse.dblclick(*position)

    def turn_wheel(self, position, pixels):
        self._page.mouse.move(*position)
        self._page.mouse.wheel(0, pixels)


class FirefoxDriver:
    """One Firefox tab, with the methods of `ChromiumDriver`."""

    def __init__(self, marionette):
        self._marionette = marionette
        marionette.switch_to_window(marionette.window_handles[0])
        self._handle = marionette.open("tab")["handle"]

    def _activate(self):
        if self._marionette.window != self._handle:
            self._marionette.switch_to_window(self._handle)
        return self._marionette

    def navigate(self, url):
        self._activate().navigate(url)

    def reload(self):
        self._activate().refresh()

    def close(self):
        self._activate().actions.release()
        self._marionette.close()

    def set_viewport(self, width, height):
        frame_width, frame_height = self.evaluate("() => [outerWidth - innerWidth, outerHeight - innerHeight]")
        self._marionette.set_window_rect(width=width + frame_width, height=height + frame_height)

    def evaluate(self, function, argument=None):
        return self._activate().execute_script(f"return ({function})({json.dumps(argument)})", sandbox=None)

    def hold_key(self, key):
        self._activate().actions.sequence("key", "keyboard").key_down(FIREFOX_KEYS.get(key, key)).perform()

    def press_key(self, key):
        self._activate().actions.sequence("key", "keyboard").send_keys(FIREFOX_KEYS.get(key, key)).perform()

    def drag(self, start, end):
        mouse = self._activate().actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*start).pointer_down().pointer_move(*end).pointer_up().perform()

    def double_click(self, position):
        mouse = self._activate().actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*position).click().click().perform()

    def turn_wheel(self, position, pixels):
        self._activate().actions.sequence("wheel", "wheel").scroll(*position, 0, pixels).perform()


@contextmanager
def launch_chromium(executable_path, _temporary_directory):
    """Yield a function that opens a tab and returns its driver."""
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=executable_path).new_context()
        yield lambda: ChromiumDriver(context)


@contextmanager
def launch_firefox(executable_path, temporary_directory):
    """Yield a function that opens a tab and returns its driver."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    marionette = Marionette(
        port=free_port,
        bin=executable_path,
        headless=True,
        prefs=FIREFOX_OFFLINE_PREFERENCES,
        workspace=str(temporary_directory),
        gecko_log=str(temporary_directory / "gecko.log"),
    )
    try:
        marionette.start_session()
        yield lambda: FirefoxDriver(marionette)
    finally:
        marionette.cleanup()


class ReviewTab:
    """The review page. After each input, the methods wait until the page accepts commands again."""

    def __init__(self, driver, url):
        self.driver = driver
        self.evaluate = driver.evaluate
        driver.set_viewport(*LAPTOP_VIEWPORT)
        driver.navigate(url)
        self.evaluate(RECORD_ERRORS)
        self.wait_until_idle()

    def wait_until(self, predicate):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not predicate():
            assert time.monotonic() < deadline, f"Timed out. The page shows: {self.get_text('body')}"
            time.sleep(POLL_SECONDS)

    def wait_until_idle(self):
        self.wait_until(lambda: self.count_elements('body[aria-busy="false"]'))
        assert self.evaluate("() => document.body.dataset.errors") is None

    def reload(self):
        self.driver.reload()
        self.evaluate(RECORD_ERRORS)
        self.wait_until_idle()

    def press(self, *keys):
        for key in keys:
            self.driver.press_key(key)
            self.wait_until_idle()

    def type_text(self, text):
        """Type without waiting."""
        for character in text:
            self.driver.press_key(character)

    def click(self, selector):
        center = self.get_center(selector)
        self.driver.drag(center, center)
        self.wait_until_idle()

    def select_option(self, selector, value):
        self.evaluate(
            """([selector, value]) => {
              const menu = document.querySelector(selector);
              menu.value = value;
              menu.dispatchEvent(new Event("change"));
            }""",
            [selector, value],
        )
        assert self.get_property(selector, "value") == value
        self.wait_until_idle()

    def map_elements(self, selector, expression):
        """Return the JavaScript `expression`, in which `element` is defined, for each match of `selector`."""
        function = f"(selector) => Array.from(document.querySelectorAll(selector), (element) => {expression})"
        return self.evaluate(function, selector)

    def count_elements(self, selector):
        return len(self.map_elements(selector, "null"))

    def get_property(self, selector, name):
        return self.map_elements(selector, f"element.{name}")[0]

    def get_bounds(self, selector):
        """Return the first match's left, top, width and height in CSS pixels."""
        return self.map_elements(
            selector, "(({ x, y, width, height }) => [x, y, width, height])(element.getBoundingClientRect())"
        )[0]

    def get_center(self, selector):
        left, top, width, height = self.get_bounds(selector)
        return round(left + width / 2), round(top + height / 2)

    def get_text(self, selector):
        """Return the text of the visible matches."""
        return " ".join(filter(None, self.map_elements(selector, "element.checkVisibility() && element.textContent")))

    def get_labels(self):
        """Return the level labels on the first view."""
        return self.get_text(".sagittal .name").split()

    def get_listed_names(self):
        return self.map_elements("#list button", "element.firstChild.data")

    def get_requested_hosts(self):
        urls = self.evaluate("() => Array.from(performance.getEntriesByType('resource'), (entry) => entry.name)")
        return {urlsplit(url).hostname for url in urls}
