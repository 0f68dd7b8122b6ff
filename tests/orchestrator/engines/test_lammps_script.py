"""Users' own scripts, each compared with the real LAMMPS."""

import gzip
import os
import subprocess

import numpy as np
import pytest
from ase.build import bulk

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import LammpsScript, ScriptRun
from orchestrator.engines.lammps.thermo import last_values, read_log
from orchestrator.errors import CalculationError, InputError, InterruptionError
from orchestrator.host import process
from orchestrator.host.site import Site
from tests.lammps_support import eam_file, when
from tests.support import BIN

BOX = "lattice fcc 0.8442\nregion box block 0 3 0 3 0 3\ncreate_box 1 box\ncreate_atoms 1 box\nmass 1 1\n"
PAIR = "pair_style lj/cut 2.5\npair_coeff * * 1 1\n"
MELT = BOX + PAIR + "velocity all create 1.5 1\nfix 1 all nve\n"


@pytest.fixture
def own(tmp_path):
    """Writes the user's files, and returns the path of the script."""

    def write(script, **others):
        for name, text in {"in.test": script, **others}.items():
            (path := tmp_path / "user/case" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "user/case/in.test"

    return write


def script(path, values=None, **options):
    values = values or {}
    return LammpsScript(path.name, LammpsScript.gather(path, values, Site(), **options), values)


def run(calculation, folder, **site):
    return calculation.run(Attempt(folder, Site(**site)))


def by_hand(path):
    return subprocess.run(
        [BIN / "lmp", "-in", path.name], cwd=path.parent, capture_output=True, text=True, check=True
    ).stdout


def content(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_result_is_the_last_thermo_line_of_a_run_by_hand(own, tmp_path):
    path = own(MELT + "thermo 10\nrun 25\n")
    lines = by_hand(path).partition("Loop time")[0].splitlines()
    expected = dict(zip(lines[-5].split(), map(float, lines[-1].split()), strict=True))
    assert run(script(path), tmp_path / "1") == expected
    assert ScriptRun(tmp_path / "1").thermo[0]["Step"].tolist() == [0, 10, 20, 25]
    (tmp_path / "log.gz").write_bytes(gzip.compress((path.parent / "log.lammps").read_bytes()))
    assert last_values(read_log(tmp_path / "log.gz")) == expected


@pytest.mark.parametrize(
    "style",
    [
        "",
        "thermo_modify line multi",
        "thermo_modify line yaml",
        'fix 2 all print 1 "7 7 7 7"\nrun 0\nlog none\necho both',
        "log other.log\nthermo_modify format float %.10g",
    ],
)
def test_columns_are_read_in_any_style(own, tmp_path, style):
    columns = "compute m all msd\nvariable mine equal step/8\nthermo_style custom temp v_mine c_m[4] step\n"
    result = run(script(own(f"{MELT}{columns}{style}\nrun 4\nrun 6 pre no post no\n")), tmp_path / "1")
    assert (result["Step"], result["v_mine"]) == (10, 1.25)
    assert 0 < result["c_m[4]"] < result["Temp"] < 1.5


def test_columns_that_fill_their_width_are_told_from_printed_lines(own, tmp_path):
    columns = "variable a_name_that_is_long equal -step/3e7\nthermo_style custom v_a_name_that_is_long\nthermo 1\n"
    run(script(own(MELT + columns + 'fix 2 all print 1 "7"\nrun 3')), tmp_path / "1")
    (table,) = ScriptRun(tmp_path / "1").thermo
    np.testing.assert_allclose(table["v_a_name_that_is_long"], -np.arange(4) / 3e7)


@pytest.mark.parametrize(
    "definition",
    [
        "",
        "variable T index 1.5",
        "variable T equal 1.5",
        "variable T string 1.5",
        "variable &\n  T equal $(1 + 0.5) # K",
        'if "1 > 0" then "variable T equal 1.5" else "variable T equal 2"',
        "include settings.lmp",
        "variable T getenv TEMPERATURE",
    ],
)
def test_a_value_takes_effect_however_the_script_defines_its_variable(own, tmp_path, definition):
    path = own(
        f"{definition}\n{BOX}{PAIR}velocity all create $T 1\nrun 0\n", **{"settings.lmp": "variable T equal 1.5"}
    )
    assert run(script(path, {"T": "0.25"}), tmp_path / "1")["Temp"] == 0.25


def test_an_equal_style_key_stays_one_and_may_be_changed_from_its_value(own, tmp_path):
    path = own(f"variable T equal 1\n{MELT}variable T equal $T*2\nthermo_style custom step v_T\nrun 0")
    assert run(script(path, {"T": "-3"}), tmp_path / "1")["v_T"] == -6


@pytest.mark.parametrize(
    ("text", "values", "message"),
    [
        ("variable T equal 1\n# $T", {"T": "1"}, "never uses a variable T"),
        ("print ${temp}", {"Temp": "1"}, "Did you mean temp"),
        ("variable T equal 1\nprint $T\nvariable T equal 2", {"T": "1"}, "line 3: it sets T anew"),
        *(("print $T", {"T": value}, "one word") for value in ["1\nshell x", "1 2", "$(1)", "a'b", "1#", "a;b", ""]),
        ("read_data absent.data", {}, "line 1: absent.data is missing"),
        ("pair_style eam\npair_coeff * * Xx.eam", {}, "Xx.eam is not in"),
        ("shell python make.py", {}, "cannot tell"),
        ('python f here """\ndef f(): open("x")\n"""', {}, "cannot tell"),
        ("variable d getenv HOME\nprint $d", {}, "environment"),
        ('print "include x" file made.lmp\ninclude made.lmp', {}, "cannot tell"),
        ("dump 1 all atom 1 /some/where.dump", {}, "relative"),
        ("log ${name}", {"name": "/some/where.log"}, "relative"),
        ("shell cd /some/where", {}, "relative"),
        ("log engine.out", {}, "another name"),
        ("include in.test", {}, "nested"),
        ("read_data ${start}", {}, "--vary start=VALUE"),
        ("units metal\rrun 0\r", {}, "line endings"),
        ("shell rm *.out", {}, "own files"),
    ],
)
def test_bad_input_is_refused_with_its_cause(own, text, values, message):
    with pytest.raises(InputError, match=message):
        script(own(text), values)


@pytest.mark.parametrize(
    ("text", "read", "unread"),
    [
        ("variable i loop 2\nlabel a\nread_dump d.$i 0 x\nnext i\njump SELF a", ["d.1", "d.2"], ["d.3"]),
        ("variable n equal 2^3+1\nvariable f format n %03.0f\nread_data s$f.data", ["s009.data"], ["s9.data"]),
        (
            'if "a == b" then "molecule m a.mol" elif 1 "molecule m b.mol c.mol" else "jump z"',
            ["b.mol", "c.mol"],
            ["a.mol"],
        ),
        ('if "$(temp) > 1" then "jump hot.lmp" else "include cold.lmp"', ["hot.lmp", "cold.lmp"], []),
        ("read_restart r.*", ["r.100"], ["r.20", "r.txt"]),
        ("write_restart r.5\nclear\nread_restart r.*", [], ["r.9"]),
        ("fix 1 all qeq/comb 1 0.003 file fq.out", [], ["fq.out"]),
        ("read_restart r.%", ["r.base", "r.0"], ["r.txt"]),
        ("rerun a.dump b.dump first 0 dump x", ["a.dump", "b.dump"], ["x"]),
        ("write_data mid.data\nclear\nread_data mid.data\nrestart 9 r\nread_restart r.*", [], ["mid.data", "r.9"]),
        ("fix 1 all ave/time 1 1 1 c_a file out.txt\nfix 2 all nvt temp 1 1 1", [], ["out.txt", "temp", "all"]),
        (
            "fix 1 all qeq/reaxff 1 0 10 1e-6 param\nfix 2 all ttm 1 infile T.in outfile 9 T.out",
            ["param", "T.in"],
            ["T.out"],
        ),
        ("pair_style comb3 polar_off\npair_coeff * * ffield.comb3 C", ["lib.comb3", "ffield.comb3"], []),
        (
            "shell cd sub\nread_data a.data\nshell cd ..\nshell cp b c\nread_data c",
            ["sub/a.data", "sub/../b"],
            ["a.data", "c"],
        ),
        (
            'variable n equal 0\nlabel a\nvariable n equal $n+1\nif "$(pe) > 0" then "jump SELF a"\nread_data e',
            ["e"],
            [],
        ),
        ("\ufeffread_data &\r\n 'my file' # include x\r\n", ["my file"], ["x"]),
    ],
)
def test_what_a_script_reads_is_found_and_nothing_else(own, text, read, unread):
    assert set(script(own(text, **dict.fromkeys([*read, *unread, "notes.txt"], ""))).files) == {"in.test", *read}


def test_files_that_other_files_name_are_found(own):
    text = "variable f file list\nlabel a\nread_data $f\nnext f\njump SELF a\n"
    text += "fix 1 all plumed plumedfile p.dat outfile p.log"
    files = {"list": "a.data # first\n\nb.data\n", "p.dat": "INCLUDE FILE=q.dat\nPRINT ARG=d FILE=COLVAR"}
    files |= {"q.dat": "RMSD REFERENCE=ref.pdb", "a.data": "", "b.data": "", "ref.pdb": ""}
    assert set(script(own(text, **files, COLVAR="")).files) == {"in.test", *files}


def test_only_keys_that_can_change_the_files_say_so(own):
    path = own("variable g string $f\nread_data $g.data\nfix 1 all nvt temp $T $T 1", **{"1.data": ""})
    assert LammpsScript.keys(path, {"f": "1", "T": "300", "other": "200 Ry", "Mesh.Cutoff": "1"}, Site()) == {
        "f": True,
        "T": False,
    }


def test_the_id_follows_what_is_read_and_not_a_run_by_hand(own):
    path = own(
        f"{BOX}include pair.lmp\ndump 1 all atom 1 a.dump\nrun 1\nwrite_restart r\nclear\nread_restart r",
        **{"pair.lmp": PAIR},
    )
    before = script(path).identity()
    by_hand(path)
    assert script(path).identity() == before
    (path.parent / "pair.lmp").write_text(PAIR.replace("2.5", "2.6"))
    assert script(path).identity() != before


def test_a_script_that_reaches_above_its_folder_writes_only_in_its_jobs(own, tmp_path):
    text = f"{BOX}include ../../pair.lmp\ninclude link\ndump 1 all atom 5 out/a.*\nrun 5\nwrite_data ../end.data\n"
    path = own(text + "print more append notes", **{"../../pair.lmp": PAIR, "../real": "thermo 1", "out/old": ""})
    (path.parent / "link").symlink_to("../real")
    before = content(tmp_path)
    run(script(path), tmp_path / "job/1")
    assert {name: text for name, text in content(tmp_path).items() if not name.startswith("job/1/")} == before
    written = {name for name in content(tmp_path / "job/1") if not name.endswith((".json", ".bin", "engine.out"))}
    assert written == {"out/a.0", "out/a.5", "notes", "log.lammps", "hexworks.above/end.data"}
    assert [frame.step for frame in ScriptRun(tmp_path / "job/1").dump()] == [0, 5]


def test_an_input_that_the_script_overwrites_is_kept_and_its_source_is_unharmed(own, tmp_path):
    by_hand(own(MELT + "write_data a.data nocoeff"))
    path = own(f"read_data a.data.gz\n{PAIR}clear\nread_data a.data\n{PAIR}fix 1 all nve\nrun 5\nwrite_data a.data")
    before = (path.parent / "a.data").read_bytes()
    (path.parent / "a.data.gz").write_bytes(gzip.compress(before))
    run(script(path), tmp_path / "1")
    assert (path.parent / "a.data").read_bytes() == before != (tmp_path / "1/a.data").read_bytes()
    assert not (tmp_path / "1/a.data.gz").exists()


def test_a_file_named_by_its_full_path_must_still_be_the_one_that_was_hashed(own, tmp_path):
    (tmp_path / "pair.lmp").write_text(PAIR)
    (tmp_path / "stored").write_text(PAIR)
    files = script(own(f"{BOX}include {tmp_path}/pair.lmp\nrun 0")).files
    calculation = LammpsScript("in.test", {**files, f"{tmp_path}/pair.lmp": tmp_path / "stored"}, {})
    assert len(files) == 2 and run(calculation, tmp_path / "a/1")["E_pair"] < 0
    (tmp_path / "pair.lmp").write_text(PAIR.replace("2.5", "2.6"))
    with pytest.raises(CalculationError, match="has changed"):
        run(calculation, tmp_path / "b/1")


def test_listed_files_let_a_script_start_other_programs(own, tmp_path):
    path = own(
        f"{BOX}shell ./make.sh\ninclude made.lmp\nrun 0",
        **{"make.sh": "#!/bin/sh\ncat parts/a > made.lmp", "parts/a": PAIR},
    )
    assert run(script(path, extra=[path.parent / "make.sh", path.parent / "parts"]), tmp_path / "1")["E_pair"] < 0


@pytest.mark.parametrize("units", ["metal", "real"])
def test_the_final_structure_and_the_frames_are_atoms_in_ases_units(own, tmp_path, units):
    given = bulk("Ar", "fcc", 5.3) * 3
    given.symbols[:2] = "Kr"
    given.set_velocities(np.random.default_rng(0).normal(0, 0.01, (27, 3)))
    text = f"units {units}\nread_data x\nmass 1 83.798\nmass 2 39.948\npair_style zero 3\npair_coeff * *\n"
    path = own(text + f"fix 1 all nve\ntimestep {2 if units == 'real' else 0.002}\ndump 1 all atom 5 a.dump\nrun 10")
    assert LammpsScript.data_file(path, {}, Site()) == "x"
    result = run(
        LammpsScript(path.name, LammpsScript.gather(path, {}, Site(), provided=["x"]), {}, given), tmp_path / "1"
    )
    assert result["Temp"] == pytest.approx(given.get_temperature() * 27 / 26, rel=1e-4)
    finished = ScriptRun(tmp_path / "1")
    final, frames = finished.final_structure(), list(finished.frames())
    given.positions += given.get_velocities() * 20 * 0.09822695  # 20 fs in ASE's unit of time.
    assert final.get_kinetic_energy() == pytest.approx(given.get_kinetic_energy(), rel=1e-5)
    for atoms in (final, frames[-1]):
        assert list(atoms.symbols) == list(given.symbols)
        np.testing.assert_allclose(atoms.get_all_distances(mic=True), given.get_all_distances(mic=True), atol=1e-3)
    assert [atoms.info["step"] for atoms in frames] == [0, 5, 10]


@pytest.mark.parametrize(("units", "message"), [("lj", "reduced units"), ("real", "which element atom type 1")])
def test_particles_that_are_no_atoms_are_refused_as_a_structure(own, tmp_path, units, message):
    text = f"units {units}\n{BOX.replace('mass 1 1', 'mass 1 14.027')}{PAIR}run 0"
    run(script(own(text)), tmp_path / "1")
    with pytest.raises(InputError, match=message):
        ScriptRun(tmp_path / "1").final_structure()


def test_a_potential_is_taken_from_the_users_folder_of_potentials_once(own, tmp_path, monkeypatch):
    potential = eam_file(tmp_path)
    monkeypatch.setenv("LAMMPS_POTENTIALS", f"/absent:{tmp_path}")
    box = BOX.replace("0.8442", "3.6").replace("mass 1 1", "")
    calculation = script(own(f"units metal\n{box}pair_style eam\npair_coeff 1 1 {potential.name}\nrun 0"))
    assert calculation.files[potential.name] == potential
    run(calculation, tmp_path / "a/1")
    assert ScriptRun(tmp_path / "a/1").final_structure().get_chemical_formula() == "Cu108"
    with pytest.raises(CalculationError, match=potential.name):
        run(LammpsScript("in.test", {"in.test": calculation.files["in.test"]}, {}), tmp_path / "b/1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOX + "pair_style lj/cut\nrun 9", "ERROR: Illegal pair_style"),
        (MELT + "run 100000000\nrn 1", "Unknown command: rn"),
    ],
)
def test_the_check_refuses_a_script_in_lammpss_words(own, text, message):
    with pytest.raises(InputError, match=message):
        script(own(text)).check(Site())


def test_the_check_refuses_a_script_that_dies_at_its_first_step_but_not_one_that_blows_up(own, monkeypatch):
    for name in ("_SECONDS", "_FIRST_STEPS_SECONDS"):
        monkeypatch.setattr(f"orchestrator.engines.lammps.trial.{name}", 60)
    with pytest.raises(InputError, match="Thermo keyword pe in variable"):
        script(own(MELT + "variable e equal pe\nthermo_style custom step v_e\nrun 10")).check(Site())
    script(own(MELT + "timestep 0.5\nrun 100")).check(Site())


def test_the_check_passes_a_script_that_needs_its_runs(own):
    script(own(MELT + "restart 10 r\nrun 20\nclear\nread_restart r.20")).check(Site())


def test_a_blow_up_is_not_corrected(own, tmp_path):
    attempt = Attempt(tmp_path / "1", Site())
    with pytest.raises(CalculationError, match="ERROR: Lost atoms"):
        script(own(MELT + "timestep 0.5\nrun 100")).run(attempt)
    assert not attempt.corrections


def test_a_number_that_is_not_finite_becomes_none(own, tmp_path):
    path = own(MELT + "variable big equal exp(1000)\nthermo_style custom step v_big\nrun 0\nquit")
    assert run(script(path), tmp_path / "1") == {"Step": 0, "v_big": None}


def test_a_silent_script_that_computes_is_not_stalled(own, tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.engines.supervision._POLLS_PER_CHECK", 4)
    assert run(script(own(MELT + "run 20000")), tmp_path / "1", stall_seconds=0.1, max_corrections=0)["Step"] == 20000


def test_an_engine_that_cannot_start_is_the_machines_failure(own, tmp_path):
    (tmp_path / "lmp").write_text("#!/bin/sh\nexit 127")
    os.chmod(tmp_path / "lmp", 0o755)
    with pytest.raises(InterruptionError, match="127") as caught:
        run(script(own(MELT)), tmp_path / "1", lammps={"command": str(tmp_path / "lmp")})
    assert not caught.value.planned


@pytest.mark.parametrize(
    ("writes", "first", "reads"), [("state", "state.2000", "state.*"), ("state.a state.b", "state.a", "state.a")]
)
def test_a_script_that_says_how_resumes_from_its_own_restart_files(own, tmp_path, writes, first, reads):
    text = f'if "$(is_file({first}))" then "read_restart {reads}" "include again" else "include new"\n'
    text += f"fix 1 all nve\nthermo 1000\nrestart 2000 {writes}\nrun 12000 upto"
    calculation = script(own(text, new=MELT + "print once append notes", again=PAIR))
    estimate = calculation.estimate()
    assert estimate.checkpoint_seconds < 0.6 * estimate.core_seconds
    when((tmp_path / "job/1" / first).exists, process.stop_at_checkpoint.set)
    with pytest.raises(InterruptionError, match="checkpoint"):
        run(calculation, tmp_path / "job/1")
    process.stop_at_checkpoint.clear()
    (tmp_path / "job/1/state.11000").write_bytes(b"LammpS RestartT\0 cut off")
    assert run(calculation, tmp_path / "job/2")["Step"] == 12000
    assert "Reading restart file" in (tmp_path / "job/2/engine.out").read_text()
    assert (tmp_path / "job/2/notes").read_text() == "once\n"
    assert ScriptRun(tmp_path / "job/2").thermo[0]["Step"].tolist() == list(range(0, 12001, 1000))


def test_the_estimate_goes_with_atoms_and_steps_and_has_no_checkpoint_without_a_way_to_resume(own):
    path = own(MELT + "replicate $n 1 1\nrestart 10 r\nvariable i loop 5\nlabel a\nrun ${steps}\nnext i\njump SELF a")
    small, large = (
        script(path, {"n": n, "steps": steps}).estimate() for n, steps in [("1", "1000000"), ("3", "2000000")]
    )
    assert large.core_seconds == pytest.approx(6 * small.core_seconds, rel=0.01)
    assert large.checkpoint_seconds == large.core_seconds


@pytest.mark.parametrize(
    ("otherwise", "rest", "resumes"),
    [
        ("run 0", "restart 10 r.*\nrun 1000 upto", True),
        ("run 0", "restart 10 r.*\nrun $(1000-step)", True),
        ("write_restart r.10", "run 1000\nwrite_restart end", True),
        ("run 0", "restart 10 r.*\nrun 1000", False),
        ("run 0", "run 1000\nwrite_restart r.10", False),
    ],
)
def test_a_script_is_resumed_only_if_it_would_end_at_the_same_step(own, otherwise, rest, resumes):
    text = f'if "$(is_file(r.10))" then "read_restart r.10" else "{otherwise}"\n{rest}'
    assert bool(script(own(text)).scan().resumes) == resumes


def test_bulk_files_are_dumps_and_periodic_restart_files_alone(own, tmp_path):
    calculation = script(
        own(MELT + "dump 1 all atom 5 a.*\nrestart 5 r\nrun 5\nwrite_data a.data\nwrite_restart r.end")
    )
    run(calculation, tmp_path / "1")
    bulk_files = {path.name for pattern in calculation.bulk_files for path in (tmp_path / "1").glob(pattern)}
    assert bulk_files == {"a.0", "a.5", "r.5", "hexworks.final.bin"}
