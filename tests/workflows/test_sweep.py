import uuid

import numpy as np
import pytest
from ase.build import molecule

from orchestrator.campaign import Run
from orchestrator.dataset import Sample
from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import LammpsScript
from orchestrator.errors import InputError, WorkError
from orchestrator.host.site import Site
from orchestrator.validation import parse_yaml, validate
from tests.sweeps import LIQUID, write_inputs
from workflows.sweep import own_file
from workflows.sweep.campaign import Sweep
from workflows.sweep.parameters import SweepParameters

MD, DFT, LIQUID_STEP = {"input": "in.md"}, {"input": "dft.fdf"}, {"input": "in.liquid"}
READER = "units metal\npair_style morse 2.5\nread_data start.data\npair_coeff * * 4.7 1.9 0.74\nrun 0\n"


@pytest.fixture
def folder(tmp_path):
    return write_inputs(tmp_path)


def sweep(folder, *steps, **parameters):
    return Sweep(validate(SweepParameters, {"name": "x", "steps": list(steps), **parameters}, "file", [folder]))


def finish(campaign, job, folder):
    attempt = Attempt(folder / "runs" / uuid.uuid4().hex / "1", Site())
    return Run(job.inputs, campaign.calculation(job.inputs).run(attempt), attempt.folder, job.role)


def analysed(folder, script, **step):
    (folder / "in.own").write_text(script)
    campaign = sweep(folder, {"input": "in.own", **step})
    run = finish(campaign, next(campaign.jobs()), folder)
    return run, campaign.features(run)


def test_a_table_and_lists_combine_and_values_reach_the_engine_as_typed(folder):
    (folder / "p.csv").write_text("T\n1.50\n2e0\n")
    jobs = list(sweep(folder, LIQUID_STEP, points="p.csv", vary={"seed": "1..2, 9"}).jobs())
    assert [(job.inputs["T"], job.inputs["seed"]) for job in jobs] == [(t, s) for t in (1.5, 2) for s in (1, 2, 9)]
    assert jobs[0].inputs["_recipe"]["values"] == {"T": "1.50", "seed": "1"}


def test_the_input_is_read_again_only_for_a_key_that_names_a_file(folder, monkeypatch):
    (folder / "in.choice").write_text(LIQUID.replace("pair.lmp", "${pair}.lmp"))
    (folder / "other.lmp").write_text((folder / "pair.lmp").read_text())
    gather, calls = LammpsScript.gather, []
    monkeypatch.setattr(LammpsScript, "gather", lambda *arguments: calls.append(1) or gather(*arguments))
    jobs = list(sweep(folder, {"input": "in.choice"}, vary={"seed": "1..500", "pair": ["pair", "other"]}).jobs())
    assert len(calls) == 2 and len(jobs) == 1000
    assert all(set(job.inputs["_recipe"]["files"]) == {"in.choice", f"{job.inputs['pair']}.lmp"} for job in jobs)


def test_a_key_that_only_one_branch_uses_still_reaches_it(folder):
    (folder / "in.branch").write_text('if "${hot} > 0" then "include hot.lmp"\n' + LIQUID)
    (folder / "hot.lmp").write_text("timestep ${dt}\n")
    jobs = sweep(folder, {"input": "in.branch"}, vary={"hot": [0, 1], "dt": [0.001]}).jobs()
    assert list(jobs)[1].inputs["_recipe"]["values"] == {"hot": "1", "dt": "0.001"}


def test_a_linked_input_runs_in_the_folder_of_the_link(folder):
    (folder / "case").mkdir()
    (folder / "case/in.liquid").symlink_to("../in.liquid")
    (folder / "case/pair.lmp").write_text("pair_style lj/cut 2\npair_coeff 1 1 1 1\n")
    (job,) = sweep(folder, {"input": "case/in.liquid"}).jobs()
    assert job.inputs["_recipe"]["files"]["pair.lmp"] == folder / "case/pair.lmp"


def test_each_step_gets_the_keys_that_it_uses(folder):
    later = {**DFT, "structure": "final", "values": {"PAO.BasisSize": "DZ"}}
    (job,) = sweep(folder, MD, later, vary={"r": [0.8], "meshcutoff": ["50 Ry"]}).jobs()
    recipe = job.inputs["_recipe"]
    assert recipe["values"] == {"r": "0.8"}
    assert recipe["then"][0]["recipe"]["values"] == {"meshcutoff": "50 Ry", "PAO.BasisSize": "DZ"}


@pytest.mark.parametrize(
    ("steps", "parameters", "words"),
    [
        ([{"input": "in.gone"}], {}, "there is no file"),
        ([LIQUID_STEP], {"vary": {"Seed": [1]}}, "never uses a variable Seed"),
        ([LIQUID_STEP], {"vary": {"T": ["1..500", "1; shell ls"]}}, "cannot become a command"),
        ([LIQUID_STEP], {"vary": {"T": "1..3,2"}}, "2 is given twice"),
        ([LIQUID_STEP], {"vary": {"T": "1..2000", "seed": "1..2000"}}, "4000000 points"),
        ([LIQUID_STEP], {"vary": {"folder": [1]}}, "a field 'folder' already"),
        ([{**LIQUID_STEP, "values": {"T": 1}}], {"vary": {"T": [2]}}, "a value of its own"),
        ([{**LIQUID_STEP, "files": ["*.none"]}], {}, "files: there is no"),
        ([{**DFT, "averages": ["Temp"]}], {}, "for a LAMMPS step"),
        ([MD, DFT], {}, "takes nothing"),
        ([MD, {**DFT, "structure": "final", "after": "relax"}], {}, "a step above it: md"),
        ([MD, {**DFT, "structure": "final", "every": 2}], {}, "needs `structure` to name a dump"),
        ([MD, {**DFT, "structure": "frame.dump"}], {"vary": {"r": [1]}}, "step dft: in.md writes no frame.dump"),
        (
            [MD, {**DFT, "structure": "final", "values": {"MeshCutof": 1}}],
            {"vary": {"r": [1]}},
            "step dft: .*MeshCutof",
        ),
        ([MD, {**LIQUID_STEP, "structure": "final"}], {"vary": {"r": [1]}}, "has no `read_data`"),
        ([LIQUID_STEP, {"command": "no-such-program", "take": "dump.txt"}], {}, "not installed"),
        ([MD, {**LIQUID_STEP, "take": "last.data"}], {"vary": {"r": [1]}}, "never reads last.data"),
        ([{"command": "true"}, {"command": "false", "structure": "final"}], {}, "no final structure"),
        ([LIQUID_STEP], {"vary": {"seed": "1..9"}, "fits": {"predict": "Press", "using": "Temp"}}, "seeds and frames"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(folder, steps, parameters, words):
    with pytest.raises(InputError, match=words):
        list(sweep(folder, *steps, **parameters).jobs())


def test_a_folder_of_structures_replaces_the_atoms_and_a_data_file_stays_as_it_is(folder):
    (folder / "in.reader").write_text(READER)
    (folder / "set").mkdir()
    for distance in (0.74, 0.9):
        (atoms := molecule("H2", vacuum=3, pbc=True)).set_distance(0, 1, distance)
        atoms.write(folder / "set/b.xyz", append=True)
    atoms.write(folder / "set/a.data", format="lammps-data", masses=True)
    campaign = sweep(folder, {"input": "in.reader"}, structures="set")
    jobs = list(campaign.jobs())
    energies = {job.inputs["structure"]: finish(campaign, job, folder).result["E_pair"] for job in jobs}
    stretched = 4.7 * ((1 - np.exp(-1.9 * 0.16)) ** 2 - 1)
    assert energies == pytest.approx({"a.data": stretched, "b.xyz@0": -4.7, "b.xyz@1": stretched})
    assert jobs[0].inputs["_recipe"]["files"]["start.data"] == folder / "set/a.data"


@pytest.mark.parametrize(
    "how", [{"take": {"start.data": "last.data"}}, {"structure": "last.data"}, {"structure": "final"}]
)
def test_a_second_script_goes_on_from_the_first(folder, how):
    (folder / "in.reader").write_text(READER)
    campaign = sweep(folder, MD, {"input": "in.reader", **how}, vary={"r": [0.9]})
    first = finish(campaign, next(campaign.jobs()), folder)
    (job,) = campaign.then(first)
    second = finish(campaign, job, folder).result
    assert (second["E_pair"], second["Temp"]) == pytest.approx((first.result["E_pair"], first.result["Temp"]), rel=1e-5)


def test_the_rdf_is_that_of_lammps(folder):
    own = "compute g all rdf 50\nfix g all ave/time 20 10 200 c_g[*] file g.txt mode vector\nrun 200"
    run, features = analysed(folder, LIQUID.replace("run 200", own), rdf={"r_max": 2.5, "bins": 50}, discard=0.1)
    expected = np.loadtxt(run.file("g.txt"), skiprows=4)
    assert features["rdf"]["x"] == pytest.approx(expected[:, 1])
    assert features["rdf"]["y"] == pytest.approx(expected[:, 2], abs=0.02)
    assert features["rdf_peak_sigma"] == pytest.approx(1.08, abs=0.06)


def test_free_atoms_have_the_displacement_of_their_speed_in_real_units_whatever_the_drift(folder):
    script = (
        "units real\nregion box block 0 5 0 5 0 5\ncreate_box 2 box\ncreate_atoms 1 single 1 1 1\n"
        "create_atoms 2 single 2 2 2\nmass 1 39.948\nmass 2 20.18\ngroup a type 1\nvelocity all set 0.01 0 0\n"
        "velocity a set 0.03 0 0\ntimestep 2\nfix 1 all nve\ndump 1 all atom 10 d.*.txt\nrun 200\n"
    )
    curve = analysed(folder, script, msd={"types": "Ar"}, discard=0)[1]["msd"]
    assert curve["x"] == pytest.approx(0.02 * np.arange(11))
    assert curve["y"] == pytest.approx((10 * curve["x"]) ** 2, rel=1e-3, abs=1e-6)


def test_averages_are_of_the_last_real_run_less_its_start(folder):
    script = LIQUID + "run 90\nrun 0\n"
    assert analysed(folder, script, averages="Step")[1]["Step_mean"] == np.mean(range(220, 291, 10))
    with pytest.raises(InputError, match="no thermo column temp; did you mean Temp"):
        analysed(folder, script, averages="temp")


class Samples:
    """Two seeds with an unusual name at each of four temperatures, each followed by three frames."""

    def samples(self, role):
        for t, s, frame in np.ndindex(4, 2, 3 if role == "dft" else 1):
            inputs = {"r": f"{t} Ang", "s": s, **({"frame": frame} if role == "dft" else {})}
            inputs["_recipe"] = {"values": {"s": ""} if role == "dft" else {"r": ""}}
            result = {"energy_ev": 2.0 * t + 3 * t**2 + s} if role == "dft" else {"Temp": t**2.0}
            yield Sample("", role, 0, inputs, result, {}, 0, None)


def test_a_fit_reaches_earlier_steps_and_keeps_replicas_and_frames_in_one_fold(folder):
    steps = MD, {**DFT, "structure": "frames.dump", "every": 10}
    (model,) = sweep(folder, *steps, fits={"predict": "energy_ev", "using": ["r", "md.Temp"]}).train(Samples())
    assert model.metrics["slopes"] == pytest.approx({"r": 2, "md.Temp": 3})
    folds = model.arrays["folds"].reshape(4, 6)
    assert (folds == folds[:, :1]).all() and len(set(folds[:, 0])) == 4
    (first,) = sweep(folder, *steps, fits={"predict": "Temp", "using": "r", "step": "md"}).train(Samples())
    assert first.metrics["rows"] == 4, "the points that differ only in a later step's key share one run"
    with pytest.raises(WorkError, match=r"no column is called energy \(did you mean energy_ev"):
        sweep(folder, *steps, fits={"predict": "energy", "using": "r"}).train(Samples())


def test_the_written_file_gives_back_what_was_typed():
    vary = {"T": ["0.10", "1e3", "007", "300", "1e-05", "true", "null", "a: b", "2001-01-01", "1..3"], "1": ["x"]}
    text = own_file.text_of({"name": "123", "vary": vary, "steps": [{"input": "in.x"}]}, "lammps")
    parameters = validate(SweepParameters, parse_yaml(text, "")["spec"]["parameters"], "")
    assert (parameters.name, parameters.vary) == ("123", vary)
