"""`culvert cert`, judged by OpenSSL's own tool and by running proxies."""

import json
import shlex
import stat
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from certificates import EXPIRY, standalone
from common import ECHO_PORT, echoes
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from traffic import Traffic

from lab import Lab, pki, wait_until
from lab.proxy import ADMIN_PORT
from lab.volume import Volume

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

# These are the commands that the manual of 0.1.0 gave.
BY_HAND = """
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
openssl req -x509 $key -days 3650 -subj /O=mesh -keyout root.key -out root.pem
openssl req -x509 $key -days 90 -subj /O=mesh/OU=machines -CA root.pem -CAkey root.key \
  -addext basicConstraints=critical,CA:false -addext keyUsage=critical,digitalSignature \
  -addext extendedKeyUsage=serverAuth,clientAuth \
  -addext subjectAltName=URI:spiffe://cluster.local/ns/default/sa/web -keyout web.key -out web.pem
"""


class Folder:
    """The directory in which an operator keeps the root."""

    def __init__(self, path: Path, program: str) -> None:
        path.mkdir()
        self.path, self._program = path, Path(program).resolve()

    def run(self, *command: str | Path) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            command, cwd=self.path, capture_output=True, text=True, umask=0, check=False
        )

    def attempt(self, arguments: str) -> "subprocess.CompletedProcess[str]":
        return self.run(self._program, "cert", *shlex.split(arguments))

    def cert(self, arguments: str) -> str:
        done = self.attempt(arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def contents(self) -> dict[str, str]:
        return {file.name: file.read_text() for file in self.path.iterdir()}

    def leaf(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate((self.path / f"{name}.pem").read_bytes())

    def days_left(self, name: str) -> int:
        end = self.leaf(name).not_valid_after.replace(tzinfo=UTC)
        return round((end - datetime.now(UTC)) / timedelta(days=1))

    def verifies(self, name: str, root: str = "root", *options: str) -> bool:
        command = ["openssl", "verify", *options, "-CAfile", f"{root}.pem", "-untrusted"]
        return all(
            self.run(*command, f"{name}.pem", "-purpose", purpose, f"{name}.pem").returncode == 0
            for purpose in ("sslclient", "sslserver")
        )


@pytest.fixture
def folder(tmp_path: Path, programs: tuple[str, ...]) -> Folder:
    return Folder(tmp_path / "mesh", programs[0])


def test_it_makes_a_root_and_leaves_whose_keys_are_private(folder: Folder) -> None:
    folder.cert("root")
    said = json.loads(folder.cert("issue web db --json"))["certificates"]
    folder.cert("issue pay --namespace shop --service-account=till --trust-domain a.b --days 7")

    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.path.iterdir()}
    names = ("root", "web", "db", "pay")
    assert modes == {f"{n}.key": 0o600 for n in names} | {f"{n}.pem": 0o644 for n in names}
    assert [folder.days_left(name) for name in names] == [3650, 90, 90, 7]
    assert all(folder.verifies(name, "root", "-x509_strict") for name in names[1:])
    assert pki.uri_names(folder.leaf("pay")) == ["spiffe://a.b/ns/shop/sa/till"]
    assert pki.uri_names(folder.leaf("db")) == ["spiffe://cluster.local/ns/default/sa/db"]
    assert (said[1]["name"], said[1]["key"]) == (pki.uri_names(folder.leaf("db"))[0], "db.key")


def test_it_renews_a_leaf_that_was_made_by_hand(folder: Folder) -> None:
    assert folder.run("sh", "-ec", BY_HAND).returncode == 0
    (folder.path / "web.pem").rename(folder.path / "kept.pem")
    (folder.path / "web.pem").symlink_to("kept.pem")
    (folder.path / "kept.pem").chmod(0o640)
    old, key = folder.leaf("web"), folder.contents()["web.key"]

    folder.cert("renew web.pem")

    new = folder.leaf("kept")
    assert new.serial_number != old.serial_number
    form = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    assert new.public_key().public_bytes(*form) == old.public_key().public_bytes(*form)
    assert (pki.uri_names(new), folder.days_left("web")) == (pki.uri_names(old), 90)
    assert folder.verifies("web")
    assert folder.contents()["web.key"] == key
    assert stat.S_IMODE((folder.path / "web.pem").stat().st_mode) == 0o640


def test_a_leaf_keeps_its_lifetime_but_never_outlives_its_issuer(folder: Folder) -> None:
    folder.cert("root --days 30")
    folder.cert("root next")
    folder.cert("issue brief --days 7")
    assert "when its issuer expires" in folder.cert("issue web")
    assert folder.days_left("web") == 30

    folder.cert("renew web brief --root next --from root")

    assert (folder.days_left("web"), folder.days_left("brief")) == (90, 7)
    assert (folder.verifies("web", "next"), folder.verifies("web")) == (True, False)


def test_an_intermediate_signs_and_an_expired_leaf_is_renewed(folder: Folder) -> None:
    signer = pki.Authority("issuer", pki.Authority())
    lapsed = signer.issue("spiffe://a/ns/b/sa/c", lifetime=-pki.DAY)
    files = {"root.pem": signer.root, "ca.pem": signer.root + signer.certificate}
    for name, text in (files | {"ca.key": signer.key, "c.pem": "".join(lapsed.chain)}).items():
        (folder.path / name).write_text(text)

    folder.cert("issue web --root ca")
    folder.cert("renew c --root ca")

    assert folder.verifies("web")
    assert folder.verifies("c")


@pytest.mark.parametrize("kind", ["rsa:2048", "ed25519"])
def test_a_root_may_have_another_kind_of_key(folder: Folder, kind: str) -> None:
    made = f"openssl req -x509 -newkey {kind} -noenc -subj /O=mesh -keyout root.key -out root.pem"
    assert folder.run(*made.split()).returncode == 0
    folder.cert("issue web")
    assert folder.verifies("web")


def test_a_mistake_is_named_and_changes_no_file(folder: Folder) -> None:
    for arguments in ("root", "root other", "issue web db", "issue stranger --root other"):
        folder.cert(arguments)
    files, lapsed = folder.contents(), pki.Authority(lifetime=-60)
    for name, text in {
        "lone.key": files["web.key"],
        "both.pem": files["web.pem"] + files["web.key"],
        "mixed.pem": files["root.pem"],
        "mixed.key": files["other.key"],
        "lapsed.pem": lapsed.root,
        "lapsed.key": lapsed.key,
    }.items():
        (folder.path / name).write_text(text)
    before = folder.contents()

    for arguments, cause in {
        "": "expected root, issue or renew",
        "isue web": 'not "isue"',
        "issue": "needs a NAME",
        "root": "root.key exists",
        "issue root": "root.key exists",
        "issue new web": "web.key exists",
        "issue lone": "lone.key exists",
        "issue both": "both.pem exists",
        "issue new absent/new": "cannot write absent/new.key: No such file",
        "issue 'my app'": "is no identity",
        "issue new --days 0": '--days "0"',
        "issue new --root absent": "make it with culvert cert root",
        "issue new --root web": "not a CA's",
        "issue new --root mixed": "does not belong to the private key",
        "issue new --root lapsed": "expired at",
        "renew web --namespace shop": "does not take --namespace",
        "renew web root": "root.pem: it is a CA's",
        "renew web absent": "absent.pem: No such file",
        "renew web stranger": "another root",
        "renew both": "holds a key",
    }.items():
        done = folder.attempt(arguments)
        assert (done.returncode, done.stdout, cause in done.stderr) == (1, "", True), done.stderr
        assert folder.contents() == before, arguments


def test_the_manuals_rotations_lose_no_connection(lab: Lab, folder: Folder) -> None:
    web, db = machines = [lab.pod(name, publish=False) for name in ("web", "db")]
    volumes = {pod.name: Volume(lab.directory / pod.name.upper()) for pod in machines}

    def copy(name: str, *roots: str) -> None:
        files = folder.contents()
        bundle = "".join(files[f"{root}.pem"] for root in roots)
        volumes[name].update(chain=files[f"{name}.pem"], key=files[f"{name}.key"], roots=bundle)

    def roll_out(*roots: str) -> None:
        def has_taken(name: str) -> bool:
            end = folder.leaf(name).not_valid_after.replace(tzinfo=UTC).timestamp()
            status = json.loads(proxies[name].http(ADMIN_PORT, "/status")[1])
            return (proxies[name].metrics().total(EXPIRY), len(status["roots"])) == (
                end,
                len(roots),
            )

        for name in volumes:
            copy(name, *roots)
        wait_until(lambda: all(map(has_taken, volumes)), "the new files")

    folder.cert("root")
    folder.cert("issue web db")
    for name in volumes:
        copy(name, "root")
    proxies = {pod.name: standalone(lab, pod, volumes[pod.name], *machines) for pod in machines}
    db.serve(ECHO_PORT)

    with Traffic(web, db.at(ECHO_PORT)):
        folder.cert("renew web db --days 100")
        folder.cert("root root2")
        roll_out("root", "root2")
        folder.cert("renew web db --root root2 --from root --days 110")
        roll_out("root", "root2")
        roll_out("root2")
    assert echoes(web, db.at(ECHO_PORT))
