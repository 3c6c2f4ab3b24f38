"""Assembles the release bundle from built binaries. scripts/dist runs this, with helm on PATH."""

import argparse
import hashlib
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ("elbow", "elbow-relay")
CHECKSUMS = "SHA256SUMS"
ELF_MACHINES = {0x3E: "x86_64", 0xB7: "arm64"}

# The template is edited as text, which keeps its layout and CloudFormation's tags.
BUILT_FROM_SOURCE = re.compile(
    r"    Metadata:\n"
    r"      BuildMethod: rust-cargolambda\n"
    r"      BuildProperties: \{Binary: (?P<binary>[\w-]+)\}\n"
    r"(?P<before>    Properties:\n(?:      .*\n)*?      CodeUri: ).*"
)
ARCHITECTURE_CHOICE = re.compile(
    r"(?P<before>\n  Architecture:\n(?:    .*\n)*?    Default: ).*"
    r"(?P<between>\n(?:    .*\n)*?    AllowedValues: ).*"
)


class BundleError(Exception):
    """Why no bundle can be made."""


def architecture_of(binary: Path) -> str:
    """Lambda's name for the processor that `binary` was built for."""
    with binary.open("rb") as file:
        header = file.read(20)
    machine = int.from_bytes(header[18:], "little")
    if not header.startswith(b"\x7fELF") or machine not in ELF_MACHINES:
        raise BundleError(f"{binary} is not a Linux binary for x86_64 or arm64")
    return ELF_MACHINES[machine]


def common_architecture(binaries: list[Path]) -> str:
    found = {architecture_of(binary): binary.name for binary in binaries}
    if len(found) > 1:
        raise BundleError(", but ".join(f"{name} is for {each}" for each, name in found.items()))
    return next(iter(found))


def prebuilt_template(source: str, architecture: str) -> str:
    """Points each function at its zip, and allows only the architecture that the zips run on."""
    text, functions = BUILT_FROM_SOURCE.subn(r"\g<before>functions/\g<binary>.zip", source)
    text, choices = ARCHITECTURE_CHOICE.subn(
        rf"\g<before>{architecture}\g<between>[{architecture}]", text
    )
    if functions != source.count("CodeUri:") or choices != 1:
        raise BundleError("template.yaml no longer matches the patterns in scripts/assemble.py")
    return text


def zip_function(binary: Path, destination: Path) -> None:
    """The zip has no timestamp, so a function that has not changed is not deployed again."""
    entry = zipfile.ZipInfo("bootstrap")
    entry.external_attr = (stat.S_IFREG | 0o755) << 16
    with zipfile.ZipFile(destination, "w") as archive:
        archive.writestr(entry, binary.read_bytes(), zipfile.ZIP_DEFLATED)


def write_checksums(bundle: Path) -> None:
    lines = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(bundle)}\n"
        for path in sorted(bundle.rglob("*"))
        if path.is_file()
    ]
    (bundle / CHECKSUMS).write_text("".join(lines))


def assemble(binaries: Path, bundle: Path) -> str:
    """Makes the directory `bundle`, and returns its architecture."""
    source = (ROOT / "template.yaml").read_text()
    functions = [match["binary"] for match in BUILT_FROM_SOURCE.finditer(source)]
    architecture = common_architecture([binaries / name for name in (*functions, *PROGRAMS)])

    (bundle / "functions").mkdir(parents=True)
    for name in functions:
        zip_function(binaries / name, bundle / "functions" / f"{name}.zip")
    (bundle / "template.yaml").write_text(prebuilt_template(source, architecture))
    (bundle / "bin").mkdir()
    for name in PROGRAMS:
        shutil.copyfile(binaries / name, bundle / "bin" / name).chmod(0o755)
    subprocess.run(
        ["helm", "package", ROOT / "relay/chart", "--destination", bundle],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    shutil.copyfile(ROOT / "LICENSE", bundle / "LICENSE")
    write_checksums(bundle)
    return architecture


def check_replaceable(out: Path) -> None:
    """Only an earlier bundle is ever deleted: every file must be one that its checksums name."""
    checksums = out / CHECKSUMS
    lines = checksums.read_text().splitlines() if checksums.is_file() else []
    listed = {out / line.partition("  ")[2] for line in lines}
    ours = listed | {checksums} if out / "template.yaml" in listed else set()
    for path in (out, *out.rglob("*")):
        if path.is_file() and path not in ours:
            raise BundleError(f"will not replace {out}: {path} is not part of a bundle")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="where the functions, CLI and relay were built")
    parser.add_argument("out", type=Path, help="the bundle's directory")
    arguments = parser.parse_args()
    out: Path = arguments.out.resolve()
    try:
        check_replaceable(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}-") as staging:
            architecture = assemble(arguments.binaries, Path(staging, "new"))
            if out.exists():
                out.rename(Path(staging, "old"))
            Path(staging, "new").rename(out)
    except (BundleError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    print(f"{out} holds the bundle for {architecture}")


if __name__ == "__main__":
    main()
