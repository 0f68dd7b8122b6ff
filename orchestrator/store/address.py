"""launchpad.yaml: which MongoDB to use."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import unquote

from pydantic import Field, SecretStr

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.validation import InputPath, Strict, read_yaml, validate

PASSWORD_VARIABLE = "HEXWORKS_DB_PASSWORD"


class Address(Strict):
    """The keys of launchpad.yaml. Without `host` or `uri`, the workspace runs its own MongoDB."""

    name: str | None = Field(None, pattern=r"^[\w-]{1,60}$")
    """The database. By default the one in the URI, or else `hexworks`."""
    listen: str = Field("127.0.0.1", pattern=r"^[\w.-]+$")
    """Embedded only: an address or host name of this machine that compute nodes can reach."""
    host: SecretStr | None = None
    """A server of your own: a host name, or a URI."""
    uri: SecretStr | None = None
    """A mongodb:// or mongodb+srv:// URI."""
    port: int | None = Field(None, ge=1, le=65535)
    """27017 for your own server, and a free one for the embedded server."""
    username: str | None = None
    """The user to sign in as."""
    password_file: InputPath | None = None
    """A file that holds the password. $HEXWORKS_DB_PASSWORD works too."""
    password: SecretStr | None = None
    """The password itself. Keep such a file out of version control."""
    authsource: str | None = None
    """The database that knows the user. As in FireWorks, it is `name` unless a URI is given."""
    tls: bool = False
    """Encrypt the connection, and check the server's certificate."""
    tls_ca_file: InputPath | None = None
    """The certificate authority to trust. It turns `tls` on."""
    mongoclient_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Further options for pymongo's MongoClient."""
    # FireWorks' own launchpad files have these keys. They are accepted so that such a file works as it is.
    uri_mode: bool = False
    logdir: str | None = None
    strm_lvl: str | None = None
    user_indices: list[Any] = Field(default_factory=list)
    wf_user_indices: list[Any] = Field(default_factory=list)

    @classmethod
    def of(cls, workspace: Workspace) -> Address:
        """Read the workspace's launchpad.yaml."""
        path = workspace.root / "launchpad.yaml"
        data = read_yaml(path)
        # YAML would read 0123 or 1e5 as a number, and so change the password.
        if any(str(key).lower() == "password" and not isinstance(value, str | None) for key, value in data.items()):
            raise InputError(f"{path}: password: put it in quotes")
        address = validate(cls, data, path, [workspace.root])
        if address.host and address.uri:
            raise InputError(f"{path}: give `host` or `uri`, not both")
        if address.embedded and (address.username or address.password or address.password_file or address.tls):
            raise InputError(f"{path}: a user, password or TLS needs the `host` or `uri` of your server")
        return address

    @property
    def embedded(self) -> bool:
        """Whether the workspace runs its own server."""
        return not (self.host or self.uri)

    def external(self) -> tuple[str, dict[str, Any]]:
        """The database's name and MongoClient's arguments. The `host` among them holds no secret."""
        secret = self.host or self.uri
        host = secret.get_secret_value().strip() if secret else ""
        options: dict[str, Any] = {"host": host, "port": self.port, "username": self.username}
        password = self.password.get_secret_value() if self.password else None
        name = self.name
        if self.uri or not re.fullmatch(r"[\w.:,\[\]-]+", host):
            parts = re.fullmatch(r"(mongodb(?:\+srv)?://)(?:([^:]*)(?::(.*))?@)?([^@/?]+)/?([\w-]*)(\?[^@]*)?", host)
            # Without a host, `user:password` would pass for `host:port`.
            if not parts or not re.fullmatch(r"(?:(?:\[[\da-fA-F:]+\]|[\w.%-]+)(?::\d{1,5})?(?:,|$))+", parts[4]):
                raise InputError("launchpad.yaml: the URI should look like mongodb://user:password@host:port/database")
            scheme, user, given, hosts, database, query = parts.groups()
            options["host"] = f"{scheme}{hosts}/{database}{query or ''}"
            options["username"] = unquote(user) if user else self.username
            password, name = unquote(given) if given else password, name or database
        elif not self.authsource:
            options["authSource"] = name or "hexworks"
        if self.password_file:
            password = self.password_file.read_text().rstrip("\r\n")
        options |= {"password": password or os.environ.get(PASSWORD_VARIABLE)} if options["username"] else {}
        options |= {"authSource": self.authsource} if self.authsource else {}
        options |= {"tls": True} if self.tls or self.tls_ca_file else {}
        options |= {"tlsCAFile": str(self.tls_ca_file)} if self.tls_ca_file else {}
        return name or "hexworks", {**options, **self.mongoclient_kwargs}
