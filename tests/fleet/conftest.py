import os
import subprocess
import uuid

import pytest
from rig import Project


@pytest.fixture(params=["sqlite", "postgres"])
def project(request, tmp_path):
    """A project folder with a new ledger, on each store."""
    database = str(tmp_path / "project/.ledger/runtime_state.db")
    if request.param == "postgres":
        server, name = os.environ["TEST_POSTGRES"], f"fleet_{uuid.uuid4().hex}"
        subprocess.run(["psql", server, "-qc", f"CREATE DATABASE {name}"], check=True)
        database = f"{server.rsplit('/', 1)[0]}/{name}"
    with Project(tmp_path / "project", LEDGER_DB=database) as project:
        yield project


@pytest.fixture
def local(tmp_path):
    """For what does not depend on the store."""
    with Project(tmp_path / "project") as project:
        yield project
