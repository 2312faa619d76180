"""The `ledger` fixture, which pytest finds once this package is installed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from ._ledger import Ledger, default_ledger


@pytest.fixture
def ledger(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[Ledger]:
    """An empty ledger under the project's policy. It is the default one for this test, and for its subprocesses."""
    policy = _home().with_name("ledger.toml")
    if policy.exists() and not os.environ.get("LEDGER_POLICY"):
        monkeypatch.setenv("LEDGER_POLICY", str(policy))
    monkeypatch.setenv("LEDGER_HOME", str(tmp_path_factory.mktemp("ledger") / ".ledger"))
    for name in ("LEDGER_DB", "LEDGER_TOKEN", "LEDGER_RUN_ID"):
        monkeypatch.delenv(name, raising=False)
    with default_ledger() as empty:
        yield empty


def _home() -> Path:
    """The home that the project would use without this fixture."""
    if named := os.environ.get("LEDGER_HOME"):
        return Path(os.path.abspath(named))
    homes = [folder / ".ledger" for folder in (Path.cwd(), *Path.cwd().parents)]
    return next((home for home in homes if home.is_dir() and home.stat().st_uid == os.geteuid()), homes[0])
