import pytest
from fireworks import Workflow

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import campaign_file
from tests.support import CHECKOUT, GAP, SELFTEST

FILES = sorted(CHECKOUT.glob("workflows/**/*.yaml"))


def load(path, *overrides):
    return campaign_file.load(CHECKOUT / path, overrides, Workspace(CHECKOUT)).campaign.parameters


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_shipped_file_is_valid_for_us_and_for_stock_fireworks(path):
    assert len(Workflow.from_file(str(path)).fws) == 1
    assert load(path).name == ("paper-" if path.parent.name == "paper" else "") + path.stem


def test_the_paper_files_have_the_papers_sizes():
    assert sum(each.count for each in load("workflows/paper/vacancy.yaml").sheets.values()) == 21_752
    assert sum(each.count for each in load("workflows/paper/gap.yaml").flakes.values()) == 900


def test_a_flake_that_would_be_a_radical_is_refused():
    with pytest.raises(InputError, match="odd number of rows"):
        load(GAP, "flakes.train.rows=4")


def test_set_takes_dotted_keys_in_any_case_and_keeps_a_name_as_text():
    found = load(GAP, "Flakes.Train.count=1e1", "dft.basis=SZ", "name=007")
    assert (found.flakes["train"].count, found.flakes["train"].rows, found.dft.basis) == (10, 3, "sz")
    assert found.name == "007"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("jbos=3", "unknown key 'jbos'; did you mean 'jobs'"),
        ("jobs=-3", "jobs: should be greater than or equal to 1, not -3"),
        ("jobs=1000000000", "less than or equal to 2000000"),
        ("seconds=.nan", "finite"),
        ("seconds=1,5", "seconds: should be a valid number"),
        ("jobs", "KEY=VALUE"),
        ("jobs.x=1", "has no keys"),
        ("load=nowhere", "no file or folder"),
        *((f"name={name}", "letters, digits") for name in ("<b>x</b>", "a;rm", "$(id)", "=1+1", "../x", "a'b", "")),
    ],
)
def test_bad_parameters_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load(SELFTEST, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spec:\n\tkind: gap", "line 2: this is not valid YAML"),
        ("spec: {}\nspec: {}", "given twice"),
        ("jobs: 3", "not a campaign file"),
        ("spec: {kind: gapp, parameters: {}}", "the kinds are"),
        ("spec: {kind: gap, jobs: 1}", "parameters go under"),
        ("a: " + "[" * 5000, "nested deeper"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)), "over the limit"),
        ("#" * 300_000, "larger than the limit"),
    ],
    ids=["tab", "twice", "no spec", "kind", "misplaced", "deep", "aliases", "large"],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.yaml").write_text((CHECKOUT / GAP).read_text().replace("count", "Count"), encoding, newline="\r\n")
    assert load(tmp_path / "a.yaml") == load(GAP)
