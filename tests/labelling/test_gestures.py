"""Only what the user saw and meant is accepted. In a real Chromium, with scripted proposals."""

from pathlib import Path

import pytest
from labelling.page import Page
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from eval.instances import Instances

A, B = [0.1, 0.1, 0.3, 0.3], [0.6, 0.6, 0.9, 0.9]


def proposed(*boxes):
    return Instances.detected(boxes, [0.9, 0.8, 0.7][: len(boxes)], [0] * len(boxes))


@pytest.fixture(autouse=True)
def with_photos(photos):
    pass


def key_event(page, **fields):
    script = "document.body.dispatchEvent(new KeyboardEvent('keydown', {bubbles: true, ...arguments[0]}))"
    page.browser.execute_script(script, fields)


def test_a_digit_after_a_new_box_is_for_the_next_one_under_any_layout(open_page):
    page = open_page()
    page.press("1")
    page.drag(*A)
    key_event(page, key="é", code="Digit2")
    page.drag(*B)
    page.assert_stored((0, *A), (1, *B))
    key_event(page, key="\N{CYRILLIC SMALL LETTER YERU}", code="KeyS")
    page.until(lambda: page.project.opened[0].labels.status == "skipped")


def test_an_object_has_one_proposal_and_deleting_it_leaves_the_others(open_page):
    page = open_page(proposed(A, [0.11, 0.1, 0.31, 0.3], [0.2, 0.1, 0.4, 0.3]))
    assert len(page.find("#overlay .proposal")) == 2
    page.click(0.37, 0.2)
    page.press(Keys.DELETE, Keys.SPACE)
    page.assert_stored((0, *A))


def test_neither_a_double_click_nor_a_click_on_hidden_boxes_accepts_unseen(open_page):
    page = open_page(proposed(A))
    page.press("h")
    page.find("#accept")[0].click()
    assert (page.project.status()["accepted"], len(page.find("#overlay .proposal"))) == (0, 1)
    page.click(0.9, 0.9)
    ActionChains(page.browser, duration=0).click(page.find("#accept")[0]).pause(0.3).click().perform()
    page.settle()
    assert page.project.status()["accepted"] == 1


def test_proposals_that_have_just_come_are_not_accepted(open_page):
    page = open_page()
    assert page.text("#hint") == "Proposals are to come."
    page.browser.execute_script(
        "new MutationObserver((_, observer) => document.querySelector('.proposal') && (observer.disconnect(),"
        "document.body.dispatchEvent(new KeyboardEvent('keydown', {bubbles: true, key: ' ', code: 'Space'}))))"
        ".observe(document.getElementById('overlay'), {childList: true})"
    )
    page.project._proposals.found = proposed(A)
    page.until(lambda: page.project.opened[0].copy)
    page.assert_stored()


def test_undo_brings_back_an_emptied_photo_and_alt_e_is_the_browsers(open_page):
    page, name = (opened := open_page()), opened.text("#photo-name")
    page.drag(*A)
    page.drag(*B)
    key_event(page, key="e", code="KeyE", altKey=True)
    page.assert_stored((0, *A), (0, *B))
    page.press("e")
    page.assert_stored()
    page.press("z", holding=Keys.CONTROL)
    page.until(lambda: page.text("#photo-name") == name and page.text("#photo-status") == "open")
    page.assert_stored((0, *A), (0, *B))
    assert not list(Path("labels/images").iterdir())


def test_a_row_of_cars_gives_a_box_for_each(open_page):
    page, cars = open_page(), [(0.02 + n * 0.065, 0.4, 0.02 + (n + 1) * 0.065, 0.5) for n in range(14)]
    for car in cars:
        page.drag(*car)
    page.assert_stored(*((0, *car) for car in cars))


def test_a_proposal_moves_a_slip_does_nothing_and_the_wheel_keeps_a_corner(open_page):
    page = open_page(proposed(A))
    page.drag(0.2, 0.2, 0.3, 0.2)
    page.assert_stored(moved := (0, 0.2, 0.1, 0.4, 0.3))
    for x, y in ((0.3, 0.2), (0.8, 0.8)):
        page.pointer_at(ActionChains(page.browser, duration=0), x, y).click_and_hold().move_by_offset(
            4, 4
        ).release().perform()
    page.assert_stored(moved)
    page.pointer_at(ActionChains(page.browser, duration=0), 0.5, 0.5).click_and_hold().move_by_offset(40, 40).perform()
    before = page.frame()
    ActionChains(page.browser).scroll_from_origin(
        ScrollOrigin.from_element(page.find("#stage")[0], 90, 90), 0, -100
    ).perform()
    page.until(lambda: page.frame() != before)
    page.pointer_at(ActionChains(page.browser, duration=0), 0.7, 0.7).release().perform()
    page.assert_stored(moved, (0, 0.5, 0.5, 0.7, 0.7))


def test_proposals_are_renewed_until_the_photo_is_touched(open_page):
    page = open_page(proposed(A))
    page.project._proposals.found = proposed(A, B)
    page.until(lambda: len(page.find("#overlay .proposal")) == 2)


def test_a_page_pauses_without_its_server_and_saves_what_it_holds_once_that_is_back(
    open_page, open_project, monkeypatch
):
    page = open_page()
    name = page.text("#photo-name")
    actions = page.pointer_at(ActionChains(page.browser, duration=0), *A[:2]).click_and_hold()
    page.pointer_at(actions, *A[2:]).perform()
    monkeypatch.setattr(page.project.store, "save", lambda *arguments: 1 / 0)  # as if it were killed in the save
    ActionChains(page.browser, duration=0).release().perform()
    page.until(lambda: page.text("#saved") == "Not saved")
    page.server.shutdown()
    page.server.server_close()
    page.until(lambda: "editing is paused" in page.text("#banner") and page.find("#stage[inert]"))
    again = Page(page.browser, open_project(), page.server.port)
    again.assert_stored((0, *A))
    assert again.project.opened[0].name == name
    again.server.shutdown()


@pytest.mark.parametrize("width", [1366, 683])
def test_every_control_is_on_the_screen_and_can_be_reached_by_tab(open_page, width):
    page = open_page(proposed(A))
    page.browser.set_window_size(width, 768)
    try:
        controls = [each for each in page.find("button:enabled, input, select") if each.rect["width"]]
        assert all(each.rect["x"] >= 0 and each.rect["x"] + each.rect["width"] <= width for each in controls)
        reached = set()
        for _ in range(len(controls) + 4):
            page.press(Keys.TAB)
            reached.add(page.browser.execute_script("return document.activeElement.id || document.activeElement.name"))
        assert reached >= {
            each.get_attribute("id") or each.get_attribute("name")
            for each in page.find("button:enabled, input, select")
            if each.rect["width"]
        }
    finally:
        page.browser.set_window_size(1366, 768)
