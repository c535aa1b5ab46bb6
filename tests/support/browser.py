"""Headless Chromium, driven by Playwright, for pages on loopback."""

import shutil

import pytest

from tests.support import lacking

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 360, "height": 740}

_WRONG_PASSWORD = {"username": "anyone", "password": "wrong"}
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


# Not for the whole session: while Playwright runs, no other event loop can start in this thread.
@pytest.fixture(scope="module")
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        lacking("browser", "there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """A page that fails its test on a script error, a dialog, or a breach of the content security policy.

    Asked for a password, it tries a wrong one and then gives up, as its user would.
    """
    complaints = []

    def on_console(message):
        if "Content Security Policy" in message.text:
            complaints.append(message.text)

    def on_dialog(dialog):
        complaints.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with chromium.new_context(viewport=DESKTOP, http_credentials=_WRONG_PASSWORD) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("console", on_console)
        page.on("dialog", on_dialog)
        page.on("pageerror", complaints.append)
        yield page
    assert not complaints
