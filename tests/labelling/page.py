"""The page in a real Chromium, as a user works it."""

import threading

import numpy as np
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait
from werkzeug.serving import make_server

from detection.labelling.server import make_app


class Page:
    def __init__(self, browser, project, port=0):
        self.browser, self.project = browser, project
        self.server = make_server("127.0.0.1", port, make_app(project, "token"), threaded=True)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        self.load()

    def load(self):
        self.browser.get(f"http://127.0.0.1:{self.server.port}/token/")
        self.until(lambda: self.text("#photo-name"))

    def until(self, condition):
        WebDriverWait(self.browser, 20, 0.02).until(lambda _: condition())

    def find(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        return self.browser.execute_script(
            "const e = document.querySelector(arguments[0]); return e.hidden ? '' : e.textContent", selector
        )

    def settle(self):
        self.until(lambda: self.text("#saved") == "Saved" and not self.find("#stage[inert]"))

    def frame(self):
        return self.browser.execute_script("return document.getElementById('photo').getBoundingClientRect()")

    def pointer_at(self, actions, x, y):
        frame = self.frame()
        actions.w3c_actions.pointer_action.move_to_location(
            frame["x"] + x * frame["width"], frame["y"] + y * frame["height"]
        )
        return actions

    def drag(self, x1, y1, x2, y2):
        actions = self.pointer_at(ActionChains(self.browser, duration=0), x1, y1).click_and_hold()
        self.pointer_at(actions, x2, y2).release().perform()

    def click(self, x, y):
        self.drag(x, y, x, y)

    def press(self, *keys, holding=None):
        actions = ActionChains(self.browser)
        actions = actions.key_down(holding).send_keys(*keys).key_up(holding) if holding else actions.send_keys(*keys)
        actions.perform()

    def assert_stored(self, *wanted, photo=0):
        """Each is a label and four corners. The pointer goes by whole pixels."""
        self.settle()
        boxes = sorted((box.label, *box.corners) for box in self.project.opened[photo].labels.boxes)
        np.testing.assert_allclose(np.reshape(boxes, (-1, 5)), np.reshape(sorted(wanted), (-1, 5)), atol=0.005)
