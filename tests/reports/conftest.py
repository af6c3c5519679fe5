import shutil

import pytest


@pytest.fixture(scope="module")
def browser(unavailable):
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or unavailable("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def shown(browser):
    """Open a file in Chromium. The test fails if the page asks for anything else, or errs."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 900})
    opened, requests, complaints = [], [], []

    def show(path):
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        # The page's own policy would block a request, and the console would then say so.
        page.on("console", lambda message: complaints.append(message.text))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        opened.append(path.resolve().as_uri())
        page.goto(opened[-1], wait_until="networkidle")
        return page

    yield show
    context.close()
    assert (requests, complaints) == (opened, [])
