import stat

import pymongo
import pytest

from orchestrator.host.workspace import Workspace
from orchestrator.store import database
from tests.support import SELFTEST

SECRET = "s3cr3t-Pa55"


def test_the_embedded_database_needs_its_private_password_and_keeps_its_data(embedded_lab):
    lab = embedded_lab
    lab("add", SELFTEST)
    _, options = database.connection(Workspace(lab.root))
    assert options["host"] == "127.0.0.1"
    assert stat.S_IMODE((lab.root / ".hexworks").stat().st_mode) == 0o700
    with pymongo.MongoClient(options["host"], options["port"]) as stranger:
        with pytest.raises(pymongo.errors.OperationFailure):
            stranger.hexworks.campaigns.find_one()
        with pytest.raises(pymongo.errors.OperationFailure):
            stranger.admin.command("createUser", "intruder", pwd="x", roles=["root"])
    shown = lab("env").stdout + lab("db", "start").stdout + " ".join(lab.server.process("mongod").cmdline())
    assert options["password"] not in shown + lab.server.log.read_text()
    lab("db", "stop")
    assert not lab.server.process("mongod")
    assert lab.json("status", "--json")[0]["name"] == "selftest"


def test_a_uri_and_a_password_file_reach_the_server_for_stock_tools_too(lab, server):
    (lab.root / "secret").write_text(server["password"] + "\n")
    uri = f"mongodb://hexworks@127.0.0.1:{server['port']}/by_uri?authSource=admin"
    (lab.root / "launchpad.yaml").write_text(f"URI: {uri}\npassword_file: secret\n")
    lab.stock(f"lpad add {SELFTEST}")
    assert lab.db.name == "by_uri"
    assert lab.json("status", "--json")[0]["step"] == "Plan"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host: 127.0.0.1\nport: {port}\nusername: hexworks\npassword: {secret}", "refused the user name or password"),
        ("uri: mongodb://hexworks:{secret}@127.0.0.1:{port}/x", "refused the user name or password"),
        ("host: mongodb://hexworks:{secret}@/:@127.0.0.1:{port}/x\nuri_mode: true", "refused the user name"),
        ("uri: mongodb://hexworks:{secret}@127.0.0.1:{port}/x?nonsense=1", "nonsense"),
        ("uri: mongo://hexworks:{secret}@127.0.0.1:{port}", "should look like"),
        ("uri: mongodb://hexworks:{secret}", "should look like"),
        ("host: 127.0.0.1\npassword: [{secret}", "not valid YAML"),
        ("host: 127.0.0.1\npasword: {secret}", "did you mean 'password'"),
    ],
)
def test_a_wrong_address_gives_a_clear_error_without_the_password(lab, server, text, message):
    (lab.root / "launchpad.yaml").write_text(text.format(secret=SECRET, port=server["port"]))
    done = lab("status", status=2)
    assert message in done.stderr
    assert SECRET not in done.stdout + done.stderr


def test_a_database_from_a_newer_release_is_left_alone(lab):
    lab.db.meta.update_one({"_id": "format"}, {"$set": {"format": 99}})
    assert "newer hexworks" in lab("add", SELFTEST, status=2).stderr
    assert lab.db.campaigns.count_documents({}) == 0
