"""The page in a real Chromium, with scripted proposals."""

import errno
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from detection.labelling import store
from eval.instances import Instances
from helpers import write_image

PROPOSED = Instances.detected(
    [[0.1, 0.1, 0.3, 0.3], [0.4, 0.4, 0.6, 0.6], [0.7, 0.1, 0.9, 0.3], [0.7, 0.7, 0.9, 0.9]],
    [0.9, 0.8, 0.7, 0.42],
    [0, 1, 0, 1],
)


def test_boxes_are_drawn_moved_resized_reclassified_deleted_and_undone(photos, open_page):
    page = open_page()
    page.drag(0.5, 0.6, 0.2, 0.2)
    page.assert_stored((0, 0.2, 0.2, 0.5, 0.6))
    page.click(0.3, 0.3)
    page.drag(0.3, 0.3, 0.95, 0.4)
    page.assert_stored((0, 0.7, 0.3, 1, 0.7))
    page.drag(0.7, 0.7, 0.6, 0.9)
    page.press("2")
    page.assert_stored((1, 0.6, 0.3, 1, 0.9))
    page.press("w")
    page.drag(0.7, 0.4, 0.8, 0.5)
    page.assert_stored((1, 0.6, 0.3, 1, 0.9), (1, 0.7, 0.4, 0.8, 0.5))
    page.click(0.9, 0.8)
    page.press(Keys.DELETE)
    page.assert_stored((1, 0.7, 0.4, 0.8, 0.5))
    page.press("zz", holding=Keys.CONTROL)
    page.assert_stored((1, 0.6, 0.3, 1, 0.9))
    page.press("y", holding=Keys.CONTROL)
    page.assert_stored((1, 0.6, 0.3, 1, 0.9), (1, 0.7, 0.4, 0.8, 0.5))
    page.load()
    assert len(page.find("#overlay .box")) == 2


def test_a_box_that_is_drawn_after_zoom_and_pan_lies_where_it_was_drawn(photos, open_page):
    page = open_page()
    before, stage = page.frame(), page.find("#stage")[0]
    for _ in range(4):
        ActionChains(page.browser).scroll_from_origin(ScrollOrigin.from_element(stage), 0, -100).perform()
    page.until(lambda: page.frame()["width"] > 2.5 * before["width"])
    zoomed = page.frame()
    ActionChains(page.browser, duration=0).key_down(Keys.SHIFT).drag_and_drop_by_offset(stage, 90, 0).key_up(
        Keys.SHIFT
    ).perform()
    assert page.frame()["x"] == pytest.approx(zoomed["x"] + 90, abs=1)
    page.drag(0.45, 0.45, 0.5, 0.55)
    page.assert_stored((0, 0.45, 0.45, 0.5, 0.55))
    page.press("0")
    assert page.frame() == before


def test_photos_are_accepted_emptied_and_skipped_and_can_be_gone_back_to(photos, open_page):
    page = open_page()
    for key in (Keys.SPACE, "e", "s"):
        page.drag(0.1, 0.1, 0.5, 0.5)
        page.press(key)
        page.settle()
    assert [(each.labels.status, len(each.labels.boxes)) for each in page.project.opened] == [
        ("accepted", 1),
        ("accepted", 0),
        ("skipped", 1),
        ("open", 0),
    ]
    assert (page.text("#progress-text"), page.text("#classes .count")) == ("2 of 4 accepted, 1 skipped", "1")
    page.find("#photos button")[0].click()
    page.until(lambda: page.text("#photo-status") == "accepted")
    page.settle()
    page.drag(0.6, 0.6, 0.9, 0.9)
    page.settle()
    assert len(Path("labels/labels", page.text("#photo-name")).with_suffix(".txt").read_text().splitlines()) == 2
    for _ in range(4):
        page.press(Keys.ENTER)
        page.settle()
    assert "last photo" in page.text("#hint")


def test_proposals_are_apart_from_the_users_boxes_until_accepted(photos, open_page):
    page = open_page(PROPOSED)
    assert (len(page.find("#overlay .proposal")), len(page.find("#overlay .box"))) == (3, 0)
    page.press("w")
    page.drag(0.12, 0.12, 0.32, 0.28)  # the user's own, over the first
    page.pointer_at(ActionChains(page.browser, duration=0), 0.8, 0.2).context_click().perform()
    page.assert_stored((0, 0.12, 0.12, 0.32, 0.28))
    page.press("]]")
    assert len(page.find("#overlay .proposal")) == 2
    page.press(Keys.SPACE)
    page.assert_stored((0, 0.12, 0.12, 0.32, 0.28), (1, 0.4, 0.4, 0.6, 0.6), (1, 0.7, 0.7, 0.9, 0.9))
    assert "found 100 % of your boxes, and proposed 1 in vain" in page.text("#match")
    assert len(page.find("#overlay .proposal")) == 4  # the slider stays where it was put


def test_classes_are_added_and_renamed_and_names_stay_text(open_page):
    name = "<img src=x onerror=alert(1)>"
    write_image(Path(f"photos/{name}.jpg"))
    page = open_page(classes=())
    page.drag(0.1, 0.1, 0.5, 0.5)
    page.assert_stored()
    page.find("#new-class")[0].send_keys("sea weed", Keys.ENTER)
    page.until(lambda: page.find("#classes li"))
    page.drag(0.1, 0.1, 0.5, 0.5)
    page.assert_stored((0, 0.1, 0.1, 0.5, 0.5))
    ActionChains(page.browser, duration=0).move_to_element(page.find("#classes li")[0]).perform()
    page.find("#classes .rename")[0].click()
    page.browser.switch_to.alert.send_keys(name)
    page.browser.switch_to.alert.accept()
    page.until(lambda: page.text("#overlay text") == name)
    assert (page.text("#photo-name"), len(page.find("img")), page.project.store.class_names) == (
        f"{name}.jpg",
        1,
        [name],
    )


def test_a_full_disk_is_said_and_the_edit_is_saved_once_there_is_room(photos, open_page, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "")

    page = open_page()
    page.drag(0.1, 0.1, 0.5, 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(store, "copy_photo", full)
        page.press(Keys.SPACE)
        page.until(lambda: "Free some space" in page.text("#banner"))
        assert (page.text("#saved"), page.text("#photo-status"), len(page.project.opened)) == ("Not saved", "open", 1)
    page.settle()
    assert (page.text("#banner"), page.text("#photo-status")) == ("", "accepted")


def test_an_older_tab_and_a_lost_server_are_said_and_overwrite_nothing(photos, open_page):
    page, browser = (opened := open_page()), opened.browser
    first = browser.current_window_handle
    browser.switch_to.new_window()
    page.load()
    page.drag(0.1, 0.1, 0.5, 0.5)
    page.settle()
    browser.close()
    browser.switch_to.window(first)
    page.drag(0.6, 0.6, 0.9, 0.9)
    page.until(lambda: "The page has been opened in another tab" in page.text("#banner"))
    assert [round(box.corners[0], 1) for box in page.project.opened[0].labels.boxes] == [0.1]
    page.server.shutdown()
    page.server.server_close()
    page.until(lambda: "The server does not answer" in page.text("#banner"))
