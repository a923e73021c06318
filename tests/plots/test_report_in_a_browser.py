import base64
import re
import shutil

import numpy as np
import pytest
import sick_sicker
from chromium import chromium

import markovkit as mk

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on the PATH"),
]
ODD = '</script><b_b><b id="x">&amp; $x^$ {{ 7 }}'
KINDS = "machine", "cars", "odd", "ratings", "comparison", "cohort", "log", "regimes", "hmm"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, machine = tmp_path_factory.mktemp("pages"), mk.examples.machine_replacement(31)
    moves, strategies = [[0.9, 0.09, 0.01], [0.1, 0.7, 0.2], [0, 0, 1]], sick_sicker.constant()
    names = {"states": [ODD, "long" * 30, "_hidden"], "actions": [ODD, "cut"], "start": ODD}
    subjects = {
        "machine": machine,
        "cars": mk.examples.car_rental(),
        "odd": mk.examples.forest().replace(**names),
        "ratings": mk.Chain(moves, states=["A", "B", "D"]),
        "comparison": mk.compare(strategies, 75, rate=0.03),
        "cohort": mk.cohort(strategies["B"], 75),
        "log": mk.fit(mk.simulate(machine, "uniform", episodes=50, steps=30, seed=0)),
        "regimes": mk.fit(np.sin(np.arange(200) / 9), hidden=2, starts=2),
        "hmm": mk.HMM(mk.Chain(np.full((6, 6), 1 / 6)), mk.Gaussian(range(6), [1] * 6)),
    }
    words = dict.fromkeys(("title", "about", "state_name", "action_name", "step_name"), ODD)
    for kind, subject in subjects.items():
        mk.report(subject, folder / f"{kind}.html", **words if kind == "odd" else {})
    return {kind: folder / f"{kind}.html" for kind in KINDS}


def cells(tab, at):
    return tab.each(f".lookup td:nth-child({at + 1})", "it.textContent")


def search(tab, text):
    tab.click(".lookup input")
    tab.type(text)
    return cells(tab, 0)


def test_a_click_on_a_heading_sorts_by_size_and_a_second_one_reverses(tab, pages):
    tab.open(pages["cars"])
    for at in (0, 2, 3, 5):  # a variable, actions below zero, values, and margins with a blank
        given = cells(tab, at)
        rising = sorted(float(text.split()[-1]) for text in given if text)
        for order, expected in (("ascending", rising), ("descending", rising[::-1])):
            tab.click(f".lookup th:nth-child({at + 1})")
            shown = cells(tab, at)
            assert [float(text.split()[-1]) for text in shown[: len(rising)]] == expected
            assert tab.each("[aria-sort]", "[it.cellIndex, it.ariaSort]") == [[at, order]]


def test_a_search_matches_whole_names_in_one_column(tab, pages):
    tab.open(pages["machine"])
    policy = mk.solve(mk.examples.machine_replacement(31)).policy
    replaced, kept = ([str(s) for s in policy if policy[s] == x] for x in ("replace", "keep"))
    assert search(tab, "0") == ["0"]
    assert tab.each(".lookup output", "it.textContent") == ["1 of 31 rows: “0” under Wear"]
    assert search(tab, "replace") == search(tab, " REPL") == replaced
    assert search(tab, "31") == search(tab, "nothing") == []
    tab.run("document.querySelector('.lookup select').value = 3")  # the next best
    assert search(tab, "replace") == kept
    tab.open(pages["cars"])
    assert (search(tab, "(1, 12)"), cells(tab, 1)) == (["1"], ["12"])


def test_after_back_the_rows_are_those_of_the_box(tab, pages):
    tab.open(pages["machine"])
    search(tab, "7")
    tab.leave_and_come_back()
    assert (tab.each(".lookup input", "it.value"), cells(tab, 0)) == (["7"], ["7"])


def test_the_keyboard_alone_searches_scrolls_and_sorts(tab, pages):
    def tab_to(selector):
        for _ in range(20):
            tab.press("Tab")
            if tab.each(f"{selector}:focus-visible", "getComputedStyle(it).outlineStyle"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab.open(pages["machine"])
    tab_to(".lookup input")
    tab.type("replace")
    found = cells(tab, 0)
    assert 0 < len(found) < 31
    tab_to(".lookup .rows")  # which the arrow keys then scroll
    tab_to(".lookup th:first-child button")
    tab.press("Enter")
    tab.press(" ")
    assert cells(tab, 0) == found[::-1]


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_phone_nothing_is_off_the_screen_or_too_small_to_read(tab, pages, kind):
    tab.open(pages[kind], width=390)
    assert tab.run("document.documentElement.scrollWidth") <= 390
    assert max(tab.each("thead th", "it.getBoundingClientRect().right")) <= 390
    assert not any(tab.each(".rows", "it.scrollWidth > it.clientWidth"))
    assert min(tab.each(".chart span, td", "parseFloat(getComputedStyle(it).fontSize)")) >= 12
    assert min(tab.each("svg", "it.getBoundingClientRect().width")) >= 180


def brightness(colour):
    """WCAG's relative luminance, with a plain gamma."""
    return (np.array(re.findall(r"\d+", colour)[:3], float) / 255) ** 2.2 @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize(
    ("media", "scheme", "is_dark"),
    [("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)],
)
def test_text_stands_out_in_light_and_dark_and_paper_is_white(tab, pages, media, scheme, is_dark):
    tab.open(pages["log"], media=media, scheme=scheme)
    grounds = set(tab.each("body, .findings, thead", "getComputedStyle(it).backgroundColor"))
    inks = set(tab.each("p, dd, td, th button, .chart span", "getComputedStyle(it).color"))
    for ground in map(brightness, grounds):
        assert (ground < 0.05) if is_dark else (ground > 0.8)
        for ink in map(brightness, inks):
            assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) >= 4.5


def test_in_print_the_picture_is_on_the_first_page_and_the_long_table_comes_last(tab, pages):
    tab.open(pages["cars"], width=700, media="print")  # of A4, within its margins
    assert tab.each("figure", "it.getBoundingClientRect().bottom")[0] < 950
    tops = dict(tab.each("section", "[it.offsetTop, it.className]"))
    assert tops[max(tops)] == "lookup"
    assert not any(tab.each(".rows", "it.scrollHeight > it.clientHeight"))
    assert not tab.each("input, select, button", "1")
    printed = base64.b64decode(tab.call("Page.printToPDF")["data"])
    assert 441 / 60 < len(re.findall(rb"/Type /Page\b", printed)) < 20


def test_users_text_stays_text_and_nothing_is_fetched(tab, pages):
    tab.open(pages["odd"])
    assert tab.run("document.querySelectorAll('b, b_b, #x, link, [src], [href]').length") == 0
    assert tab.run("[document.title, document.scripts.length]") == [ODD, 1]
    for place in ("h1", ".about", ".headline", ".y-title", ".y span", ".lookup td", "option"):
        assert ODD.split()[0] in "".join(
            tab.run(f"[...document.querySelectorAll('{place}')].map(it => it.textContent)")
        )
    assert (search(tab, ODD), search(tab, "HIDD")) == ([ODD], ["_hidden"])
