import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from analysis.metrics import count_matches
from analysis.vibration.cells import SheetData
from analysis.vibration.detector import VACANCY, Detector
from analysis.vibration.familiarity import Texture
from analysis.vibration.learning import Findings, Probe
from analysis.vibration.probe import probe_map
from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import Trajectory
from orchestrator.errors import InputError
from orchestrator.host.site import Site
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import campaign_file, definition
from orchestrator.lifecycle.identity import Identity
from orchestrator.models import Model
from orchestrator.results import archive
from orchestrator.store.values import decode
from tests.dumps import dump_text
from tests.support import CHECKOUT, hexworks
from workflows.vacancy import SHIPPED, dynamics, recordings
from workflows.vacancy.campaign import VacancyCampaign
from workflows.vacancy.commands import predict
from workflows.vacancy.map_files import read_map
from workflows.vacancy.parameters import VacancyParameters
from workflows.vacancy.sheets import Sheet
from workflows.vacancy.training import sheet_data


def jobs(count=3, name="train", **sheets):
    parameters = VacancyParameters(name="x", sheets={name: {"count": count, "rows": 38, "columns": 19, **sheets}})
    return [job.inputs for job in VacancyCampaign(parameters).jobs()]


@pytest.mark.parametrize(
    ("shape", "vibrating", "total", "height"), [((38, 19), 722, 1056, 39.2), ((50, 25), 1250, 1680, 51.8)]
)
def test_the_papers_sheets(shape, vibrating, total, height):
    atoms = Sheet(*shape).atoms()
    assert (atoms.arrays["mobile"].sum(), len(atoms)) == (vibrating, total)
    assert Sheet(*shape).extent[1] == pytest.approx(height)


def test_any_sheet_is_a_perfect_lattice_across_its_box():
    rng = np.random.default_rng(0)
    for _ in range(10):
        sheet = Sheet(rng.integers(6, 30), rng.integers(3, 15), rng.choice(["rectangle", "drum"]), 6, 2)
        bonds = (
            sheet.positions[sheet.neighbours] - sheet.positions[:, None] + sheet.cell / 2
        ) % sheet.cell - sheet.cell / 2
        np.testing.assert_allclose(np.linalg.norm(bonds, axis=2), 1.4)


@pytest.mark.parametrize(("defect", "missing"), [("vacancy", 3), ("divacancy", 6), ("stone-wales", 0), ("mixed", 3)])
def test_defects_take_out_the_right_number_of_atoms(defect, missing):
    (inputs,) = jobs(1, defect=defect, min_defects=3, max_defects=3, protocol="paper")
    calculation = dynamics.calculation(inputs)
    assert calculation.mobile.sum() == 722 - missing
    assert ([stage.duration_ps for stage in calculation.stages], calculation.timestep_fs) == ([25, 10, 4], 1)


def test_a_mixed_sheet_is_labelled_by_kind(tmp_path):
    sheets = {"rows": 18, "columns": 9, "defect": "mixed", "min_defects": 4, "max_defects": 4}
    (inputs,) = jobs(1, **sheets, sample_ps=0.5, stretch=False, timestep_fs=2.5)
    calculation = dynamics.calculation(inputs)
    assert calculation.timestep_fs == 2.5
    result = calculation.run(Attempt(tmp_path / "1", Site()))
    features = VacancyCampaign.features(SimpleNamespace(inputs=inputs, result=result, folder=tmp_path / "1"))
    sheet = sheet_data(SimpleNamespace(inputs=inputs, features=features))
    holes, bonds = (cdist(each, sheet.positions).min(axis=1) for each in (sheet.vacancies, sheet.stone_wales))
    assert (list(holes > 1), list(bonds < 1)) == ([True] * 3, [True] * 2)


def test_the_fast_protocol_ends_in_the_same_box_whether_or_not_it_stretches(tmp_path):
    boxes = []
    for stretch in (True, False):
        (inputs,) = jobs(1, rows=10, columns=5, max_defects=1, sample_ps=0.5, stretch=stretch)
        calculation = dynamics.calculation(inputs)
        assert len(calculation.stages) == 2 + stretch
        stages = [*calculation.stages[:-1], replace(calculation.stages[-1], report={"x": "lx", "y": "ly"})]
        result = replace(calculation, stages=stages).run(Attempt(tmp_path / str(stretch) / "1", Site()))
        boxes.append([result["x"], result["y"]])
    np.testing.assert_allclose(*boxes, rtol=1e-6)


def test_the_papers_npt_stage_holds_the_vibrating_atoms_at_the_temperature(tmp_path):
    (inputs,) = jobs(1, rows=14, columns=7, max_defects=1, protocol="paper")
    calculation = dynamics.calculation(inputs)
    stage = replace(calculation.stages[0], duration_ps=1.5, report={"kelvin": "temp*count(all)/count(mobile)"})
    result = replace(calculation, stages=[stage]).run(Attempt(tmp_path / "1", Site()))
    assert result["kelvin"] == pytest.approx(300, rel=0.25)


def test_a_campaign_stored_by_the_first_release_did_not_stretch():
    def stretches(parameters):
        stored = {"kind": "vacancy", "parameters": parameters, "migrated": 0}
        return definition.load(Workspace(CHECKOUT), stored).parameters["stretch"]

    assert stretches({"name": "x", "stretch": True})
    assert not stretches({"name": "x"})


def test_each_sheet_has_its_own_seed_and_test_sheets_are_not_training_sheets():
    assert jobs(50)[:3] == jobs(3)
    assert len({each["seed"] for each in jobs(50) + jobs(50, "test")}) == 100
    assert {each["defects"] for each in jobs(100)} == set(range(1, 11))


@pytest.fixture(scope="module")
def shipped():
    """The first sheets of each test set of workflows/vacancy.yaml, from the shipped archive."""
    campaign = campaign_file.load(CHECKOUT / "workflows/vacancy.yaml", [], Workspace(CHECKOUT)).campaign
    records, sets = archive.read(campaign.published), defaultdict(list)
    for job in campaign.jobs():
        if job.role.startswith("test") and len(sets[job.role]) < 15:
            record = records[Identity.of(campaign.calculation(job.inputs), Site()).ids("vacancy")[0]][0]
            sets[job.role].append(sheet_data(SimpleNamespace(inputs=job.inputs, features=decode(record["features"]))))
    return sets


@pytest.fixture(scope="module")
def unseen(shipped):
    return shipped["test"]


def shipped_scores(sheets, probe):
    detector, rng = Detector.from_arrays(Model.load(SHIPPED / "detector.npz").arrays), np.random.default_rng(0)
    findings = Findings(detector.candidates, [probe.measure(sheet, rng) for sheet in sheets])
    return [findings.scores(threshold, kind) for kind, threshold in enumerate(detector.threshold)]


@pytest.mark.parametrize(
    ("role", "probe", "least"),
    [
        ("test", Probe(margin=5), 0.96),
        ("test", Probe(noise=0.02, angle=31, pixel=1.0), 0.88),
        ("test", Probe(width=3), 0.88),
        ("test_divacancy", Probe(margin=5), 0.88),
    ],
)
def test_the_shipped_detector_finds_missing_atoms_on_sheets_that_it_has_not_seen(shipped, role, probe, least):
    assert shipped_scores(shipped[role], probe)[VACANCY]["f1"] >= least


def test_a_scan_past_the_edges_of_a_pristine_sheet_shows_no_vacancy(shipped):
    assert shipped_scores(shipped["test_pristine"], Probe(margin=5))[VACANCY]["false"] == 0


def test_stone_wales_defects_are_reported_as_such_and_not_as_vacancies(shipped, tmp_path):
    sheets = shipped["test_stone_wales"]
    vacancies, rotations = shipped_scores(sheets, Probe(margin=5))
    assert rotations["f1"] >= 0.7
    assert vacancies["false"] <= sum(len(sheet.stone_wales) for sheet in sheets) / 10
    rows = map_rows(probe_map(sheets[0].positions, sheets[0].energy, margins=5))
    np.savetxt(tmp_path / "map", rows, "%.6g", header="x y msd")
    others = json.loads(hexworks("predict", "vacancies", "map", "--json", cwd=tmp_path).stdout)["other_defects"]
    assert {(*row, row["kind"]) for row in others} == {("x", "y", "score", "kind", "stone-wales")}
    assert count_matches(sheets[0].stone_wales, [[row["x"], row["y"]] for row in others], 1.42) > len(others) / 2


def test_a_detector_of_release_0_2_predicts_what_that_release_did(shipped, tmp_path, capsys):
    model = "workflows/vacancy/shipped/detector"
    files = subprocess.check_output(
        ["git", "archive", "ae84f9a", "analysis", f"{model}.npz", f"{model}.json"], cwd=CHECKOUT
    )
    subprocess.run(["tar", "x"], input=files, cwd=tmp_path, check=True)
    probe = Probe(noise=0.002, margin=2).measure(shipped["test_divacancy"][0], np.random.default_rng(0))[0]
    np.savetxt(tmp_path / "map", map_rows(probe), header="x y msd")
    np.savez(tmp_path / "probe", x=probe.x, y=probe.y, msd=probe.msd)
    script = f"""import numpy as np
from analysis.vibration.detector import Detector, ProbeMap
assert not hasattr(Detector, "defects")
print(Detector.from_arrays(np.load("{model}.npz")).detect(ProbeMap(**np.load("probe.npz"), width=1.5)).tolist())"""
    then = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    predict(tmp_path / "map", model=str(tmp_path / f"{model}.npz"), as_json=True)
    now = json.loads(capsys.readouterr().out)
    assert len({(x, y) for x, y, _ in then}) < len(then), "no pair is among them"
    np.testing.assert_allclose([list(row.values()) for row in now["vacancies"]], then, atol=1e-3)
    assert now["other_defects"] == []


def map_rows(probe):
    return [(x, y, probe.msd[i, j]) for i, x in enumerate(probe.x) for j, y in enumerate(probe.y)]


def found_in(path, *options):
    rows = json.loads(hexworks("predict", "vacancies", path, "--json", *options, cwd=path.parent).stdout)["vacancies"]
    return np.array([[row["x"], row["y"]] for row in rows]).reshape(-1, 2)


def test_predict_reads_a_map_at_any_scale_and_draws_it(unseen, tmp_path):
    sheet = max(unseen[:4], key=lambda each: len(each.vacancies))
    rows = np.random.default_rng(0).permutation(map_rows(probe_map(sheet.positions - 100, sheet.energy * 1e-20)))
    np.savetxt(tmp_path / "map.txt", rows, header="x y msd")
    found = found_in(tmp_path / "map.txt", "--plot", "map.png")
    assert count_matches(sheet.vacancies - 100, found, 1.42) >= max(len(found), len(sheet.vacancies)) - 1
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_flat_map_gets_no_count(unseen, tmp_path, noise):
    flat = SheetData(unseen[0].positions, np.full(len(unseen[0].energy), 0.03), unseen[0].vacancies, unseen[0].region)
    np.savetxt(
        tmp_path / "flat", map_rows(Probe(noise=noise).measure(flat, np.random.default_rng(0))[0]), header="x y msd"
    )
    done = hexworks("predict", "vacancies", "flat", cwd=tmp_path, status=2)
    assert "cannot tell" in done.stderr
    assert not done.stdout


def test_no_ordinary_map_is_unfamiliar_but_gas_noise_and_drift_are(unseen):
    rng = np.random.default_rng(0)
    for sheet in unseen * 4:
        texture = Texture.of(Probe.random(rng).measure(sheet, rng)[0])
        assert not (texture.fault or texture.faint)
    plain = probe_map(sheet.positions, sheet.energy)
    gas = rng.uniform(*sheet.region, (60, 2))
    under_gas = probe_map(np.vstack([sheet.positions, gas]), np.concatenate([sheet.energy, np.full(60, 5.0)]))
    assert Texture.of(under_gas).fault
    assert Texture.of(replace(plain, msd=rng.random(plain.msd.shape))).fault
    assert Texture.of(replace(plain, msd=plain.msd + 30 * plain.msd.mean())).faint


def test_a_dump_of_a_sheet_on_its_side_across_the_box_edges_gives_its_own_coordinates(unseen, tmp_path):
    sheet = max(unseen[:4], key=lambda each: len(each.vacancies))
    z = np.sqrt(2 * sheet.energy) * np.sin(np.arange(20)[:, None] * np.pi / 2 + np.arange(len(sheet.energy)))
    frames = np.dstack([z, np.broadcast_to(sheet.positions + 30, (20, len(sheet.energy), 2))])
    (tmp_path / "dump").write_text(dump_text(frames, np.diag([20, 70, 65]), "id xs ys zs", every=200))
    found = found_in(tmp_path / "dump")
    assert count_matches((sheet.vacancies + 30) % [70, 65], found, 1.42) >= max(len(found), len(sheet.vacancies)) - 1
    holes = recordings.ingest(tmp_path / "dump", 1.0).features["vacancies"]
    # This dump has no frame, so a hole on the rim cannot be told from the rim.
    inner = ((sheet.vacancies > sheet.region[0] + 2) & (sheet.vacancies < sheet.region[1] - 2)).all(axis=1)
    assert inner.sum() <= count_matches(sheet.vacancies + 30, holes, 0.5) == len(holes)
    with pytest.raises(InputError, match="--timestep-fs"):
        recordings.read_recording(tmp_path / "dump", 0.01)


ROWS = [(0.75 * i, 0.5 * j, 1 + i / 8 + j / 64) for i in range(9) for j in range(8)]


def table(header="x,y,msd", row="{},{},{}", rows=ROWS):
    return "\n".join([header, *(row.format(*each) for each in rows)]) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        table("X (Å);Y (Å);MSD (Å²)", "{};{};{}").replace(".", ",").replace("\n", "\r\n").encode("cp1252"),
        ("Scan of x, y and msd\n\n" + table("msd\tnote\tx\ty", "{2:E}\ta b\t{0}\t{1}\n\t\t\t")).encode("utf-16"),
        table('"","x","y","msd"', '"1","{}","{}","{}"', ROWS[::-1]).encode("utf-8-sig"),
        table("x [nm]  y [nm]  msd", " {:.3f}   {:.3f} {}", [(x / 10, y / 10, msd) for x, y, msd in ROWS]).encode(),
        table("x in Nanometers,y (in nm),msd", rows=[(x / 10, y / 10, msd) for x, y, msd in ROWS]).encode(),
        table("x (a.u.),y_bohr,msd", rows=[(x / 0.529177, y / 0.529177, msd) for x, y, msd in ROWS]).encode(),
        table("x,y,msd\npm,pm,pm^2", rows=[(x * 100, y * 100, msd) for x, y, msd in ROWS]).encode(),
    ],
    ids=["german excel", "title and tabs", "R", "nanometres", "spelt out", "bohr", "row of units"],
)
def test_a_map_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "map").write_bytes(content)
    np.testing.assert_allclose(map_rows(read_map(tmp_path / "map", 1.5)), ROWS, atol=1e-6)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.sets(st.integers(1, 28), max_size=7), st.floats(0.25, 1.9))
def test_missing_scan_lines_count_as_not_measured(tmp_path_factory, missing, pixel):
    rows = [(i, round(pixel * j, 2), 1 + j) for i in range(8) for j in range(30) if j not in missing]
    (path := tmp_path_factory.mktemp("lines") / "map").write_text(table(rows=rows))
    np.testing.assert_array_equal(read_map(path, 1.5).msd[0], [np.nan if j in missing else 1 + j for j in range(30)])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (table("a,b,c"), "no header line"),
        (table().replace(".", ","), "more values than columns"),
        (table() + "0.75,0.5,9\n", "two different values"),
        (table() + "total,,3\n", "line 74"),
        (table(rows=[(x**1.2, y, msd) for x, y, msd in ROWS]), "not evenly spaced"),
        (table(rows=[(x * 10, y, msd) for x, y, msd in ROWS]), "pixels are 7.5 Å"),
        (table(rows=[(x, y, -msd) for x, y, msd in ROWS]), "negative"),
        (table("x (px),y (px),msd"), "'.px.' is no unit"),
        (table(rows=[(x / 5, y / 5, msd) for x, y, msd in ROWS]), "Name its unit"),
        (table() + "#REF!,0.5,3\n", "line 74"),
    ],
    ids=[
        "header",
        "commas",
        "twice",
        "text",
        "uneven",
        "unit",
        "negative",
        "unknown unit",
        "unnamed nanometres",
        "#REF",
    ],
)
def test_an_ambiguous_map_is_refused_with_the_cause(tmp_path, text, reason):
    (tmp_path / "map").write_text(text)
    with pytest.raises(InputError, match=reason):
        read_map(tmp_path / "map", 1.5)


def test_with_another_potential_the_strain_counts_from_its_own_lattice(tmp_path):
    sheets = {"train": {"count": 1, "rows": 6, "columns": 3, "min_defects": 0, "max_defects": 0}}
    given = {"name": "own", "sheets": sheets, "potential": "Fitted", "strain": 0.02, "stretch": False, "sample_ps": 0.5}
    campaign = VacancyCampaign(VacancyParameters(**given))
    (job,) = campaign.jobs()
    (calculation := campaign.calculation(job.inputs)).run(Attempt(tmp_path / "1", Site()))
    bond = 1.4 * Trajectory.read(tmp_path / "1").cells[-1, 0, 0] / calculation.atoms.cell[0, 0]
    assert bond / 1.02 == pytest.approx(1.414, abs=0.003)  # SIESTA's, with the settings of the potential.
    assert "2% biaxial strain" in campaign.methods()
    assert "AIREBO" not in campaign.methods()
