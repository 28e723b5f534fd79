"""Chromium, with a page as wide as a phone's."""

import shutil
from contextlib import contextmanager
from importlib.util import find_spec

from tests.tools import need

PHONE = {"width": 390, "height": 844}


@contextmanager
def chromium():
    program = need(shutil.which("chromium"), "Chromium")
    need(find_spec("playwright"), "Playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
