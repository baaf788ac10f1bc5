import pytest
from typer.testing import CliRunner

from breastcad_node.cli.main import app


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["jobs", "list"], None, "cannot read a job table"),
        (["jobs", "list"], b"not a database" * 100, "the job table cannot be used"),
        (["jobs", "list", "--config", "absent.toml"], None, "absent.toml"),
    ],
)
def test_a_problem_is_one_plain_line(tmp_path, monkeypatch, arguments, content, message):
    monkeypatch.chdir(tmp_path)
    if content:
        (tmp_path / "data").mkdir()
        (tmp_path / "data" / "jobs.sqlite").write_bytes(content)
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert message in line
    assert (tmp_path / "data").exists() == bool(content)


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_an_empty_table(database, spool):
    runner = CliRunner(env={"BREASTCAD_DATA_DIR": str(spool.root)})
    assert runner.invoke(app, ["jobs", "list"]).stdout == "No jobs.\n"
    assert runner.invoke(app, ["jobs", "list", "--json"]).stdout == "[]\n"
    assert runner.invoke(app, ["jobs", "show", "7"]).stderr == "Error: there is no job 7\n"
