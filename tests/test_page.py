import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import KEY, local_server, post, variant, write_shots

MARKUP = "<img src=x onerror=document.title=1>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    model = variant(tiny_model, tmp_path_factory.mktemp("markup"), {"a": MARKUP})
    with local_server(model, max_upload_mb=1) as server:
        yield server


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_shots(
        tmp_path_factory.mktemp("page") / "shots.webm", ["red", "blue", "yellow"], codec="libvpx"
    )


@pytest.fixture
def page(browser):
    page, faults, urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert not faults
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in urls)


def choose(page, content, name="clip.webm"):
    page.set_input_files("#file", {"name": name, "mimeType": "video/webm", "buffer": content})


def tab_to(page, selector):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"the keyboard does not reach {selector}")


def test_a_dropped_video_plays_with_its_captions_and_markup_stays_text(page, server, video):
    reply = post(server.client, video, segments=True).json()
    captions = [segment["caption"] for segment in reply["segments"]]
    assert len(captions) == 3 and MARKUP in captions[0]
    page.goto(server.url)
    drop = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, [list(video.read_bytes()), f"{MARKUP}.webm"])
    expect(page.locator("#name")).to_have_text(f"{MARKUP}.webm")
    expect(page.locator("#shots button")).to_have_text(captions)
    expect(page.locator("#now")).to_have_text(captions[0])
    page.evaluate("() => { video.muted = true; video.playbackRate = 4; video.play(); }")
    expect(page.locator("#now")).to_have_text(captions[2])
    assert (page.locator("main img").count(), page.title()) == (0, "reelcap")


def test_everything_works_by_keyboard(page, server, video):
    reply = post(server.client, video, segments=True, saliency=True).json()
    page.goto(server.url)
    with page.expect_file_chooser() as chooser:
        tab_to(page, "#file")
        page.keyboard.press("Space")
    chooser.value.set_files(video)
    expect(page.locator("#video")).to_have_js_property("videoWidth", 128)

    tab_to(page, "#segments li:nth-child(2) .words button:last-child")
    page.keyboard.press("Enter")
    found = reply["segments"][1]["saliency"]
    frame = found["by_frame"][-1].index(max(found["by_frame"][-1]))
    expect(page.locator("#heat")).to_be_visible()
    assert page.evaluate("video.currentTime") == pytest.approx(found["times"][frame], abs=0.01)
    corners = (
        "[0, 127].flatMap(y => [0, 127].map(x => heat.getContext('2d').getImageData(x, y, 1, 1).data[3]))"
    )
    shades = [255 * 0.85 * (1 - share) for share in found["by_region"][-1][frame]]
    assert page.evaluate(corners) == pytest.approx(shades, abs=3)
    page.keyboard.press("Escape")
    expect(page.locator("#heat")).to_be_hidden()

    for format in "vtt", "srt":
        tab_to(page, f"#{format}")
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        assert download.value.suggested_filename == f"shots.{format}"
        assert download.value.path().read_text() == reply["subtitles"][format]


def test_errors_are_explained(page, server, video, shapes):
    page.goto(server.url)
    expect(page.locator("#limits")).to_contain_text("1 MB")
    for content, cause in [(b"words", "not a video"), (bytes(2 * 10**6), "the limit is 1 MB")]:
        choose(page, content, MARKUP)
        expect(page.get_by_role("alert")).to_contain_text(cause)
        expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    page.route("**/v1/captions*", lambda route: route.abort(), times=1)
    choose(page, (shapes.videos / "clip000.mp4").read_bytes())  # MPEG-4 part 2, which browsers do not play
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#unplayable")).to_be_visible()
    expect(page.locator("#caption button").first).to_be_visible()


def test_the_page_asks_for_the_key_and_then_sends_the_waiting_file(page, tiny_model, video):
    with local_server(tiny_model, key=KEY) as server:
        page.goto(server.url)
        page.fill("#key", "wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The API key is missing or wrong.")
        choose(page, video.read_bytes())
        page.fill("#key", KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#shots button")).to_have_count(3)
