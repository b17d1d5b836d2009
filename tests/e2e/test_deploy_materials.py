"""The bill of materials, compared with what the loader and Debian's own records say."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pytest

pytestmark = [pytest.mark.one_engine, pytest.mark.culvert_only]

_GENERATOR = Path(__file__).resolve().parents[2] / "scripts/sbom.sh"
_BILL = "usr/share/doc/culvert/culvert.cdx.json"
_PROGRAM = "usr/bin/culvert"


def _output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _versions(bill: dict[str, Any], *uses: str) -> dict[str, str]:
    return {
        each["name"]: each["version"]
        for each in bill["components"]
        if each["properties"][0]["value"] in uses
    }


def _loaded_here(program: Path) -> dict[str, str]:
    """The version of each package from which this machine's loader takes a library."""
    libraries = re.findall(r"=> (?:/usr)?(/\S+)", _output("ldd", program))
    owners = _output("dpkg-query", "--search", *(f"*{path}" for path in libraries))
    listing = _output("dpkg-query", "--show", *set(re.findall(r"^(\S+): ", owners, re.M)))
    return dict(re.findall(r"^([^:\t]+)\S*\t(.*)", listing, re.M))


def _assert_describes(bill: dict[str, Any], program: Path) -> None:
    assert (bill["bomFormat"], bill["specVersion"]) == ("CycloneDX", "1.5")
    (build_id,) = bill["metadata"]["component"]["properties"]
    assert f"Build ID: {build_id['value']}\n" in _output("readelf", "--notes", program)
    for each in bill["components"]:
        assert unquote(each["purl"]).startswith(f"pkg:deb/debian/{each['name']}@{each['version']}?")
    # No library of these is ever loaded.
    compiled_in = " ".join(_versions(bill, "compiled-in"))
    assert "libboost" in compiled_in
    assert "nlohmann-json" in compiled_in
    assert "gtest" not in compiled_in


def test_the_bill_lists_what_the_program_loads_and_what_is_compiled_in(
    programs: tuple[str, ...],
) -> None:
    program = Path(programs[0]).absolute()

    bill = json.loads(_output(_GENERATOR, program))

    _assert_describes(bill, program)
    assert _versions(bill, "loaded") == _loaded_here(program)
    assert bill["metadata"]["component"]["version"] in _output(program, "version").split()


def test_no_bill_is_made_for_a_program_without_line_tables() -> None:
    result = subprocess.run([_GENERATOR, "/bin/true"], capture_output=True, text=True, check=False)

    assert (result.returncode, result.stdout) == (1, "")
    assert "has no line tables" in result.stderr


@pytest.mark.needs("deb")
def test_the_package_carries_its_bill(peers: dict[str, Path], tmp_path: Path) -> None:
    _output("dpkg-deb", "--extract", peers["deb"], tmp_path)

    bill = json.loads((tmp_path / _BILL).read_text())

    _assert_describes(bill, tmp_path / _PROGRAM)
    assert _versions(bill, "loaded") == _loaded_here(tmp_path / _PROGRAM)


@pytest.mark.needs("image")
def test_the_image_carries_its_bill(peers: dict[str, Path]) -> None:
    root = peers["image"]
    records = "".join(file.read_text() for file in (root / "var/lib/dpkg/status.d").iterdir())
    names, versions = (re.findall(f"^{key}: (.*)", records, re.M) for key in ("Package", "Version"))

    bill = json.loads((root / _BILL).read_text())

    _assert_describes(bill, root / _PROGRAM)
    assert _versions(bill, "loaded", "shipped") == dict(zip(names, versions, strict=True))
