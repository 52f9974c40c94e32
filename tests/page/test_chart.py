import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import willfit
from willfit.reports.page.widgets import size_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "qlora.yaml"


@pytest.fixture(scope="module")
def report():
    return willfit.check(EXAMPLE, gpus="1x16GiB", versions="trl==0.23.1", no_environment=True)


@pytest.fixture(scope="module")
def file(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("chart") / "check.html"
    report.save_html(path)
    return path


@pytest.fixture
def page(show, file):
    return show(file)


def point(page, across, down=0.7):
    box = page.locator(".plot").bounding_box()
    return box["x"] + 40 + across * (box["width"] - 42), box["y"] + down * box["height"]


def stretch(page):
    return tuple(int(page.get_attribute(".plot", f"data-{end}")) for end in ("from", "to"))


def moment(page):
    return int(page.get_attribute(".plot", "aria-valuenow"))


def column(page, name):
    return page.locator(f".tensors td.{name}").all_inner_texts()


def colours(page):
    """How many pixels of the chart have each colour."""
    return page.evaluate("""() => {
        const canvas = document.querySelector(".plot canvas"), counts = {};
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
        for (const pixel of new Uint32Array(data.buffer)) counts[pixel] = (counts[pixel] ?? 0) + 1;
        return counts;
    }""")


def area_of(page, part):
    red_green_blue = page.evaluate("part => getComputedStyle(document.body).getPropertyValue('--' + part)", part)
    return colours(page).get(str(int.from_bytes(bytes.fromhex(red_green_blue[1:] + "ff"), "little")), 0)


def test_it_opens_on_the_peak_that_the_json_reports(page, report):
    gpu = report.gpu
    assert page.inner_text("h1") == "Will not fit"
    assert page.inner_text(".when") == f"Peak: {gpu.peak_phase}"
    assert page.inner_text(".figures dd >> nth=0") == size_of(gpu.peak_allocated_bytes)
    for part in ("Weights", "Logits", "Activations"):
        assert page.inner_text(f".legend li:has(span:text-is('{part}')) b") == size_of(gpu.parts[part.lower()])
    assert column(page, "share") == [size_of(tensor.bytes) for tensor in gpu.tensors[:12]]
    assert set(column(page, "name")[:5]) == {tensor.name for tensor in gpu.tensors[:5]}
    assert area_of(page, "weights") > area_of(page, "activations") > 1000


def test_pointing_lists_the_tensors_of_that_moment_and_a_click_holds_it(page):
    at_peak = column(page, "name")
    page.mouse.move(*point(page, 0.002))
    assert page.inner_text(".when").lower() == "load"
    assert set(column(page, "part")) <= {"Weights", "Weight copies"}
    page.mouse.move(0, 0)
    assert column(page, "name") == at_peak
    page.mouse.click(*point(page, 0.002))
    page.mouse.move(0, 0)
    assert page.inner_text(".when").lower() == "load"


def test_the_failure_is_in_the_phase_that_the_json_reports(page, report):
    page.click("text='Failure'")
    assert page.inner_text(".when") == f"Runs out: {report.gpu.failing_phase}"


def test_it_zooms_by_dragging_by_phase_by_wheel_and_by_button(page):
    _, length = whole = stretch(page)
    drawn = colours(page)
    page.mouse.move(*point(page, 0.25))
    page.mouse.down()
    page.mouse.move(*point(page, 0.5))
    page.mouse.up()
    assert stretch(page) == pytest.approx((length / 4, length / 2), abs=length / 100)
    assert colours(page) != drawn

    box = page.locator(".overview").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 1, box["y"] + 5)
    assert stretch(page) == pytest.approx((length * 3 / 4, length), abs=length / 100)
    page.mouse.dblclick(*point(page, 0.5))
    assert stretch(page) == whole

    page.mouse.click(*point(page, 0.002, down=0.03))
    assert (stretch(page)[0], page.inner_text(".when").lower()) == (0, "load")
    assert stretch(page)[1] < length / 10
    page.click("text='All'")
    page.click("[aria-label='Zoom in']")
    assert stretch(page)[1] - stretch(page)[0] == length // 2

    page.click("text='All'")
    page.mouse.move(*point(page, 0.5))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -120)
    expect(page.locator(".plot")).not_to_have_attribute("data-from", "0")
    assert stretch(page) == pytest.approx((length / 4, length * 3 / 4), abs=length / 100)


def test_the_keyboard_reaches_every_allocation(page):
    peak, whole = moment(page), stretch(page)
    while not page.evaluate("document.activeElement.matches('.plot')"):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert moment(page) > peak + 1
    page.keyboard.press("p")
    for _ in range(20):
        page.keyboard.press("+")
    assert stretch(page)[0] <= peak < stretch(page)[1] == stretch(page)[0] + 8
    for step in range(1, 11):  # past the edge, which scrolls
        page.keyboard.press("ArrowLeft")
        assert moment(page) == peak - step
    page.keyboard.press("Home")
    page.keyboard.press("PageDown")
    assert page.get_attribute(".plot", "aria-valuetext").startswith("forward, ")
    page.keyboard.press("End")
    page.keyboard.press("0")
    assert (moment(page), stretch(page)) == (whole[1] - 1, whole)


def test_tables_sort_both_ways(page):
    page.click("[data-action=more]")
    page.click(".tensors >> text='Count'")
    counts = [int(count.replace(",", "")) for count in column(page, "count")]
    assert len(counts) > 12
    assert counts == sorted(counts, reverse=True) != sorted(counts)
    page.press(".tensors >> text='Count'", "Enter")
    assert [int(count.replace(",", "")) for count in column(page, "count")] == sorted(counts)

    page.click("text=Phase by phase")
    phases = page.locator("table:has-text('Highest allocated')")
    phases.locator("text='Highest allocated'").click()
    sizes = phases.locator("td.number").evaluate_all("cells => cells.map(cell => +cell.dataset.value)")
    assert sizes == sorted(sizes, reverse=True)
    assert phases.locator("td").first.inner_text() == "backward"


def test_it_follows_the_colour_scheme(page):
    ground = "getComputedStyle(document.body).backgroundColor"
    assert min(map(int, re.findall(r"\d+", page.evaluate(ground)))) > 200
    page.emulate_media(color_scheme="dark")
    assert max(map(int, re.findall(r"\d+", page.evaluate(ground)))) < 50
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert area_of(page, "weights") > 1000


def test_a_phone_needs_no_scrolling_sideways_and_a_tap_picks_a_moment(show, file):
    page = show(file, width=360, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".plot").scroll_into_view_if_needed()
    page.touchscreen.tap(*point(page, 0.002))
    assert page.inner_text(".when").lower() == "load"


def test_without_its_script_the_page_still_answers(show, file, report):
    shown = show(file, java_script_enabled=False).inner_text("main")
    assert "Will not fit" in shown
    assert size_of(report.gpu.parts["logits"]) in shown
    assert "Zoom" not in shown


def test_a_notebook_shows_it_in_a_frame_of_its_height(show, report, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(
        f"<!doctype html><meta charset=utf-8><link rel=icon href=data:,>{report._repr_html_()}", "utf-8"
    )
    page = show(notebook)
    expect(page.frame_locator("iframe").locator(".when")).to_have_text(f"Peak: {report.gpu.peak_phase}")
    page.wait_for_function("frames[0].document.body.scrollHeight <= document.querySelector('iframe').clientHeight")
