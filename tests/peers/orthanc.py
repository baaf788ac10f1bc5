"""A real PACS for the tests: Debian's Orthanc, on free ports and in its own directory."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import httpx
from pydicom import dcmread

from tests.support.environment import (
    find_free_port,
    find_program,
    report_missing_program,
    wait_until,
)

DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


@dataclass(frozen=True)
class Orthanc:
    """Send to it at 127.0.0.1:`dicom_port`, calling `ae_title`. `rest` is its REST API."""

    ae_title: str
    dicom_port: int
    rest: httpx.Client

    def store(self, datasets):
        for dataset in datasets:
            dataset.save_as(file := BytesIO(), enforce_file_format=True)
            self.rest.post("/instances", content=file.getvalue()).raise_for_status()

    def register_node(self, port):
        """Set the port at which Orthanc calls BREASTCAD, its modality "sender0"."""
        modality = {"AET": "BREASTCAD", "Host": "127.0.0.1", "Port": port}
        self.rest.put("/modalities/sender0", json=modality).raise_for_status()

    def find_instances(self, **query):
        """Return the stored objects that match, such as `find_instances(Modality="SR")`."""
        request = {"Level": "Instance", "Query": query}
        instance_ids = self.rest.post("/tools/find", json=request).raise_for_status().json()
        return [
            dcmread(BytesIO(self.rest.get(f"/instances/{id}/file").content)) for id in instance_ids
        ]


@contextmanager
def run_orthanc(directory, *, senders=("BREASTCAD",), dicomweb_host=None, sync=False):
    """Start Orthanc, and stop it afterwards.

    It cannot be bound to one address. So it is told to refuse HTTP from other machines, and DICOM
    from all but the `senders`' AE titles on 127.0.0.1. `dicomweb_host` adds DICOMweb at
    /dicom-web, for a viewer served from that host and port.
    """
    directory.mkdir(parents=True, exist_ok=True)
    settings = {
        "StorageDirectory": str(directory / "storage"),
        "SyncStorageArea": sync,
        "HttpPort": find_free_port(),
        "RemoteAccessAllowed": False,
        "OrthancExplorerEnabled": False,
        "WebDavEnabled": False,
        "DicomAet": "ORTHANC",
        "DicomPort": find_free_port(),
        "DicomCheckCalledAet": True,
        "DicomCheckModalityHost": True,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomModalities": {
            f"sender{number}": {"AET": title, "Host": "127.0.0.1", "Port": find_free_port()}
            for number, title in enumerate(senders)
        },
    }
    if dicomweb_host:
        if not DICOMWEB_PLUGIN.exists():
            report_missing_program("orthanc-dicomweb")
        settings["Plugins"] = [str(DICOMWEB_PLUGIN)]
        settings["DicomWeb"] = {
            "Root": "/dicom-web/",
            "Host": dicomweb_host,
            "StudiesMetadata": "Full",
            "SeriesMetadata": "Full",
        }
    configuration, log = directory / "orthanc.json", directory / "orthanc.log"
    configuration.write_text(json.dumps(settings))

    command = [find_program("Orthanc"), f"--logfile={log}", configuration]
    address = f"http://127.0.0.1:{settings['HttpPort']}"
    with (
        subprocess.Popen(command, env={**os.environ, "TCP_NODELAY": "1"}) as process,
        httpx.Client(base_url=address, timeout=120, trust_env=False) as rest,
    ):

        def is_ready():
            assert process.poll() is None, log.read_text()
            try:
                return rest.get("/system").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(is_ready)
            yield Orthanc(settings["DicomAet"], settings["DicomPort"], rest)
        finally:
            process.kill()
