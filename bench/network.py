"""Hosts as network namespaces, joined by veth. They have no names, so none can be left behind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import NotRun
from .processes import START_SECONDS, Site, run

SUBNET = "192.0.2"


@dataclass(frozen=True)
class Host:
    address: str
    namespace: int  # a descriptor

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Put what the block starts on this host."""
        before = _this_namespace()
        try:
            os.setns(self.namespace)
            yield
        finally:
            os.setns(before)
            os.close(before)


class Network:
    """Lasts as long as the site. Until then the harness is on `front`, which routes for all."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._count = 0
        self.front = self._new_host()
        site.cleanup.enter_context(self.front.entered())
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def add(self) -> Host:
        """A host with a veth of its own to `front`."""
        host, front, link = self._new_host(), self.front.address, f"veth{self._count}"
        namespace = f"/proc/{os.getpid()}/fd/{host.namespace}"
        _ip(
            f"link add {link} type veth peer name eth0 netns {namespace}",
            f"address add {front} peer {host.address} dev {link}",
            f"link set {link} up",
        )
        with host.entered():
            _ip(
                f"address add {host.address} peer {front} dev eth0",
                "link set eth0 up",
                f"route add default via {front}",
            )
        return host

    def _new_host(self) -> Host:
        self._count += 1
        before = _this_namespace()
        try:
            try:
                os.unshare(os.CLONE_NEWNET)
            except OSError as error:
                raise NotRun(f"a network namespace needs CAP_SYS_ADMIN ({error})") from error
            try:
                host = Host(f"{SUBNET}.{self._count}", _this_namespace())
                self._site.cleanup.callback(os.close, host.namespace)
                _ip("link set lo up", f"address add {host.address} dev lo")
            finally:
                os.setns(before)
        finally:
            os.close(before)
        return host


def _this_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _ip(*commands: str) -> None:
    run("ip", "-batch", "-", stdin="\n".join([*commands, ""]).encode(), timeout=START_SECONDS)
