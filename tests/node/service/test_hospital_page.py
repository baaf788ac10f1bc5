"""docs/hospital.md from shadow mode to going live, with Orthanc as the archive and the PACS."""

import json
import re
import shlex
from datetime import date

from typer.testing import CliRunner

from breastcad_node.cli.main import app
from tests.peers.ris import run_http_server, run_mllp_server
from tests.support.environment import ROOT
from tests.support.node_process import NodeProcess
from tests.support.orders import create_order

PAGE = (ROOT / "docs" / "hospital.md").read_text()


def run_commands(heading, node):
    """Run the shell examples of the section `heading`, and return what they print."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", section))
    output = ""
    for line in script.replace("2027-01-01", date.today().isoformat()).splitlines():
        arguments = [*shlex.split(line)[1:], "--config", str(node.config)]
        result = CliRunner().invoke(app, arguments, input="a long password\n")
        assert result.exit_code == 0, result.output
        output += result.stdout
    return output


def test_from_shadow_mode_to_going_live(tmp_path, orthanc, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prior, shadowed, live = create_order(StudyDate="20260102"), create_order("low"), create_order()
    orthanc.store(prior)
    (tmp_path / "cases.csv").write_text(f"accession_number\n{prior[0].AccessionNumber}\nA404\n")
    with run_mllp_server() as ris, run_http_server() as hook:
        settings = "".join(re.findall(r"(?s)```toml\n(.*?)```", PAGE))
        for pattern, replacement in {
            r"192\.0\.2\.\d+": "127.0.0.1",
            '"ARCHIVE"|"PACS"': '"ORTHANC"',
            "port = 104\n": f"port = {orthanc.dicom_port}\n",
            "port = 2575\n": f"port = {ris.port}\n",
            r"https://[\w.]+": f"http://127.0.0.1:{hook.port}",
        }.items():
            settings = re.sub(pattern, replacement, settings)
        with NodeProcess(tmp_path, [], settings=[settings]) as node:
            node.push(shadowed)
            assert "shadow mode" in node.wait_until_finished(shadowed)[0]["reason"]
            output = run_commands("Fetch studies from the archive", node)
            assert (
                "not found: accession 'A404'\nFetched: 1. Already here: 0. Not found: 1." in output
            )
            assert "Fetched: 0. Already here: 1. Not found: 6. Failed: 0." in output
            node.wait_until_finished(prior)
            output = run_commands("Choose where results go", node)
            assert re.search("ris +no .*shadow mode.*rule 1 matches", output)
            assert re.search("pacs +no .*more than 30 days old", output)
            assert (ris.messages, hook.requests) == ([], [])

            node.stop()
            node.config.write_text(node.config.read_text().replace("shadow_mode = true", ""))
            node.start()
            node.push(live)
            node.wait_until_finished(live)
            assert "queued for reanalysis: 2." in run_commands("Try a new bundle", node)
            for exam in (prior, shadowed, live):
                assert [job["state"] for job in node.wait_until_finished(exam)] == ["done"] * 2
            assert "router can log in" in run_commands("Send studies by DICOMweb", node)

    result_counts = [
        len(orthanc.find_instances(StudyInstanceUID=exam[0].StudyInstanceUID, Modality="SR"))
        for exam in (prior, shadowed, live)
    ]
    assert result_counts == [0, 3, 6]
    assert [(message["OBR.F3"], message["OBR.F25"]) for message in ris.messages] == [
        (live[0].AccessionNumber, "F"),
        (shadowed[0].AccessionNumber, "F"),
        (live[0].AccessionNumber, "C"),
    ]
    assert [json.loads(request.body)["correction"] for request in hook.requests] == [False, True]
