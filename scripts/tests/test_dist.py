"""The bundle that scripts/dist assembles. scripts/lint-packaging runs this."""

# ruff: noqa: ANN001, ANN002, ANN201

import hashlib
import os
import subprocess
import tarfile
import zipfile

import pytest
import yaml
from stand_ins import FUNCTIONS, PROGRAMS, ROOT, stand_in, write_stand_ins

CHART = "elbow-relay-{version}.tgz".format(
    **yaml.safe_load((ROOT / "relay/chart/Chart.yaml").read_text())
)


def dist(*arguments, cwd=None):
    command = [ROOT / "scripts/dist", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def assemble(directory, architecture="x86_64"):
    write_stand_ins(directory / "built here", architecture)
    result = dist("--from", "built here", "--out", "the bundle", cwd=directory)
    assert result.returncode == 0, result.stderr
    return directory / "the bundle"


def files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def template(directory):
    return yaml.load((directory / "template.yaml").read_text(), yaml.BaseLoader)


@pytest.fixture
def bundle(tmp_path):
    return assemble(tmp_path)


def test_every_file_is_there_with_its_checksum(bundle):
    contents = files(bundle)
    sums = dict(line.split("  ")[::-1] for line in contents.pop("SHA256SUMS").decode().splitlines())
    assert set(contents) == {
        "LICENSE",
        "template.yaml",
        CHART,
        *(f"bin/{name}" for name in PROGRAMS),
        *(f"functions/{name}.zip" for name in FUNCTIONS),
    }
    assert sums == {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}


def test_each_binary_is_in_its_place_and_executable(bundle):
    for name in FUNCTIONS:
        with zipfile.ZipFile(bundle / f"functions/{name}.zip") as archive:
            (entry,) = archive.infolist()
            assert (entry.filename, entry.external_attr >> 16) == ("bootstrap", 0o100755)
            assert archive.read(entry) == stand_in(name, "x86_64")
    for name in PROGRAMS:
        assert (bundle / "bin" / name).read_bytes() == stand_in(name, "x86_64")
        assert os.access(bundle / "bin" / name, os.X_OK)


@pytest.mark.parametrize("architecture", ["x86_64", "arm64"])
def test_the_template_differs_only_in_code_and_architecture(tmp_path, architecture):
    expected = template(ROOT)
    expected["Parameters"]["Architecture"].update(
        Default=architecture, AllowedValues=[architecture]
    )
    for resource in expected["Resources"].values():
        if resource["Type"] == "AWS::Serverless::Function":
            binary = resource.pop("Metadata")["BuildProperties"]["Binary"]
            resource["Properties"]["CodeUri"] = f"functions/{binary}.zip"
    assert template(assemble(tmp_path, architecture)) == expected


def test_the_chart_is_packaged_without_its_tests(bundle):
    with tarfile.open(bundle / CHART) as archive:
        names = archive.getnames()
    assert "elbow-relay/templates/deployment.yaml" in names
    assert "elbow-relay/crds/targetgroupbindings.yaml" in names
    assert "elbow-relay/crds/ingressclassparams.yaml" in names
    assert not [name for name in names if "/tests/" in name]


def test_assembling_again_replaces_the_bundle_with_the_same_zips(tmp_path, bundle):
    before = files(bundle / "functions")
    binaries = write_stand_ins(tmp_path / "again")
    for binary in binaries.iterdir():
        os.utime(binary, (1e9, 1e9))
    (binaries / "elbow").write_bytes(stand_in("newer", "x86_64"))
    assert dist("--from", binaries, "--out", bundle).returncode == 0
    assert (bundle / "bin/elbow").read_bytes() == stand_in("newer", "x86_64")
    assert files(bundle / "functions") == before


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        (None, "No such file"),
        (b"#!/bin/sh\n", "is not a Linux binary"),
        (stand_in("sweep", "arm64"), "sweep is for arm64"),
    ],
)
def test_a_wrong_binary_leaves_the_last_bundle_alone(tmp_path, bundle, sweep, message):
    binaries = write_stand_ins(tmp_path / "wrong")
    if sweep:
        (binaries / "sweep").write_bytes(sweep)
    else:
        (binaries / "sweep").unlink()
    before = files(tmp_path)
    result = dist("--from", binaries, "--out", bundle)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert message in result.stderr
    assert files(tmp_path) == before


@pytest.mark.parametrize("out", ["the bundle", "built here", "built here/sweep"])
def test_someones_files_are_never_replaced(tmp_path, bundle, out):
    (bundle / "samconfig.toml").write_text("version = 0.1\n")
    before = files(tmp_path)
    result = dist("--from", "built here", "--out", out, cwd=tmp_path)
    assert result.returncode == 1
    assert "is not part of a bundle" in result.stderr
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "arguments", [["--arch", "riscv"], ["--out"], ["arm64"], ["--arch", "arm64", "--from", "."]]
)
def test_wrong_arguments_get_the_usage(arguments):
    result = dist(*arguments)
    assert result.returncode == 2
    assert result.stderr.startswith("usage: ")
