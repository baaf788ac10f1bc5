"""The examples of docs/admin.md, run against a node with the stub analyzer."""

import os
import re
import subprocess

import pytest

from breastcad_node.settings import load_settings
from tests.support.environment import BREASTCAD, ROOT, find_program
from tests.support.node_process import NodeProcess
from tests.support.scanner import PATIENT_ID, create_exam

GUIDE = (ROOT / "docs" / "admin.md").read_text()


def list_code_blocks(language, heading=""):
    """Return the blocks of `language` in the guide, or in its section `heading`."""
    section = GUIDE.partition(f"# {heading}\n")[2].partition("\n#")[0] if heading else GUIDE
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", section)


@pytest.mark.parametrize("block", list_code_blocks("toml"), ids=lambda block: block.split()[0])
def test_each_settings_example_loads(block, tmp_path):
    (path := tmp_path / "breastcad.toml").write_text(block)
    assert load_settings(path) != load_settings(None)


def test_the_shell_examples_run_and_the_tables_name_what_exists(tmp_path, new_pacs):
    find_program("curl")
    (tmp_path / "outcomes.csv").write_text(f"patient_id,outcome\n{PATIENT_ID},malignant\n")
    with NodeProcess(tmp_path, [new_pacs().start().build_destination()]) as node:
        node.push(exam := create_exam())
        node.wait_until_finished(exam)
        headings = ("Users and their roles", "The worklist", "Outcomes", "The API")
        script = "".join(block for each in headings for block in list_code_blocks("sh", each))
        variables = {
            "PATH": f"{BREASTCAD.parent}{os.pathsep}{os.environ['PATH']}",
            "BREASTCAD_CONFIG": str(node.config),
            "no_proxy": "127.0.0.1",
        }
        output = subprocess.run(
            ["bash", "-ec", script.replace("http://127.0.0.1:8080", str(node.web.base_url))],
            input="a long password\n",
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        metric_names = set(
            re.findall(r"(?m)^# TYPE breastcad_(\w+)", node.web.get("/metrics").text)
        )
    assert "bob can log in as viewer" in output
    assert re.search(rf"{PATIENT_ID} .* elevated +87", output)
    assert "Studies matched: 1" in output
    assert '"exam_band":"elevated"' in output
    metric_table = GUIDE.partition("| Metric, after `breastcad_`")[2].partition("\n\n")[0]
    assert set(re.findall(r"(?:^\| |, )`(\w+)", metric_table, re.MULTILINE)) == metric_names
