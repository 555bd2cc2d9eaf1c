"""What a visitor does in the demo, in a Playwright page."""

import json
from pathlib import Path

from playwright.sync_api import expect

LEFT = ((0.01, 0.01), (0.5, 0.01), (0.5, 0.99), (0.01, 0.99))
RIGHT = ((0.56, 0.01), (0.99, 0.01), (0.99, 0.99), (0.56, 0.99))


class Tab:
    def __init__(self, page, name):
        page.get_by_role("tab", name=name).click()
        self.page, self.root = page, page.locator(f"#{name.lower()} .tab:not([inert])")
        self.root.wait_for()
        self.cards, self.problem = self.root.locator(".figure"), self.part("problem")
        self.sheet = self.root.locator(".sheet").first

    def part(self, name):
        return self.root.locator(f"[data-part={name}]")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).first.click()

    def choose(self, file):
        with self.page.expect_file_chooser() as asked:
            self.part("choose").click()
        assert not asked.value.element.get_attribute("accept")
        asked.value.set_files(file)

    def select(self, label, option):
        self.page.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option).click()

    def card(self, text):
        return self.cards.filter(has_text=text)

    def figures(self, cards):
        """All from one moment."""
        script = """([root, cards]) => {
            const found = [...root.querySelectorAll(".figure b")].map((b) => Number(b.textContent));
            return found.length === cards && !found.some(isNaN) && found;
        }"""
        return self.page.wait_for_function(script, arg=[self.root.element_handle(), cards]).json_value()

    def place(self, x, y):
        self.sheet.scroll_into_view_if_needed()
        box = self.sheet.bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def click(self, x, y):
        self.page.mouse.click(*self.place(x, y))

    def drag(self, start, end):
        self.page.mouse.move(*self.place(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(*end), steps=3)
        self.page.mouse.up()

    def draw(self, kind, corners, name=None, limit=None):
        self.press(f"Add a {kind}")
        for corner in corners:
            self.click(*corner)
        if kind != "line":
            self.press("Done")
        if name:
            self.root.get_by_label(f"Name of the {kind}").last.fill(name)
        if limit is not None:
            self.root.get_by_label("Limit, people").last.fill(str(limit))

    def shows_a_picture(self, width):
        expect(self.sheet).to_be_visible()
        expect(self.sheet.locator("img")).to_have_js_property("naturalWidth", width)

    def download(self, target, folder):
        with self.page.expect_download() as started:
            (self.button(target).first if isinstance(target, str) else target).click()
        started.value.save_as(file := Path(folder, started.value.suggested_filename))
        return file


class Held:
    """Keeps the page's calls of one name from the server, as a slow network would, after the first few."""

    def __init__(self, page, name, after=0):
        self._page, self._name, self._free, self._routes = page, name, after, []
        page.route("**/run/predict", self._handle)

    def _handle(self, route):
        if json.loads(route.request.post_data)["data"][0] == self._name:
            self._free -= 1
            if self._free < 0:
                return self._routes.append(route)
        route.fallback()

    def wait(self):
        for _ in range(1200):
            if self._routes:
                return json.loads(self._routes[0].request.post_data)["data"][1]
            self._page.wait_for_timeout(50)
        raise AssertionError(f"the page never called {self._name}")

    def let_others_pass(self):
        self._name = None

    def release(self):
        self.let_others_pass()
        for route in self._routes:
            route.fallback()
