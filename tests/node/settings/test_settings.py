import re
import tomllib
from typing import get_args

import pytest
from pydantic import BaseModel

from breastcad.core.findings import OperatingPoint
from breastcad_node.reporting.outcome import DEFAULT_FORMATS, ResultFormat
from breastcad_node.settings import (
    AnalysisSettings,
    Destination,
    Hl7Receiver,
    RoutingRule,
    Settings,
    SettingsError,
    Source,
    Webhook,
    load_settings,
    read_settings_template,
)
from tests.support.environment import ROOT

DESTINATION = (
    '[[destinations]]\nname = "pacs"\nae_title = "PACS"\nhost = "127.0.0.1"\nport = 11113\n'
)
MINIMAL_FILE = f"""
data_dir = "data"
[listener]
port = 11112
quiet_seconds = 1
[web]
port = 18080
{DESTINATION}"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "node.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "node.toml")

    return load


def test_minimal_file_uses_the_defaults(load, tmp_path):
    settings = load(MINIMAL_FILE)
    assert settings.data_dir == tmp_path / "data"
    assert (str(settings.listener.host), settings.listener.ae_title) == ("127.0.0.1", "BREASTCAD")
    assert (settings.listener.quiet_seconds, settings.web.port) == (1, 18080)
    assert settings.formats == settings.destinations[0].formats == DEFAULT_FORMATS
    assert settings.listener.is_sender_allowed(ae_title="ANYTHING", address="127.0.0.1")
    assert not settings.listener.is_sender_allowed(ae_title="ANYTHING", address="192.0.2.1")


def test_byte_order_mark_and_crlf_are_accepted(load):
    assert load(MINIMAL_FILE.replace("\n", "\r\n"), "utf-8-sig") == load(MINIMAL_FILE)


def test_variables_override_the_file_key_by_key(load, monkeypatch):
    monkeypatch.setenv("BREASTCAD_LISTENER__PORT", "104")
    monkeypatch.setenv("BREASTCAD_DATA_DIR", "/srv/breastcad")
    monkeypatch.setenv(
        "BREASTCAD_DESTINATIONS",
        '[{"name": "v", "ae_title": "V", "host": "v", "port": 1, "formats": ["gsps"]}]',
    )
    settings = load(MINIMAL_FILE)
    assert (settings.listener.port, settings.listener.quiet_seconds) == (104, 1)
    assert (str(settings.data_dir), settings.formats) == ("/srv/breastcad", {ResultFormat.GSPS})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datadir = 'x'", "datadir: unknown setting"),
        ("_env_prefix = 'x'", "_env_prefix: unknown setting"),
        ("[listener]\nprot = 1", "listener.prot: unknown setting"),
        (DESTINATION + "format = []", "destinations.0.format: unknown setting"),
        (DESTINATION + "formats = ['pdf']", "destinations.0.formats.0"),
        (DESTINATION + "url = 'http://127.0.0.1/'", "destinations.0"),
        (DESTINATION + "rules = []", "destinations.0.rules"),
        (DESTINATION + "rules = [{ bands = ['high'] }]", "destinations.0.rules.0.bands.0"),
        (DESTINATION + "[[webhooks]]\nname = 'pacs'\nurl = 'http://127.0.0.1/'", "webhooks"),
        (
            "[[webhooks]]\nname = 'ris'\nurl = 'http://127.0.0.1/'\nsecret = 'a'",
            "webhooks.0.secret",
        ),
        ("[[sources]]\nname = 'archive'\nhost = '127.0.0.1'", "sources.0"),
        (DESTINATION + "formats = []", "destinations.0.formats"),
        (DESTINATION * 2, "more than one destination is named pacs"),
        ("[listener]\nhost = '0.0.0.0'", "needs a list of allowed_senders"),
        ("[listener]\nae_title = 'SEVENTEEN_LETTERS'", "listener.ae_title"),
        ("[listener]\nae_title = 'A\\B'", "listener.ae_title"),
        ("[listener]\nquiet_seconds = -1", "listener.quiet_seconds"),
        ("[listener]\nport = 70000", "listener.port"),
        ("[web]\nhost = '0.0.0.0'", "needs a certificate"),
        ("[listener.tls]\ncertificate = 'c'\nkey = 'k'", "listener.tls.trusted"),
        (DESTINATION + "tls.key = 'k'", "both certificate and key"),
        ("[schedule]\nwindow = '22:00-06:00'", "five fields"),
        ("[schedule]\nwindow = '0 25 * * *'", "schedule.window.*hour"),
        ("[storage]\nretention_days = -1", "storage.retention_days"),
        ("[analysis]\noperating_point = 'eager'", "'specific', 'balanced' or 'sensitive'"),
        ("port = = 1", "line 1"),
        ("[storage]\nretention_days = false", 'storage.retention_days: false .* "forever"'),
        ("[schedule]\nskip_after_days = false", "schedule.skip_after_days: false .* omit"),
        ("[storage]\nretention_days = 'off'", "storage.retention_days.*'forever', not 'off'"),
        ("[listener]\nport = true", "listener.port: true"),
        ("[listener]\nport = 104.5", "listener.port: .*, not 104.5"),
        ("[web]\nhost = 0\nplain_http = true", "web.host: 0 is not an IP address"),
        ("data_dir = '$HOME/x'", r"data_dir: \$HOME is not expanded"),
        ("data_dir = '/srv/${SITE}/x'", r"data_dir: \$\{SITE\} is not expanded"),
        ("[analysis]\nbundle = '%APPDATA%/x'", "analysis.bundle: %APPDATA% is not expanded"),
        ("database_url = 'sqlite:///$HOME/x'", r"database_url: \$HOME is not expanded"),
        ("data_dir = ''", "data_dir: '' is blank"),
        ("data_dir = '~no-such-user/x'", "data_dir: .* unknown home directory"),
    ],
)
def test_error_names_the_invalid_key(load, text, message):
    with pytest.raises(SettingsError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("BREASTCAD_LISTENER_PORT", "BREASTCAD_LISTENER_PORT: unknown setting"),
        ("BREASTCAD_DATA_DIR__X", "BREASTCAD_DATA_DIR__X: unknown setting"),
        ("BREASTCAD_LISTENER__PROT", "listener.prot: unknown setting"),
        ("BREASTCAD_DESTINATIONS", "destinations"),
        ("BREASTCAD_DESTINATIONS__0__PORT", "unknown setting"),
        ("BREASTCAD_WEB_PORT", "BREASTCAD_WEB_PORT: unknown setting"),
        ("BREASTCAD_STORAGE__RETENTION_DAYS", "storage.retention_days"),
    ],
)
def test_error_names_the_invalid_variable(monkeypatch, name, message):
    monkeypatch.setenv(name, "x")
    with pytest.raises(SettingsError, match=message):
        load_settings()


def test_a_listed_sender_needs_both_its_title_and_its_address(load):
    listener = load(
        "[listener]\nhost = '::'\nallowed_senders = [{ae_title = 'MG1', address = '192.0.2.0/28'}]"
    ).listener
    assert listener.is_sender_allowed(ae_title="MG1", address="192.0.2.7")
    assert listener.is_sender_allowed(ae_title="MG1", address="::ffff:192.0.2.7")
    assert not listener.is_sender_allowed(ae_title="MG1", address="192.0.2.77")
    assert not listener.is_sender_allowed(ae_title="MG2", address="192.0.2.7")


def test_every_operating_point_can_be_chosen():
    names = get_args(AnalysisSettings.model_fields["operating_point"].annotation)
    assert [OperatingPoint[name.upper()] for name in names] == list(OperatingPoint)


def test_utf_16_file_is_refused_with_the_cause(load):
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        load(MINIMAL_FILE, "utf-16")


def test_no_key_reads_a_boolean_as_a_number(load):
    keys = [
        f"{table}.{key}"
        for table, section in Settings()
        if isinstance(section, BaseModel)
        for key, value in section
        if not isinstance(value, bool)
    ]
    assert "storage.reserve_gb" in keys
    for key in keys:
        with pytest.raises(SettingsError, match=f"{key}: false is not a valid value"):
            load(f"{key} = false")


def test_error_never_quotes_a_secret(load):
    with pytest.raises(SettingsError, match=r"oidc\.client_secret") as error:
        load("database_url = 987654\nweb.oidc.client_secret = 987654")
    assert "987654" not in str(error.value)


def test_home_directory_is_expanded(load, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load("data_dir = '~/share$'").data_dir == tmp_path / "home" / "share$"


def test_kubernetes_service_variables_are_ignored(monkeypatch):
    expected = load_settings()
    for service in ("BREASTCAD", "BREASTCAD_WEB"):
        for suffix, value in {
            "SERVICE_HOST": "192.0.2.1",
            "SERVICE_PORT": "11112",
            "SERVICE_PORT_DICOM_TLS": "2762",
            "PORT": "tcp://192.0.2.1:11112",
            "PORT_11112_TCP": "tcp://192.0.2.1:11112",
            "PORT_11112_TCP_ADDR": "192.0.2.1",
        }.items():
            monkeypatch.setenv(f"{service}_{suffix}", value)
    assert load_settings() == expected


def test_template_has_every_key_with_its_default():
    def parse_uncommented(paragraphs):
        return tomllib.loads(re.sub(r"(?m)^#(?! \w)", "", "\n".join(paragraphs)))

    paragraphs = read_settings_template().split("\n\n")
    all_values = parse_uncommented(paragraphs)
    Settings(**all_values)
    assert all_values.keys() == Settings.model_fields.keys()
    assert set().union(*all_values["destinations"]) == Destination.model_fields.keys()
    for name, section in Settings():
        if isinstance(section, BaseModel):
            assert all_values[name].keys() == type(section).model_fields.keys()
    defaults = parse_uncommented(re.sub(r"(?is)for example:.*", "", each) for each in paragraphs)
    assert Settings(**defaults) == Settings()


def test_settings_page_has_every_key_and_its_examples_load(load, monkeypatch):
    page = (ROOT / "docs" / "settings.md").read_text()
    sections = [type(value) for _, value in Settings() if isinstance(value, BaseModel)]
    keys = {
        key
        for model in (*sections, Settings, Destination, Webhook, Hl7Receiver, Source, RoutingRule)
        for key in model.model_fields
    }
    assert {key for key in keys if not re.search(rf"`\[*{key}]*`", page)} == set()

    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        assert load(example).destinations
    for name, value in re.findall(r"(?m)^(BREASTCAD_\w+)='?(.*?)'?$", page):
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert (settings.listener.port, settings.destinations[0].name) == (104, "pacs")
