"""Runs the manual's Python examples, and checks its command lines and links."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import click
import cv2
import numpy as np
import pytest
from clips import write_clip
from PIL import Image
from synthetic_recognizers import write_recognizer

import dffdm
from dffdm._cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# test_integration_examples.py runs its whole page; test_pi_recipes.py and export/test_export.py run these examples.
SEPARATELY_TESTED = re.compile(r"rpicam-vid|import MappedArray|InferenceSession")


def find_blocks(text, language):
    return [code for block_language, code in FENCED_BLOCK.findall(text) if block_language == language]


EXAMPLES = {
    page: examples
    for page, text in PAGES.items()
    if page != "docs/integration.md"
    and (examples := [code for code in find_blocks(text, "python") if not SEPARATELY_TESTED.search(code)])
}


@pytest.fixture
def run_examples(tmp_path, monkeypatch, astronaut, hopper):
    """A function that runs a page's examples in order, with the files and variables that they assume."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(hopper).save("me.jpg")
    Image.fromarray(np.hstack([astronaut, hopper[:512]])).save("group.jpg")
    write_clip(tmp_path / "party.mp4", [astronaut[:240, 64:384]] * 2, [0, 40])
    Path("DATA").mkdir()
    Path("DATA/labels.csv").write_text("file,x1,y1,x2,y2\n../me.jpg,172,108,352,330\n")
    network_path = write_recognizer(tmp_path / "any.onnx")
    monkeypatch.setattr("dffdm.recognizer._fetch_model", lambda _model: network_path)
    luma = cv2.cvtColor(astronaut, cv2.COLOR_RGB2GRAY)
    namespace = {
        "frame": astronaut,
        "frames": [astronaut] * 2,
        "buffer": np.vstack([luma, np.full_like(luma[:256], 128)]),
        "x": np.zeros((1, 3, 112, 112), np.float32),
        "my_detector": lambda _pixels: np.array([[172, 108, 352, 330, 0.9]]),
    }

    def run(page):
        for index, code in enumerate(EXAMPLES[page], 1):
            exec(compile(code, f"{page}, example {index}", "exec"), namespace)
        return namespace

    return run


@pytest.mark.parametrize("page", sorted(EXAMPLES.keys() - {"docs/anonymization.md"}))
def test_python_examples_run(page, run_examples):
    namespace = run_examples(page)
    assert all(value for value in namespace.values() if isinstance(value, dffdm.Faces))


def test_anonymization_example_masks_face(run_examples):
    namespace = run_examples("docs/anonymization.md")
    assert any(x1 < 260 < x2 and y1 < 220 < y2 for x1, y1, x2, y2 in namespace["boxes"])
    for pixels in namespace["pixels"], np.asarray(Image.open("safe.jpg")):
        assert np.ptp(pixels[180:220, 200:320, 0]) < 80  # the dark glasses are masked


def find_command_lines(text):
    """Yield the arguments of each `dffdm` command line in a shell block or in inline code."""
    lines = [line for block in find_blocks(text, "sh") for line in block.splitlines()]
    lines += re.findall(r"`([^`\n]+)`", FENCED_BLOCK.sub("", text))
    for line in lines:
        for part in map(str.strip, line.split("&&")):
            if part.startswith("dffdm "):
                yield list(takewhile(lambda word: word not in (">", "|"), shlex.split(part, comments=True)[1:]))


def find_invalid_arguments(arguments):
    """Return the subcommands, options and choices in `arguments` that the command line rejects."""
    command, context = main, click.Context(main)
    while isinstance(command, click.Group) and arguments and re.fullmatch("[a-z]+", arguments[0]):
        name, *arguments = arguments
        if not (command := command.get_command(context, name)):
            return [name]
    options = {name: option for option in command.get_params(context) for name in option.opts + option.secondary_opts}
    invalid = []
    for name, value in zip(arguments, [*arguments[1:], None], strict=False):
        if re.match("--?[a-z]", name):
            choices = getattr(options[name].type, "choices", None) if name in options else ()
            if name not in options or (choices and value and value not in map(str, choices)):
                invalid.append(name)
    return invalid


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dffdm train front DATA --from front > log --nothing", []),
        ("dffdm train nothing", ["nothing"]),
        ("pip install . && dffdm detect me.jpg --nothing --blur-style nothing", ["--nothing", "--blur-style"]),
    ],
)
def test_command_line_check_finds_invalid_arguments(line, expected):
    assert [find_invalid_arguments(arguments) for arguments in find_command_lines(f"`{line}`")] == [expected]


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_are_valid(page):
    results = {shlex.join(line): find_invalid_arguments(line) for line in find_command_lines(PAGES[page])}
    assert {line: invalid for line, invalid in results.items() if invalid} == {}


def find_anchors(path):
    """The anchors that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", FENCED_BLOCK.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", FENCED_BLOCK.sub("", PAGES[page])):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    assert broken == []


def test_readme_links_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in PAGES["README.md"]] == []


def test_api_reference_names_every_export():
    from dffdm import datasets, evaluation

    names = [*dffdm.__all__, *datasets.__all__, *evaluation.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", PAGES["docs/api.md"])] == []
