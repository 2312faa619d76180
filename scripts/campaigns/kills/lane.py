"""One route to one store: runs job after job, and kills each attempt until its share is dealt."""

import contextlib
import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import clients
import tool_ledger
from audit import audit
from losses import Provider, Proxy
from processes import Attempt, Service, kill, serving

#: How often in a row an attempt may be told to try again.
MAX_REFUSALS = 20


@dataclass(frozen=True)
class Route:
    interface: str
    through_service: bool

    def __str__(self) -> str:
        return self.interface + (" through a service" if self.through_service and self.interface != "HTTP" else "")

    def victims(self) -> list[str]:
        return ["client", "all", *["sidecar"] * (self.interface != "HTTP"), *["service"] * self.through_service]


@dataclass
class Lane:
    route: Route
    db: str
    token: str
    folder: Path
    dice: random.Random
    service: Service | None = None
    tally: Counter[str] = field(default_factory=Counter)
    #: Running means: seconds until an attempt's first execution, and from one to the next.
    paces: list[float] = field(default_factory=lambda: [0.02, 0.002])

    def carry_out(self, share: int) -> tuple[Counter[str], list[str]]:
        (self.folder / ".ledger").mkdir(parents=True)
        os.chdir(self.folder)
        for name, text in clients.FILES.items():
            Path(name).write_text(text)
        Path("losses").touch()
        jobs, faults = [], []
        with self.servers():
            try:
                while self.tally["kills"] < share:
                    jobs.append(f"{self.folder.name}-job{len(jobs)}")
                    self.complete(jobs[-1], share)
            except (AssertionError, TimeoutError) as fault:
                faults.append(f"{jobs[-1]}: {fault}")
        self.tally.update(Path("losses").read_text().splitlines())
        with tool_ledger.Ledger(self.db) as ledger:
            steps = clients.steps_of(self.route.interface)
            faults += [f"{job}: {fault}" for job in jobs for fault in audit(ledger, job, steps, self.tally)]
        return self.tally, faults

    @contextlib.contextmanager
    def servers(self) -> Iterator[None]:
        """Starts them, and names them to the clients."""
        with contextlib.ExitStack() as started:
            os.environ["PROVIDER"] = started.enter_context(serving(Provider(self.dice.random())))
            os.environ.update(LEDGER_DB=self.db, LEDGER_TOKEN=self.token)
            if self.route.through_service:
                self.service = Service(self.db)
                started.callback(self.service.kill)
                proxy = Proxy(self.dice.random(), self.service.address)
                os.environ["LEDGER_DB"] = started.enter_context(serving(proxy))
            yield

    def complete(self, job: str, share: int) -> None:
        for kind in ("effects", "acks", "failures"):
            Path(f"{job}.{kind}").touch()
        refusals = 0
        while True:
            attempt = Attempt(lambda: clients.BY_INTERFACE[self.route.interface](job))
            try:
                hurt = self.harass(attempt, share)
                status = attempt.finish()
            except BaseException:
                attempt.kill_all()
                raise
            if status == 0:
                return
            refusals = 0 if hurt else refusals + 1
            must_retry = status == clients.EXIT_TRY_AGAIN or clients.LOST in attempt.output
            excused = hurt or (must_retry and refusals < MAX_REFUSALS)
            assert excused, f"a client that was not killed exited with {status}: {attempt.output!r}"

    def harass(self, attempt: Attempt, share: int) -> bool:
        """Kills until the client is hit, which is returned. A client must outlive its service."""
        starting = True
        while self.tally["kills"] < share:
            victim = self.dice.choice(self.route.victims())
            self.await_moment(attempt, starting)
            starting = False
            if attempt.ended:
                break
            if self.strike(attempt, victim):
                self.tally.update(["kills", victim])
                if victim != "service":
                    return True
        return False

    def await_moment(self, attempt: Attempt, starting: bool) -> None:
        """Anywhere in the start, the resume and the replays; or anywhere after one of the next executions."""
        executions, fraction = self.dice.choice([0, 1, 1, 2]), self.dice.random()
        for number in range(executions):
            began, pace = time.monotonic(), int(number > 0)
            attempt.await_executions(1)
            if starting or number > 0:
                self.paces[pace] += (time.monotonic() - began - self.paces[pace]) / 8
        attempt.let_run(fraction * self.paces[int(executions > 0)])

    def strike(self, attempt: Attempt, victim: str) -> bool:
        if victim == "client":
            return kill(attempt.pid)
        if victim == "sidecar":
            return attempt.kill_sidecar()
        hit = victim == "service" or attempt.kill_all()
        if self.service and hit:
            assert self.service.kill(), "the service had died by itself"
            self.service.start()
        return hit
