"""launchpad.yaml: which MongoDB to use."""

import difflib
import logging
import os
import re
import warnings
from typing import Any
from urllib.parse import quote_plus

from pydantic import Field, SecretStr
from pymongo.errors import PyMongoError
from pymongo.uri_parser import parse_uri

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.validation import InputPath, Strict, read_yaml, validate

PASSWORD_VARIABLE = "HEXWORKS_DB_PASSWORD"
LOOPBACK = "127.0.0.1"
_SECRET_OPTION = re.compile("password|authMechanismProperties", re.IGNORECASE)


class Address(Strict):
    """The keys of launchpad.yaml. Without `host` or `uri`, the workspace runs its own MongoDB."""

    name: str | None = Field(None, pattern=r'^[^/\\. "$]{1,63}$')
    """The database. By default the one in the URI, or else `hexworks`."""
    listen: str = Field(LOOPBACK, pattern=r"^[\w.-]+$")
    """Embedded only: an address or host name of this machine that compute nodes can reach. It turns TLS on."""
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
    uri_mode: bool | None = None
    ssl: bool = False
    ssl_ca_certs: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    ssl_pem_passphrase: SecretStr | None = None
    logdir: str | None = None
    strm_lvl: str | None = None
    user_indices: list[Any] = Field(default_factory=list)
    wf_user_indices: list[Any] = Field(default_factory=list)

    @classmethod
    def of(cls, workspace: Workspace) -> Address:
        """Read the workspace's launchpad.yaml."""
        path = workspace.root / "launchpad.yaml"
        data = {key: value for key, value in read_yaml(path).items() if value is not None}
        if isinstance(data.get("host"), list):
            data["host"] = ",".join(map(str, data["host"]))
        if "host" in data:
            # FireWorks passes over keys that it does not know. One that looks like a slip of the pen is refused.
            for key in list(data):
                if not difflib.get_close_matches(str(key).strip().lower(), cls.model_fields, cutoff=0.8):
                    logging.getLogger(__name__).warning("%s: the key %.30r is not used", path, key)
                    del data[key]
        # YAML would read 0123 or 1e5 as a number, and so change the password.
        if any(str(key).lower() == "password" and not isinstance(value, str) for key, value in data.items()):
            raise InputError(f"{path}: password: put it in quotes")
        address = validate(cls, data, path, [workspace.root])
        if address.host and address.uri:
            raise InputError(f"{path}: give `host` or `uri`, not both")
        secure = (address.username, address.password, address.password_file, address.tls, address.ssl)
        if address.embedded and any(secure):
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
        password = self.password.get_secret_value() if self.password else None
        options: dict[str, Any] = {"host": host, "port": self.port, "username": self.username, "password": password}
        name, source = self.name, self.authsource
        if self.uri or not re.fullmatch(r"[\w.:,\[\]-]+", host):
            database, given = _split_uri(host)
            name, options = name or database, options | given
            # FireWorks saves an `authsource` in every file, but in URI mode it does not use it.
            if self.uri_mode and ("username" in given or "authsource=" in host.lower()):
                source = None
            elif self.uri_mode is False and "authsource=" not in host.lower():
                source = source or name
        elif self.uri_mode and not self.username:
            source = None
        else:
            source = source or name or "hexworks"
        if self.password_file:
            options["password"] = self.password_file.read_text().rstrip("\r\n")
        password = options.pop("password") or os.environ.get(PASSWORD_VARIABLE)
        options |= {"password": password} if options["username"] else {}
        options |= {"authSource": source} if source else {}
        return name or "hexworks", {**options, **self._tls_options(), **self.mongoclient_kwargs}

    def _tls_options(self) -> dict[str, Any]:
        if not (self.tls or self.tls_ca_file or self.ssl):
            return {}
        if self.ssl_keyfile not in (None, self.ssl_certfile):
            raise InputError("launchpad.yaml: ssl_keyfile: pymongo needs the key inside ssl_certfile; join the two")
        files = {"tlsCAFile": self.tls_ca_file or self.ssl_ca_certs, "tlsCertificateKeyFile": self.ssl_certfile}
        options: dict[str, Any] = {key: os.path.expanduser(path) for key, path in files.items() if path}
        if self.ssl_pem_passphrase:
            options["tlsCertificateKeyFilePassword"] = self.ssl_pem_passphrase.get_secret_value()
        return {"tls": True, **options}


def _split_uri(uri: str) -> tuple[str | None, dict[str, Any]]:
    """The database in a URI, and MongoClient's arguments, in which the secrets stand apart from `host`."""
    scheme, _, rest = uri.partition("://")
    credentials, at, place = rest.rpartition("@")
    user, colon, password = credentials.partition(":")
    # The second form is for a password whose @, / or % was not percent-encoded.
    for text in (rest, f"{quote_plus(user)}{colon}{quote_plus(password)}{at}{place}"):
        address, _, query = text.partition("?")
        try:
            # Given mongodb+srv, the parser would look the name up. Options before an @ may be part of a password.
            with warnings.catch_warnings(action="ignore"):
                parsed = parse_uri(f"{scheme.removesuffix('+srv')}://{text}", validate="@" in query)
        except PyMongoError, ValueError:  # Their messages may quote the password.
            continue
        if "@" in address.partition("/")[2]:
            continue
        secret = {key: value for key, value in parsed["options"].items() if _SECRET_OPTION.search(key)}
        public = "&".join(each for each in re.split("[&;]", query) if not _SECRET_OPTION.search(each.partition("=")[0]))
        hosts, _, path = address.rpartition("@")[2].partition("/")
        given = {key: parsed[key] for key in ("username", "password") if parsed[key]}
        return parsed["database"], {"host": f"{scheme}://{hosts}/{path}?{public}".rstrip("?"), **given, **secret}
    raise InputError("launchpad.yaml: the URI should look like mongodb://user:password@host:port/database")
