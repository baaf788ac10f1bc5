"""Independent DICOM validators. Each function returns its errors, without false positives."""

import re
import subprocess
from pathlib import Path

from tests.support.environment import find_program, report_missing_program

PIXELMED = Path("/usr/share/java/pixelmed.jar")
# The JDK's own XSLT processor takes minutes to compile PixelMed's 6 MB stylesheet.
SAXON = Path("/usr/share/java/Saxon-HE.jar")

_DSRDUMP_FALSE_POSITIVES = (
    "Check for template constraints not yet supported",
    "The VR checker does not support this Specific Character Set",
)
_PIXELMED_FALSE_POSITIVES = re.compile(
    # It expects the letter n in an operating point's units, where the standard means the maximum.
    r'CAD Operating Point"\): Incorrect units - expected \(\{[01]:n\}.* found \(\{[01]:3\}'
    # It expects CONTAINS below a breast composition, and itself rejects that relationship there.
    r"|Template 4007 BreastComposition/\[Row 1\].*expected CONTAINS.* found HAS PROPERTIES"
)
_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Xmx3g",
)


def _run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def run_dciodvfy(path):
    """Validate attributes against the IOD."""
    lines = _run_command(find_program("dciodvfy"), path).stderr.splitlines()
    assert lines, "dciodvfy did not name the kind of object"
    return [line for line in lines if "Error" in line]


def run_dsrdump(path):
    """Validate an SR's relationships. Warnings count, as a dangling reference is one."""
    process = _run_command(find_program("dsrdump"), "+Pc", "+Pn", path)
    assert process.returncode == 0, process.stderr
    lines = process.stderr.splitlines()
    return [line for line in lines if not any(text in line for text in _DSRDUMP_FALSE_POSITIVES)]


def run_dcmpschk(path):
    """Validate a presentation state. Unlike the standard, this requires a patient's name."""
    process = _run_command(find_program("dcmpschk"), path)
    output = process.stdout + process.stderr
    return [] if "Test passed" in output else output.splitlines()


def run_pixelmed(paths):
    """Validate SRs against their templates, and return the errors by path."""
    for package, path in {"libpixelmed-java": PIXELMED, "libsaxonhe-java": SAXON}.items():
        if not path.exists():
            report_missing_program(package)
    program = Path(__file__).with_name("ValidateReports.java")
    process = _run_command(
        find_program("java"), *_JAVA_OPTIONS, "-cp", f"{PIXELMED}:{SAXON}", program, *paths
    )
    assert process.returncode == 0, process.stderr
    errors = {}
    for path, output in zip(paths, process.stdout.split("\f")[:-1], strict=True):
        assert "Found Root Template" in output, output
        errors[path] = [
            line
            for line in output.splitlines()
            if ("Error:" in line or "illegal relationship" in line)
            and not _PIXELMED_FALSE_POSITIVES.search(line)
        ]
    return errors
