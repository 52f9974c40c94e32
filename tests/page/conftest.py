"""Opens pages in Debian's Chromium. Every test fails if its page logs to the console or asks for anything."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="session")
def browser():
    if not CHROMIUM:
        pytest.fail("these tests need Chromium, which scripts/test installs on Debian")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser):
    """Takes a file, and the options of a browser's context."""
    contexts, complaints = [], []

    def open_page(path, width=1240, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 1400}, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        if page.locator(".explorer").count() and options.get("java_script_enabled", True):
            page.wait_for_selector(".legend li")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
