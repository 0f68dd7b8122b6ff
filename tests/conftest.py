import json
import os
import uuid

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"
for variable in ("HEXWORKS_WORKSPACE", "FW_CONFIG_FILE", "HEXWORKS_DB_PASSWORD"):
    os.environ.pop(variable, None)

import pytest  # noqa: E402

from orchestrator.host.workspace import Workspace  # noqa: E402
from orchestrator.store import database  # noqa: E402

pytest.register_assert_rewrite("tests.support")
from tests.support import Lab  # noqa: E402


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """MongoClient's arguments for one real mongod, which most workspaces name as their own server."""
    owner = Lab(tmp_path_factory.mktemp("server"))
    yield database.connection(Workspace(owner.root))[1]
    owner.close()


@pytest.fixture(scope="session")
def make_lab(server, tmp_path_factory):
    def make():
        lab = Lab(tmp_path_factory.mktemp("lab"))
        address = {key: server[key] for key in ("host", "port", "username", "password")}
        (lab.root / "launchpad.yaml").write_text(
            json.dumps({**address, "authsource": "admin", "name": uuid.uuid4().hex})
        )
        return lab

    return make


@pytest.fixture
def lab(make_lab):
    yield (made := make_lab())
    made.close()


@pytest.fixture
def embedded_lab(tmp_path):
    yield (made := Lab(tmp_path / "own server"))
    made.close()
