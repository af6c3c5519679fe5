"""What a newcomer meets: the wheel, the demo, and the manual's examples and reference."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer

import pulse_interop as pi
from pulse_interop.adapters.registry import sources
from pulse_interop.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("model/*.md")]

# Each page's Python and shell examples in the manual of release 0.2.0.
RELEASED = json.loads((ROOT / "tests/released/0.2.0/examples.json").read_text())


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def whole_names(text):
    return set(re.findall(r"[\w-]+", text))


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """The demo, run outside the checkout from a wheel that was built and installed for it."""
    folder = tmp_path_factory.mktemp("newcomer")
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", "site", ROOT]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=folder, check=True)
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}

    def run(*command):
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    loaded = run(sys.executable, "-c", "import pulse_interop; print(pulse_interop.__file__)")
    assert Path(loaded).is_relative_to(folder / "site")
    return folder / "pulse-demo", run(folder / "site/bin/pulse-interop", "demo")


@pytest.fixture
def beside_the_demo(demo_run, tmp_path, monkeypatch):
    shutil.copytree(demo_run[0], tmp_path / "pulse-demo")
    monkeypatch.chdir(tmp_path)


def run_examples(codes, page):
    names = {"__name__": "__main__"}
    for code in codes:
        exec(compile(code, page, "exec"), names)


def test_the_demo_prints_its_commands_and_ends_with_useful_risks(demo_run):
    folder, printed = demo_run
    commands = re.findall(r"^\$ pulse-interop (\w+)", printed, re.M)
    assert commands == ["convert", "inspect", "finetune", "evaluate", "predict", "predict"]
    assert re.search(r"^ +72 +\d+% +\d+%", printed, re.M)
    assert (folder / "course.png").stat().st_size
    assert "SYNTHETIC" in printed
    dataset = pi.open_dataset(folder / "dataset")
    assert dataset.manifest.synthetic
    risks = pd.read_csv(folder / "risks.csv", dtype={"stay_id": str}).merge(dataset.stays())
    by_outcome = risks.groupby("died_in_hospital")["mortality_hospital"].mean()
    assert by_outcome[True] > 2 * by_outcome[False]
    assert "auroc" in json.dumps(json.loads((folder / "evaluation/metrics.json").read_text()))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=page_name)
def test_a_pages_examples_run(page, beside_the_demo):
    run_examples(examples(page), page_name(page))


@pytest.mark.parametrize("page", [name for name, page in RELEASED.items() if page["python"]])
def test_the_released_manuals_python_runs_unchanged(page, beside_the_demo):
    run_examples(RELEASED[page]["python"], page)


def released_command_lines():
    scripts = "".join(script for page in RELEASED.values() for script in page["sh"])
    return re.findall(r"^ *pulse-interop (.*)", re.sub(r"\\\n|\n +(?=\[)", " ", scripts), re.M)


@pytest.mark.parametrize("line", released_command_lines())
def test_the_released_manuals_command_lines_are_still_understood(line):
    name, *arguments = shlex.split(re.sub(r"[][]", "", line), comments=True)
    command = typer.main.get_command(app).commands[name]
    assert command.make_context(name, arguments).args == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=page_name)
def test_a_pages_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_every_command_flag_call_and_option_is_documented():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    commands = typer.main.get_command(app).commands
    flags = {
        flag
        for command in commands.values()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--")
    }
    assert {*commands, *flags, *pi.__all__} - whole_names(reference) == set()

    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    options = {key for kind in sources().adapters.values() for key in kind.options_type.by_key()}
    assert options - whole_names(manual) == set()
