"""The review page, in headless Chromium and Firefox. It opens on a.nii, the first of three uncertain scans."""

import errno
import shutil
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.browser import TIMEOUT_SECONDS, ReviewTab, launch_chromium, launch_firefox
from support.cohorts import MARKUP_NAME, read_summary, read_table
from support.spines import get_levels

from SpineLabelerLib import Spine, Variant
from SpineLabelerLib.cohort.review import app
from SpineLabelerLib.cohort.review.server import serve_review_page
from SpineLabelerLib.cohort.review.service import ReviewService
from SpineLabelerLib.cohort.storage.review_actions import (
    apply_review_action,
    create_correction_action,
    create_exclusion_action,
)
from SpineLabelerLib.spine.anatomy import LEVELS
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi

LAUNCHERS = {"chromium": launch_chromium, "firefox-esr": launch_firefox}
DEFAULT_MIN_DISPLAY_MS = app.MIN_DISPLAY_MS
UNCERTAIN_SCANS = ["a.nii", "b.nii", MARKUP_NAME]


@pytest.fixture(scope="module", params=LAUNCHERS)
def create_driver(request, tmp_path_factory):
    executable_path = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
    with LAUNCHERS[request.param](executable_path, tmp_path_factory.mktemp("browser")) as create_driver:
        yield create_driver


@pytest.fixture
def server_stack(monkeypatch):
    """Closing it stops the server, which completes the tables. The page's delays are shortened."""
    monkeypatch.setattr(app, "MIN_DISPLAY_MS", 0)
    monkeypatch.setattr(app, "POLL_INTERVAL_MS", 200)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def urls(batch_directory, server_stack):
    return server_stack.enter_context(serve_review_page(batch_directory))


@pytest.fixture
def open_tab(create_driver, urls):
    """Opens the page. On teardown, it checks that the page requested nothing from another host."""
    tabs = []

    def open_tab(url=urls.page_url):
        tabs.append(ReviewTab(create_driver(), url))
        return tabs[-1]

    yield open_tab
    requested_hosts = set().union(*(tab.get_requested_hosts() for tab in tabs))
    for tab in tabs:
        tab.driver.close()
    assert requested_hosts == {"127.0.0.1"}


@pytest.fixture
def tab(open_tab):
    return open_tab()


@pytest.fixture
def load_state(batch_directory, keys):
    return lambda file_name: batch_directory.load_state(keys[file_name])


@pytest.fixture
def list_modified_scans(keys, load_state):
    """Lists the scans on which any action was saved and not undone."""
    return lambda: [file_name for file_name in keys if load_state(file_name).review.history]


@pytest.fixture
def unwritable_names(monkeypatch):
    """Writes fail, as on a full disk, to files and directories whose names are added to this set."""
    unwritable_names, original_replace = set(), Path.replace

    def replace_or_fail(source, target):
        if unwritable_names & {target.name, target.parent.name}:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    return unwritable_names


def shift_labels(labels, offset):
    """Return uncertain `labels` after a shift. They stay uncertain, because the scan does not show its direction."""
    return [LEVELS[LEVELS.index(label.rstrip("?")) + offset] + "?" for label in labels]


def list_labels(spine):
    return [spine.label(vertebra) for vertebra in spine.vertebrae]


def exclude_with_note(tab, note):
    tab.press("x")
    tab.type_text(note)
    tab.press("Enter")


def click_listed_scan(tab, key):
    tab.click(f'#list [data-key="{key}"]')


# Display


def test_opens_on_first_uncertain_scan(open_tab, urls, load_state):
    tab, spine = open_tab(urls.launch_url), load_state("a.nii").spine
    assert tab.get_listed_names() == UNCERTAIN_SCANS
    assert tab.get_labels() == [spine.label(vertebra) for vertebra in spine.vertebrae]
    assert tab.get_labels()[0].endswith("?")
    assert tab.get_text("#reasons") == " ".join(spine.reasons)
    assert tab.get_text(".runner-up").split()[1::2] == [level for level in spine.runner_up if level]


def test_failed_scan_shows_error(tab, keys):
    tab.select_option("#show", "all")
    click_listed_scan(tab, keys["missing.nii"])
    assert "no such file" in tab.get_text("#remarks")
    assert "no image" in tab.get_text("#views")


def test_list_shows_id_column(batch_directory, open_tab):
    entries = batch_directory.read_manifest()
    batch_directory.write_manifest([replace(entry, columns={"id": f"P{i}"}) for i, entry in enumerate(entries)])
    tab = open_tab()
    assert tab.get_listed_names() == ["P0", "P1", "P2"]
    assert (tab.get_text("#scan"), tab.get_text("#columns")) == ("P0", "a.nii")


def test_markup_is_displayed_as_text(tab, batch_directory, server_stack):
    note = '=<script>document.title = "run"</script><b>x</b>'
    tab.press("ArrowRight", "ArrowRight")
    exclude_with_note(tab, note)
    tab.press("ArrowLeft")
    server_stack.close()
    assert tab.get_text("#scan") == MARKUP_NAME
    assert tab.get_text("#columns") == "<u>site</u>: site 2"
    assert tab.get_text("#reasons") == f"Note: {note}"
    assert tab.count_elements("nav img, aside img, aside u, footer img, footer b, body script") == 0
    assert read_summary(batch_directory.path)[MARKUP_NAME]["note"] == "'" + note
    assert "<script" not in (batch_directory.path / "index.html").read_text()


@pytest.mark.parametrize("keys_to_press", [["ArrowUp"], ["v"], ["c"], ["x"]], ids=lambda keys: keys[0])
def test_fits_small_window(tab, keys_to_press):
    tab.driver.set_viewport(1280, 580)
    tab.wait_until(lambda: tab.evaluate("() => [innerWidth, innerHeight]") == [1280, 580])
    tab.select_option("#order", "lowest middle_height")
    tab.press(*keys_to_press)
    clipped_elements = tab.map_elements(
        "#actions button, footer > *, nav > *, figure, dialog[open], dialog[open] button",
        """{
          const { left, top, right, bottom } = element.getBoundingClientRect();
          const isOutside = left < 0 || top < 0 || right > innerWidth || bottom > innerHeight;
          const overflows = element.scrollWidth > element.clientWidth || element.scrollHeight > element.clientHeight;
          return (isOutside || (overflows && !element.matches("#list, figure"))) && element.outerHTML;
        }""",
    )
    assert list(filter(None, clipped_elements)) == []


def test_z_cycles_through_views(tab):
    for expected_views in (["coronal"], ["sagittal"], ["sagittal", "coronal"]):
        tab.press("z")
        assert tab.map_elements("figure", "element.className") == expected_views


def test_keys_zoom_and_reset(tab):
    fitted_width = tab.get_bounds("figure")[2]
    tab.press("+")
    assert tab.get_bounds("figure")[2] == pytest.approx(1.5 * fitted_width, abs=1)
    tab.press("0")
    assert tab.get_bounds("figure")[2] == pytest.approx(fitted_width)


def test_wheel_zooms_at_pointer(tab):
    marker = '.sagittal [data-index="1"] circle'
    tab.press("z", "z", "+", "+", "+")
    tab.evaluate("(selector) => document.querySelector(selector).scrollIntoView({ block: 'center' })", marker)
    pointer_position, initial_width = tab.get_center(marker), tab.get_bounds("figure")[2]
    tab.driver.turn_wheel(pointer_position, -200)
    tab.wait_until(lambda: tab.get_bounds("figure")[2] > initial_width)
    assert tab.get_center(marker) == pytest.approx(pointer_position, abs=3)


def test_drag_pans_zoomed_image(tab):
    tab.press("+", "+")
    x, y = tab.get_center("#views")
    initial_top = tab.get_bounds("figure")[1]
    tab.driver.drag((x, y), (x, y + 50))
    assert tab.get_bounds("figure")[1] == pytest.approx(initial_top + 50, abs=1)
    assert tab.count_elements("dialog[open]") == 0


def test_reload_keeps_position(tab):
    tab.select_option("#order", "highest middle_height")
    tab.select_option("#level", "L1")
    tab.press("ArrowRight")
    expected_position = tab.get_text("#scan"), tab.get_text("#progress"), tab.get_listed_names()
    tab.reload()
    assert (tab.get_text("#scan"), tab.get_text("#progress"), tab.get_listed_names()) == expected_position
    assert tab.map_elements("nav select", "element.value") == ["all", "highest middle_height", "L1"]


# Actions


def test_arrow_keys_shift_levels_as_in_slicer(tab, load_state):
    """Slicer's "Shift up" makes L5 L4."""
    initial_labels = tab.get_labels()
    tab.press("ArrowUp")
    assert tab.get_labels() == shift_labels(initial_labels, -1)
    assert list_labels(load_state("a.nii").spine) == shift_labels(initial_labels, -1)
    tab.press("ArrowDown", "ArrowDown")
    assert tab.get_labels() == shift_labels(initial_labels, 1)


def test_buttons_shift_levels_and_undo(tab):
    initial_labels = tab.get_labels()
    tab.click("#down")
    assert tab.get_labels() == shift_labels(initial_labels, 1)
    tab.click("#undo")
    tab.click("#up")
    assert tab.get_labels() == shift_labels(initial_labels, -1)


def test_shifting_down_then_up_stays_uncertain(tab, load_state):
    tab.press("ArrowDown", "ArrowUp")
    assert tab.get_text("#status") == "uncertain"
    assert not load_state("a.nii").is_reviewed


def test_save_reports_change(tab, load_state):
    old_levels = get_levels(load_state("a.nii").spine)
    tab.press("ArrowUp")
    new_levels = get_levels(load_state("a.nii").spine)
    change = f"was {old_levels[0]} to {old_levels[-1]}, now {new_levels[0]} to {new_levels[-1]}"
    assert tab.get_text("#saved") == f"Saved a.nii: Renumbered: {change}."


def test_keyboard_names_vertebra(tab):
    tab.press("v", "ArrowUp", "l", "3", "Enter")
    assert tab.get_labels()[-2] == "L3?"


def test_mouse_names_vertebra(tab):
    tab.click('.coronal [data-index="1"] circle')
    tab.click('#name-choices [value="T4"]')
    assert tab.get_labels()[:3] == ["T3?", "T4?", "T5?"]


def test_invalid_level_shows_error_without_retry(tab):
    tab.press("v", "Q", "Enter")
    assert "'Q'" in tab.get_text("#error")
    assert tab.get_text("#retry") == ""


def test_keyboard_selects_variant(tab, load_state):
    tab.press("c", "Escape", "c", "2")
    assert load_state("a.nii").spine.chosen_variant == Variant(12, 6)


def test_mouse_selects_variant_and_accepts(tab, load_state):
    tab.click("#count")
    titles = tab.map_elements("#count-choices button", "element.lastChild.data.trim()")
    tab.click(f'#count-choices [value="{titles.index("13 thoracic and 5 lumbar")}"]')
    tab.click("#accept")
    assert load_state("a.nii").spine.variant == Variant(13, 5)
    assert load_state("a.nii").spine.confirmed


def test_mouse_excludes_and_includes(tab):
    tab.click("#exclude")
    tab.click("#save-note")
    tab.click("#previous")
    assert tab.get_text("#status") == "excluded"
    assert tab.get_property("#accept", "disabled")
    tab.click("#exclude")
    tab.click("#include")
    assert tab.get_text("#status") == "uncertain"
    tab.click("#next")
    assert tab.get_text("#scan") == "b.nii"


def test_x_edits_note_of_excluded_scan(tab):
    exclude_with_note(tab, "metal")
    tab.press("ArrowLeft")
    exclude_with_note(tab, " rods")
    assert tab.get_text("#scan, #status, #reasons") == "a.nii excluded Note: metal rods"


def test_actions_reach_tables(tab, batch_directory, server_stack):
    expected_levels = [label.rstrip("?") for label in shift_labels(tab.get_labels(), -1)]
    tab.press("ArrowUp", "Enter")
    exclude_with_note(tab, "metal")
    tab.press("ArrowRight")
    assert "the last scan in this list. Still uncertain: 1." in tab.get_text("#views")
    server_stack.close()
    summary_rows = list(read_summary(batch_directory.path).values())
    assert [(row["status"], row["note"]) for row in summary_rows[:2]] == [("confident", ""), ("excluded", "metal")]
    level_rows = [row for row in read_table(batch_directory.path / "levels.csv") if row["scan"] in ("a.nii", "b.nii")]
    vertebra_cells = [(row["level"], row["decided"]) for row in level_rows if row["kind"] == "vertebra"]
    assert vertebra_cells == [(level, "TRUE") for level in expected_levels]


# Undo


def test_undo_reverts_actions_in_reverse_order(tab, load_state):
    expected_labels = shift_labels(tab.get_labels(), -1)
    tab.press("ArrowUp", "v", "l", "3", "Enter", "c", "2", "u", "u")
    assert tab.get_labels() == expected_labels
    assert load_state("a.nii").spine.chosen_variant is None


def test_undo_returns_to_accepted_scan(tab, load_state):
    tab.press("Enter")
    assert (tab.get_text("#scan"), tab.get_text("#undo")) == ("b.nii", "U Undo on a.nii")
    assert load_state("a.nii").spine.confirmed
    tab.press("u")
    assert tab.get_text("#scan") == "a.nii"
    assert not load_state("a.nii").spine.confirmed


def test_undo_after_accepting_accepted_scan_changes_nothing(tab, batch_directory, keys, load_state):
    for file_name in ("b.nii", MARKUP_NAME):
        apply_review_action(batch_directory, keys[file_name], create_correction_action(Spine.confirm))
    tab.press("ArrowUp", "Enter")
    expected_states = list(map(load_state, UNCERTAIN_SCANS))
    tab.press("Enter", "u")
    assert list(map(load_state, UNCERTAIN_SCANS)) == expected_states
    assert tab.get_text("#scan") == "b.nii"


def test_redo_restores_undone_correction(tab):
    expected_labels = shift_labels(tab.get_labels(), -1)
    tab.press("ArrowUp", "u", "r")
    assert tab.get_labels() == expected_labels


# Unintended input


@pytest.mark.parametrize("menu_id", ["show", "order"])
def test_arrow_keys_move_focused_menu(tab, list_modified_scans, menu_id):
    tab.evaluate("() => document.querySelector('nav').focus()")
    tab.press(*["Tab"] * (1 + ["show", "order"].index(menu_id)), *["ArrowDown"] * 3)
    assert tab.get_property(f"#{menu_id}", "selectedIndex") == 3
    assert list_modified_scans() == []


def test_arrow_key_moves_through_clicked_list(tab, keys, list_modified_scans):
    click_listed_scan(tab, keys["b.nii"])
    tab.press("ArrowDown")
    assert tab.get_text("#scan") == MARKUP_NAME
    assert list_modified_scans() == []


def test_arrow_key_scrolls_clicked_side_panel(batch_directory, open_tab, list_modified_scans):
    entries = batch_directory.read_manifest()
    batch_directory.write_manifest([replace(entry, columns={"history": "long text " * 200}) for entry in entries])
    tab = open_tab()
    tab.click("#details")
    tab.press("ArrowDown")
    tab.wait_until(lambda: tab.get_property("#details", "scrollTop") > 0)
    assert list_modified_scans() == []


def test_arrow_key_scrolls_zoomed_image(tab, list_modified_scans):
    tab.press("+", "+")
    initial_scroll_top = tab.get_property("#views", "scrollTop")
    tab.press("ArrowDown")
    tab.wait_until(lambda: tab.get_property("#views", "scrollTop") > initial_scroll_top)
    assert list_modified_scans() == []


def test_escape_returns_arrow_keys_to_images(tab, list_modified_scans):
    tab.click("#details")
    tab.press("Escape", "ArrowDown")
    assert list_modified_scans() == ["a.nii"]


@pytest.mark.parametrize("button", ["#accept", "#up"])
def test_button_after_search_acts_on_displayed_scan(tab, list_modified_scans, button):
    tab.click("#search")
    tab.type_text("b.nii")
    assert tab.get_text("#scan") == "a.nii"
    tab.click(button)
    assert list_modified_scans() == ["a.nii"]


def test_held_enter_accepts_once(tab, list_modified_scans):
    for _ in range(3):
        tab.driver.hold_key("Enter")
        tab.wait_until_idle()
    assert list_modified_scans() == ["a.nii"]


@pytest.mark.parametrize("earlier_keys", [[], ["x"], ["v", "l", "3"]], ids=["accept", "exclude", "name"])
def test_enter_twice_saves_once(open_tab, monkeypatch, load_state, earlier_keys):
    """The page's own timer sends the second Enter, so that a slow machine cannot lengthen the interval."""
    monkeypatch.setattr(app, "MIN_DISPLAY_MS", DEFAULT_MIN_DISPLAY_MS)
    tab = open_tab()
    tab.press(*earlier_keys)
    tab.evaluate(
        """() => {
          const event = new KeyboardEvent("keydown", { key: "Enter", bubbles: true });
          const pressAgain = () => setTimeout(() => document.activeElement.dispatchEvent(event), 300);
          document.addEventListener("keydown", pressAgain, { once: true });
        }"""
    )
    tab.press("Enter")
    assert [len(load_state(file_name).review.history) for file_name in UNCERTAIN_SCANS] == [1, 0, 0]
    assert "Ignored" in tab.get_text("#ignored")


@pytest.mark.parametrize("button", ["#name", "#count"])
def test_double_click_does_not_submit_dialog(tab, list_modified_scans, button):
    tab.driver.double_click(tab.get_center(button))
    tab.wait_until_idle()
    assert list_modified_scans() == []


def test_note_typed_during_load_runs_no_command(tab, monkeypatch, load_state, list_modified_scans):
    may_load, original_get_image_path = threading.Event(), ReviewService.get_image_path

    def wait_and_get_image_path(*arguments):
        may_load.wait(TIMEOUT_SECONDS)
        return original_get_image_path(*arguments)

    monkeypatch.setattr(ReviewService, "get_image_path", wait_and_get_image_path)
    tab.driver.press_key("Enter")
    tab.type_text("xcur")
    may_load.set()
    tab.wait_until_idle()
    tab.press(*"ve cut", "Enter")
    assert list_modified_scans() == ["a.nii"]
    assert tab.get_text("#scan") == "b.nii"
    assert tab.count_elements("dialog[open]") == 0


def test_typing_disables_keys_until_escape(tab, list_modified_scans):
    tab.press(*"metal", "Enter")
    assert "Press Esc" in tab.get_text("#ignored")
    assert list_modified_scans() == []
    tab.press("Escape", "Enter")
    assert list_modified_scans() == ["a.nii"]


# Filtering and sorting


def test_filter_lists_scans_by_current_status(tab):
    tab.press("Enter")
    tab.select_option("#show", "confident")
    assert tab.get_listed_names() == ["a.nii", "confident.nii"]


def test_search_covers_all_scans_while_typing(tab):
    tab.click("#search")
    tab.type_text("SITE 3")
    assert tab.get_listed_names() == ["confident.nii"]


def test_enter_in_search_opens_first_match(tab, list_modified_scans):
    tab.click("#search")
    tab.type_text("SITE 3")
    tab.press("Enter")
    assert tab.get_text("#scan") == "confident.nii"
    assert list_modified_scans() == []


def test_scans_without_value_sort_last(tab):
    tab.press("ArrowUp")
    tab.select_option("#order", "lowest confidence")
    assert tab.get_listed_names()[:2] == ["b.nii", MARKUP_NAME]
    assert tab.get_listed_names()[-1] == "missing.nii"


@pytest.mark.parametrize("level", ["any level", "L5"])
def test_highest_measurement_sorts_first(tab, batch_directory, level):
    tab.select_option("#order", "highest middle_height")
    tab.select_option("#level", level)
    measured_rows = [row for row in read_table(batch_directory.path / "levels.csv") if row["middle_height"]]
    level_rows = [row for row in measured_rows if level in ("any level", row["level"].rstrip("?"))]
    highest_row = max(level_rows, key=lambda row: float(row["middle_height"]))
    assert tab.get_listed_names()[0] == highest_row["scan"]
    assert tab.get_text("#scan") == highest_row["scan"]
    height, unit, _, label = tab.get_text("#list [aria-current] small").split()[-4:]
    assert float(height) == pytest.approx(float(highest_row["middle_height"]), abs=0.051)
    assert (unit, label) == ("mm", highest_row["level"])
    assert tab.get_text("#values [aria-current]") == f"{label}: {height} mm"
    assert tab.count_elements(f'.sagittal .measurement[aria-current][data-label="{label}"] polyline') == 1


def test_angle_is_drawn_as_two_lines(tab):
    tab.select_option("#order", "highest lumbar_lordosis")
    assert tab.count_elements(".sagittal .measurement polyline") == 2


def add_attenuation(spine, mean_hu):
    """Return `spine` with `mean_hu` in a sphere of 5 mm radius at the center of each body that has a shape."""
    vertebrae = []
    for vertebra in spine.vertebrae:
        r, a, s = vertebra.ras
        region = EllipsoidRoi(vertebra.ras, ((r + 5, a, s), (r, a + 5, s), (r, a, s + 5)))
        shape = vertebra.shape and replace(vertebra.shape, attenuation=Attenuation(mean_hu, region))
        vertebrae.append(replace(vertebra, shape=shape))
    return replace(spine, vertebrae=tuple(vertebrae))


def test_lowest_attenuation_covers_cohort_and_draws_region(tab, batch_directory, keys):
    apply_review_action(
        batch_directory, keys["b.nii"], create_correction_action(lambda spine: add_attenuation(spine, 150))
    )
    apply_review_action(
        batch_directory, keys["confident.nii"], create_correction_action(lambda spine: add_attenuation(spine, 60))
    )
    tab.select_option("#order", "lowest attenuation")
    tab.select_option("#level", "L1")
    assert tab.get_text("#scan, #values [aria-current]") == "confident.nii L1: 60 HU"
    marker_center = tab.get_center(f'.sagittal [data-index="{tab.get_labels().index("L1")}"] circle')
    assert tab.get_center(".measurement[aria-current] polygon") == pytest.approx(marker_center, abs=1)


def test_findings_are_listed_drawn_and_searchable(tab, batch_directory, keys):
    action = create_correction_action(lambda spine: add_attenuation(spine, 60))
    spine = apply_review_action(batch_directory, keys["confident.nii"], action).spine
    tab.reload()
    tab.click("#search")
    tab.type_text("attenuation")
    tab.press("Enter")
    assert tab.get_listed_names() == ["confident.nii"]
    assert tab.get_text("#findings p") == " ".join(finding.text for finding in spine.findings)
    assert tab.count_elements('.sagittal .finding[data-code="attenuation"] polyline') == 1
    assert tab.get_text("#limits p") == spine.report().partition("Limits: ")[2]


# Other programs, and failures


def test_uncertain_count_follows_external_changes(tab, batch_directory, keys):
    tab.press("Enter", "Enter", "ArrowRight")
    assert "Still uncertain: 1." in tab.get_text("#views")
    apply_review_action(batch_directory, keys[MARKUP_NAME], create_exclusion_action(True))
    tab.wait_until(lambda: "Still uncertain: 0." in tab.get_text("#views"))


def test_list_gains_scans_from_running_batch(batch_directory, open_tab):
    entries = batch_directory.read_manifest()
    batch_directory.write_manifest(entries[:1])
    tab = open_tab()
    batch_directory.write_manifest(entries)
    tab.wait_until(lambda: tab.get_listed_names() == UNCERTAIN_SCANS)
    assert tab.get_text("#scan") == "a.nii"


def test_external_change_to_displayed_scan_is_announced(tab, batch_directory, keys):
    apply_review_action(batch_directory, keys["a.nii"], create_exclusion_action(True))
    tab.wait_until(lambda: "was changed" in tab.get_text("#error"))
    assert tab.get_text("#status") == "uncertain"
    tab.click("#retry")
    assert tab.get_text("#status") == "excluded"


def test_second_tab_cannot_accept_unseen_levels(open_tab, load_state):
    first_tab, second_tab = open_tab(), open_tab()
    first_tab.press("ArrowUp")
    second_tab.press("Enter")
    assert "Not saved" in second_tab.get_text("#error")
    assert not load_state("a.nii").spine.confirmed
    assert second_tab.get_labels() == list_labels(load_state("a.nii").spine)


def test_undo_cannot_revert_second_tab_action(open_tab, load_state):
    first_tab = open_tab()
    second_tab = open_tab()
    first_tab.press("ArrowUp")
    second_tab.press("Enter", "Enter", "ArrowUp")  # the first Enter is refused, and shows the new levels
    first_tab.press("u")
    assert "Not saved" in first_tab.get_text("#error")
    assert load_state("a.nii").spine.confirmed
    assert load_state("b.nii").spine.corrected


def test_restarted_server_requires_new_token(tab, urls, batch_directory, server_stack):
    initial_labels = tab.get_labels()
    server_stack.close()
    tab.press("ArrowUp")
    assert tab.get_text("#error").startswith("Not saved. `spinelabeler review` does not answer")
    assert tab.get_labels() == initial_labels
    with serve_review_page(batch_directory, urlsplit(urls.page_url).port):
        tab.click("#retry")
        assert "needs its token" in tab.get_text("#error")


def test_undo_survives_server_restart(tab, open_tab, batch_directory, server_stack):
    initial_labels = tab.get_labels()
    tab.press("ArrowUp")
    server_stack.close()
    with serve_review_page(batch_directory) as new_urls:
        new_tab = open_tab(new_urls.page_url)
        new_tab.select_option("#show", "checked")
        assert new_tab.get_labels() == shift_labels(initial_labels, -1)
        new_tab.press("u")
        assert new_tab.get_labels() == initial_labels
    assert read_summary(batch_directory.path)["a.nii"]["decided"] == "FALSE"


def test_failed_save_is_reported_and_changes_nothing(tab, unwritable_names, load_state):
    initial_labels, initial_state = tab.get_labels(), load_state("a.nii")
    unwritable_names.add("results")
    tab.press("Enter")
    assert tab.get_text("#error").startswith("Not saved")
    assert "No space left" in tab.get_text("#error")
    assert (tab.get_text("#scan"), tab.get_labels()) == ("a.nii", initial_labels)
    assert load_state("a.nii") == initial_state


def test_retry_saves_note(tab, unwritable_names, load_state):
    unwritable_names.add("reviews")
    exclude_with_note(tab, "a long note")
    unwritable_names.clear()
    tab.click("#retry")
    assert (tab.get_text("#error"), tab.get_text("#scan")) == ("", "b.nii")
    assert load_state("a.nii").review.note == "a long note"


def test_failed_table_write_is_reported_and_repeated(tab, unwritable_names, batch_directory, server_stack):
    unwritable_names.add("summary.csv")
    exclude_with_note(tab, "metal")
    tab.wait_until(lambda: "the tables are out of date" in tab.get_text("#tables-error"))
    unwritable_names.clear()
    server_stack.close()
    assert read_summary(batch_directory.path)["a.nii"]["note"] == "metal"
