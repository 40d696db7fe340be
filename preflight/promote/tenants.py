"""Other services on the GPU, which a promotion must leave healthy and running."""

from pathlib import Path

import anyio

from ..config.deployment import Tenant
from ..config.endpoint import Endpoint
from ..config.file import Config
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..wire.client import Client
from ..wire.commands import CommandError, run_command

_POLL_S = 0.25
_HEALTH_TIMEOUT_S = 5
_COMMAND_TIMEOUT_S = 30


class Tenants:
    def __init__(self, config: Config) -> None:
        self.names = list(config.sections.tenants)
        self._tenants = config.sections.tenants
        self._folder: Path = config.path.parent
        self._started: dict[str, str] = {}
        self._lapses: dict[str, str] = {}

    async def record(self) -> list[Finding]:
        """Note when each tenant started. One that is unhealthy now could not show harm later."""
        findings = []
        for name, tenant in self._tenants.items():
            if trouble := await _trouble(tenant):
                findings.append(finding("tenant-unhealthy", f"{name}: {trouble}"))
            try:
                self._started[name] = await self._start_time(tenant)
            except CommandError as error:
                findings.append(finding("tenant-unread", f"{name}: {error.describe()}"))
        return findings

    async def watch(self) -> None:
        """Poll until cancelled."""
        async with anyio.create_task_group() as group:
            for name in self._tenants:
                group.start_soon(self._watch_one, name)

    async def review(self) -> list[Finding]:
        """Report what has gone wrong since `record`."""
        findings = []
        for name, tenant in self._tenants.items():
            try:
                if (started := await self._start_time(tenant)) != self._started[name]:
                    times = f"it had started at {self._started[name]!r}, and now at {started!r}"
                    findings.append(finding("tenant-restarted", f"{name}: {times}"))
            except CommandError as error:
                findings.append(finding("tenant-unread", f"{name}: {error.describe()}"))
            if trouble := await _trouble(tenant) or self._lapses.get(name):
                findings.append(finding("tenant-disturbed", f"{name}: {trouble}"))
        return findings

    async def _watch_one(self, name: str) -> None:
        while not (trouble := await _trouble(self._tenants[name])):
            await anyio.sleep(_POLL_S)
        self._lapses[name] = f"for a time, {trouble}"

    async def _start_time(self, tenant: Tenant) -> str:
        if tenant.started_command is None:
            return ""
        said = await run_command(tenant.started_command, self._folder, _COMMAND_TIMEOUT_S)
        if not said.strip():
            raise CommandError(f"{tenant.started_command[0]} printed nothing")
        return said.strip()[:200]


async def _trouble(tenant: Tenant) -> str | None:
    client = Client(Endpoint(base_url=tenant.health_url.partition("?")[0]))
    page = await client.fetch(tenant.health_url, timeout=_HEALTH_TIMEOUT_S)
    if page.status in tenant.statuses:
        return None
    if page.status is None and page.failure:
        return page.failure.message
    return f"its health URL answered {page.status}"
