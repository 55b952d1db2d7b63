import pytest
from playwright.sync_api import sync_playwright

from tests.demo import rig


@pytest.fixture(scope="package")
def inside():
    with rig.namespace() as inside:
        yield inside


@pytest.fixture(scope="module")
def playwright():
    """It holds the thread's event loop, so it must be gone before any async test."""
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def microphone_file(tmp_path_factory):
    return tmp_path_factory.mktemp("microphone") / "voice.wav"


@pytest.fixture(scope="module")
def browser(playwright, inside, microphone_file):
    with rig.chromium(playwright, inside, f"--use-file-for-fake-audio-capture={microphone_file}") as browser:
        yield browser


@pytest.fixture(scope="package")
def link(inside):
    with rig.demo(inside, "--model", "mini") as link:
        yield link


@pytest.fixture
def page(browser, link):
    with rig.visit(browser, link) as page:
        page.wait_for_selector("#link[data-state=connected]")
        yield page
