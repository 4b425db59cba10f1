"""The report's page, in a real browser."""

import io
import re
import shutil
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal

import controls
import numpy as np
import pytest
from helpers import MARKUP, proportions, table, write
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

import streamfie
from streamfie.results.folder import ResultsFolder
from streamfie.results.report import numbers

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
N_MANY = 320
DOSES = ("0.5", "0.05", "10", "2", "NA")


@pytest.fixture(scope="module")
def browser(need_program):
    need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def opened(browser):
    """Opens a report, which must then log nothing and ask for nothing."""
    page = browser.new_page()
    trouble = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda own: own.url.startswith(("file:", "data:", "blob:")) or trouble.append(own))

    def opened(folder, address=""):
        page.goto((folder / "report.html").as_uri() + address)
        return page

    yield opened
    page.close()
    assert not trouble


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Counts of more samples than the list shows at first, and of more cell types than a page is wide."""
    folder = tmp_path_factory.mktemp("many")
    random = np.random.default_rng(0)
    rates = random.random((300, 31))
    depth = np.full(len(rates), 300)
    shares = {f"s{number:03}": random.dirichlet(np.full(31, 0.3)) for number in range(N_MANY)}
    results = streamfie.fit_arrays(
        atlas_methylated=50 * rates,
        atlas_depth=np.full(rates.shape, 50),
        cell_types=[f"type{number}" for number in range(31)],
        counts={name: (random.binomial(depth, rates @ own), depth) for name, own in shares.items()},
    )
    ResultsFolder(str(folder), ()).publish_fit(results, None, lambda: None)
    rows = [(name, ["pregnant", "not pregnant"][n % 2], DOSES[n % 5]) for n, name in enumerate(shares)]
    sheet = write(folder / "sheet.tsv", rows, ["sample", "state", "dose"])
    streamfie.report(folder, streamfie.ReportOptions(samples=str(sheet), group_by=("state",)))
    return folder


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, run):
    """Eight controls, and two visits of a patient in whom a cell type rises."""
    people = controls.Population(tmp_path_factory.mktemp("clinic"), np.random.default_rng(0), markers=240)
    inputs = ("--store", people.store("p", 20, [0] * 9 + [0.3]), "--atlas", people.atlas)
    folder = people.folder
    healthy = [f"p{number}_0" for number in range(8)]
    write(folder / "controls.tsv", zip(healthy), ["sample"])
    run("baseline", *inputs, "--controls", folder / "controls.tsv", "--out", folder / "baseline.parquet")
    run("fit", *inputs, "--baseline", folder / "baseline.parquet", "--out", folder / "out")
    rows = [(name, name, 1, 5) for name in healthy] + [("p8_0", "P", 1, 5), ("p9_0.3", "P", 2, 9)]
    sheet = write(folder / "sheet.tsv", rows, ["sample", "who", "visit", "ng"])
    columns = ("--subject", "who", "--time", "visit", "--concentration", "ng")
    run("report", folder / "out", "--samples", sheet, *columns)
    return folder / "out"


def cells(page, rows):
    return page.locator(rows).evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )


def listed(page):
    return page.locator("#table tbody th").all_text_contents()


def percent(cell):
    exact = 100 * Decimal(cell)
    rounded = exact.quantize(Decimal("0.01"), ROUND_HALF_UP)
    if exact and not rounded:
        rounded = exact.quantize(Decimal(1).scaleb(exact.adjusted()), ROUND_HALF_UP).normalize()
    return f"{rounded:f}%"


def sheets(page):
    """Each shown sheet's rows, by sample and cell type."""
    found = page.locator("article").evaluate_all(
        """sheets => sheets.map(sheet => [
            sheet.querySelector("h2").textContent,
            [...sheet.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.textContent)),
        ])"""
    )
    return {(name, row[0]): dict(zip(rows[0], row, strict=True)) for name, rows in found for row in rows[1:]}


def printed(page):
    return [own.extract_text() for own in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages]


def test_names_stay_text(opened, odd_results):
    page = opened(odd_results)
    assert {MARKUP, "=1+1", "<u>gone"} < set(listed(page))
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    page.locator("#table").get_by_role("link", name=MARKUP).click()
    expect(page.locator("article h2")).to_have_text(MARKUP)
    assert (MARKUP, "<b>$x^{") in sheets(page) and page.locator("u, img[src=x]").count() == 0


def test_back_and_reload_keep_a_name_with_its_numbers(opened, odd_results, many):
    def check(name):
        expect(page.locator("article h2")).to_have_text(name)
        assert page.locator("#chosen option:checked").text_content() == name
        assert {key[1]: row["estimate"] for key, row in sheets(page).items()} == {
            row["cell_type"]: percent(row["proportion"])
            for row in table(odd_results / "proportions.tsv")
            if row["sample"] == name
        }

    page = opened(odd_results)
    for name in ("s9", "=1+1"):
        page.select_option("#chosen", label=name)
        check(name)
    opened(many)
    page.go_back()
    check("=1+1")
    page.go_back()
    check("s9")
    page.reload()
    check("s9")
    page.go_back()
    expect(page.locator("#cohort")).to_be_visible()
    assert page.locator("#chosen").input_value() == ""
    expect(opened(odd_results, "#sample=nobody").locator("#unknown")).to_be_visible()


def test_every_share_is_the_tables_rounded_once(opened, many):
    page = opened(many)
    page.click("#more")
    header, *rows = cells(page, "#table tr")
    in_list = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    on_sheets = sheets(opened(many, "#sheets"))
    for row in table(many / "proportions.tsv"):
        shown = on_sheets[row["sample"], row["cell_type"]]
        assert shown["estimate"] == in_list[row["sample"]][row["cell_type"]] == percent(row["proportion"])
        assert shown["estimate"] == numbers.percent(float(row["proportion"]))
        assert shown["95% interval"] == f"{percent(row['ci_low'])} to {percent(row['ci_high'])}"
        assert shown["limit"] == percent(row["detection_limit"])
        is_detected = row["detected"] == "true"
        is_below_limit = float(row["proportion"]) < float(row["detection_limit"])
        assert shown["detected"] == ("yes" + "*" * is_below_limit if is_detected else "no")
        assert not (is_detected and shown["95% interval"].startswith("0.00%"))
    assert "CpG calls" in header and "fragments" not in header


def test_a_difference_agrees_with_its_medians(opened, many):
    page = opened(many)
    expect(page.locator(".scroll:has(.differences) + p")).to_have_text("Scroll this table for more.")
    rows = cells(page, ".differences tbody tr")
    for shown, row in zip(rows, table(many / "comparison.tsv"), strict=True):
        assert shown[:3] == [row["cell_type"], row["highest_in"], row["lowest_in"]]
        assert shown[3:5] == [percent(row["median_highest"]), percent(row["median_lowest"])]
        assert float(row["median_highest"]) >= float(row["median_lowest"])
        assert float(shown[-1]) == float(f"{float(row['q_value']):.2g}")


def test_a_patient_from_the_first_page_to_their_sheet(opened, clinic):
    page = opened(clinic)
    excess = table(clinic / "excess.tsv")
    elevated = [row for row in excess if row["elevated"] == "true"]
    in_list = cells(page, "#elevated tbody tr")
    assert [row[1:3] for row in in_list] == [[row["cell_type"], percent(row["excess"])] for row in elevated]
    assert ["P", "2", "type8"] in [row[:3] for row in cells(page, "#changed tbody tr")]
    page.locator("#elevated a", has_text="p9_0.3").first.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"controls: type8, by [\d.]+ points"))
    expect(page.locator("article")).to_contain_text("8 controls, which is few")
    expect(page.locator("article")).to_contain_text("Changed since the visit before")
    on_sheets = sheets(opened(clinic, "#sheets"))
    for row in excess:
        shown = on_sheets[row["sample"], row["cell_type"]]
        assert shown["excess"] == percent(row["excess"])
        assert shown["q"] == numbers.chance(float(row["q_value"]))
    for row in table(clinic / "genome_equivalents.tsv"):
        if row["per_ml"]:
            assert (
                on_sheets[row["sample"], row["cell_type"]]["genomes per ml"] == f"{float(row['per_ml']):,.0f}"
            )


def test_the_flagged_are_counted_alike_and_a_note_is_no_flag(opened, odd_results, tmp_path):
    results = streamfie.read_results(odd_results)
    changes = {"s9": {"flags": "low depth"}, "s10": {"converged": False}, "=1+1": {"message": "none on chrY"}}
    results = replace(
        results, estimates=[replace(own, **changes.get(own.sample, {})) for own in results.estimates]
    )
    ResultsFolder(str(tmp_path), ()).publish_fit(results, None, lambda: None)
    streamfie.report(tmp_path)
    page = opened(tmp_path)
    assert page.locator(".tiles b").all_text_contents() == ["4", "2", "1"]
    assert page.locator("#table td.flagged").count() == 2
    assert sorted(row[1:] for row in cells(page, "#attention .notes tr:has(.flagged)")) == [
        ["did not converge", "s10"],
        ["low depth", "s9"],
    ]
    assert ">2 flagged<" in (tmp_path / "figure_depth.svg").read_text()
    assert "chrY" not in page.locator("#attention").inner_text()


def test_search_filter_and_sort(opened, many, odd_results):
    page = opened(many)
    page.fill("#search", "Pregnant")
    assert listed(page) == [f"s{number:03}" for number in range(0, N_MANY, 2)]
    page.fill("#search", "")
    page.get_by_label("state").select_option("not pregnant")
    assert listed(page) == [f"s{number:03}" for number in range(1, N_MANY, 2)]
    box = page.locator("#samples .scroll")
    box.evaluate("box => box.scrollTop = 900")
    page.get_by_role("button", name="dose").press("Enter")
    doses = [row[3] for row in cells(page, "#table tbody tr")]
    assert list(dict.fromkeys(doses)) == ["0.05", "0.5", "2", "10", "NA"]
    assert box.evaluate("box => box.scrollTop") == 0

    page = opened(odd_results)
    shares = proportions(odd_results)
    for descends in (True, False):
        page.get_by_role("button", name="type3").click()
        assert listed(page) == [
            *sorted(shares, key=lambda own: shares[own]["type3"], reverse=descends),
            "<u>gone",
        ]
    page.fill("#search", "GONE")
    assert listed(page) == ["<u>gone"]


@pytest.mark.slow
def test_every_table_and_figure_downloads_from_the_page_alone(opened, clinic, tmp_path):
    shutil.copy(clinic / "report.html", tmp_path)
    page = opened(tmp_path)
    links = {link.get_attribute("download"): link for link in page.locator("a[download]").all()}
    assert set(links) == {own.name for own in clinic.iterdir() if own.suffix in (".tsv", ".svg", ".pdf")}
    for name, link in links.items():
        with page.expect_download() as download:
            link.click()
        assert download.value.path().read_bytes() == (clinic / name).read_bytes(), name
        page.wait_for_timeout(110)  # Chromium drops more than ten downloads in a second


def test_a_sample_in_a_figure_leads_to_its_sheet(opened, many):
    page = opened(many)
    for figure in (page.locator("figure").first, page.locator("figure").last):
        assert (
            len({own.get_attribute("title") for own in figure.locator(".picture a").all()[::40]})
            == N_MANY // 40
        )
    spot = page.locator("figure").first.locator(".picture a").nth(17)
    spot.click()
    expect(page.locator("article h2")).to_have_text(spot.get_attribute("title"))
    assert page.locator("thead .track text").first.text_content() == "0%"


@pytest.mark.slow
def test_print_keeps_every_row_and_a_sheet_is_one_page(opened, many, clinic):
    page = opened(many)
    whole = " ".join(printed(page))
    in_list = whole.rpartition("All samples")[2]
    assert all(f"s{number:03}" in in_list for number in range(N_MANY))
    for row in cells(page, ".differences tbody tr"):
        assert " ".join(row[-3:]) in whole
    (sheet,) = printed(opened(many, "#sample=s007"))
    assert all(row["95% interval"] in sheet for row in sheets(page).values())
    assert len(printed(opened(clinic, "#sheets"))) == 10
    page.emulate_media(media="print")
    assert (
        page.locator(".interval").first.evaluate("line => getComputedStyle(line).stroke") == "rgb(34, 34, 34)"
    )


@pytest.mark.parametrize("address", ["", "#sheets"])
def test_a_phone_does_not_scroll_sideways_or_shrink_figures(opened, odd_results, clinic, address):
    for folder in (odd_results, clinic):
        page = opened(folder, address)
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert all(image.bounding_box()["width"] >= 880 for image in page.locator("img:visible").all())
