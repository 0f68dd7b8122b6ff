import json
import uuid
from urllib.parse import quote_plus

import pytest
from fireworks import LaunchPad
from hypothesis import given, settings
from hypothesis import strategies as st
from pymongo import MongoClient

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.address import Address

OLD_KEYS = dict.fromkeys(["ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_pem_passphrase"]) | {"ssl": False}


def forms(server):
    user, password, place = server["username"], server["password"], f"{server['host']}:{server['port']}"
    plain = {key: server[key] for key in ("host", "port", "username", "password")} | {"authsource": "admin"}
    uri = f"mongodb://{user}:{quote_plus(password)}@{place}"
    return {
        "old keys": plain | OLD_KEYS,
        "empty keys": plain | dict.fromkeys(["user_indices", "mongoclient_kwargs", "uri_mode", "logdir"]),
        "another tool's key": plain | {"collection": "tasks"},
        "list of hosts": plain | {"host": [place]},
        "source in the uri": {"host": f"{uri}/forms?authSource=admin", "uri_mode": True, "authsource": "forms"},
        "default source": {"host": uri, "uri_mode": True, "authsource": "forms"},
        "@ in an option": {"host": f"{uri}/?appName=me@lab", "uri_mode": True},
        "client's options": {
            "host": place,
            "uri_mode": True,
            "mongoclient_kwargs": {"username": user, "password": password},
        },
    }


@pytest.mark.parametrize("form", forms(dict.fromkeys(["username", "password", "host", "port"], "")))
def test_a_file_with_which_fireworks_connects_reaches_the_same_database(tmp_path, server, form):
    file = tmp_path / "launchpad.yaml"
    file.write_text(json.dumps(forms(server)[form] | {"name": uuid.uuid4().hex}))
    stock = LaunchPad.from_file(str(file))
    stock.db.marks.insert_one({"_id": form})
    stock.connection.close()
    store = Store.open(Workspace(tmp_path))
    assert store.db.marks.find_one({"_id": form})
    store.close()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.text("@/:?%&#=+ é1a", max_size=6), st.sampled_from(["mongodb", "mongodb+srv"]))
def test_any_password_is_read_from_a_uri_and_kept_out_of_the_host(middle, scheme):
    password = f"s3cr{middle}3t"
    uri = f"{scheme}://me:{quote_plus(password)}@db.invalid/x?tlsCertificateKeyFilePassword=s3cr&w=1"
    name, options = Address(host=uri).external()
    assert (name, options["host"], options["password"]) == ("x", f"{scheme}://db.invalid/x?w=1", password)
    assert options["tlsCertificateKeyFilePassword"] == "s3cr"


@pytest.mark.parametrize("password", ["12/s3cr3t", "s3cr3t@x", "s3cr3t%zz", "12?s3cr3t", "s3cr3t/?a=b", "12?s3cr3t=b"])
def test_a_password_that_was_not_encoded_never_ends_up_in_the_host(password):
    options = Address(host=f"mongodb://me:{password}@127.0.0.1:27/x").external()[1]
    assert (options["host"], options["password"]) == ("mongodb://127.0.0.1:27/x", password)


def test_the_old_ssl_keys_turn_encryption_on():
    options = Address(host="127.0.0.1", ssl=True).external()[1]
    with MongoClient(**options, connect=False) as client:
        assert client.options.pool_options._ssl_context is not None
    with pytest.raises(InputError, match="ssl_keyfile"):
        Address(host="127.0.0.1", ssl=True, ssl_certfile="a.pem", ssl_keyfile="a.key").external()
