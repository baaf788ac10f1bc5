"""The links, commands and options in every page of the documentation exist."""

import re
import shlex

import pytest
from typer.main import get_command

from breastcad_node.cli.main import app
from tests.support.environment import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

_CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# At the start of a command line or a substitution, or after a path or a variable assignment.
_COMMAND = re.compile(
    r"(?:^ *(?:\w+=\S+ +)*|\$\(|[|;&] +|bin/)breastcad +([^|;&)>#\n]*)", re.MULTILINE
)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", _CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_inline_code(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", _CODE_BLOCK.sub("", text))]


def list_command_lines(text):
    """Return the arguments of each call of `breastcad` in shell blocks and inline code."""
    blocks = [code for language, code in _CODE_BLOCK.findall(text) if language in ("sh", "bash")]
    snippets = [code.replace("\\\n", " ") for code in (*blocks, *list_inline_code(text))]
    return [shlex.split(line) for code in snippets for line in _COMMAND.findall(code)]


def list_options(command):
    parameters = command.params
    return {"--help", *(name for each in parameters for name in (*each.opts, *each.secondary_opts))}


def list_all_options(command):
    subcommands = getattr(command, "commands", {}).values()
    return list_options(command).union(*map(list_all_options, subcommands))


def find_unknown_words(arguments):
    """Return the subcommands and options among `arguments` that the CLI does not have."""
    command = get_command(app)
    while hasattr(command, "commands") and arguments and re.match("[a-z]", arguments[0]):
        name, *arguments = arguments
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    options = re.findall(r"(?<![\w-])--[\w-]+", " ".join(arguments))
    return [option for option in options if option not in list_options(command)]


@EACH_PAGE
def test_every_link_has_a_target(page):
    for file_name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        assert target.is_file(), file_name
        assert not anchor or anchor in list_anchors(target), f"{file_name}#{anchor}"


@EACH_PAGE
def test_every_command_exists_with_the_options_shown(page):
    lines = list_command_lines(page.read_text())
    assert {shlex.join(line): words for line in lines if (words := find_unknown_words(line))} == {}


@EACH_PAGE
def test_every_option_that_is_named_alone_exists(page):
    text = page.read_text()
    named = {code.split()[0] for code in list_inline_code(text) if re.match("--[a-z]", code)}
    # An option of a benchmark must be in its source, and any other program's in a command here.
    other_code = [code for _, code in _CODE_BLOCK.findall(text)]
    other_code += [code for code in list_inline_code(text) if not code.startswith("--")]
    other_code += [path.read_text() for path in (ROOT / "tests" / "benchmarks").rglob("*.py")]
    shown = set(re.findall(r"--[\w-]+", " ".join(other_code)))
    assert named - list_all_options(get_command(app)) - shown == set()


def test_the_check_finds_unknown_commands_and_options():
    text = "`breastcad jobs lst`\n```sh\nt=$(breastcad users token a --jsn)  # --x\n"
    text += "breastcad --version\n```"
    assert [*map(find_unknown_words, list_command_lines(text))] == [["--jsn"], [], ["lst"]]
