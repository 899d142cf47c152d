"""The whole server over a backend of a test's own."""

from tokenwire.core.backend import Status
from tokenwire.dialects.base import Options
from tokenwire.server.catalog import Catalog
from tokenwire.server.http.guard import Access
from tokenwire.server.service import Lifespan, Service
from tokenwire.server.targets import LocalTarget


def app_over(backend, **options):
    target = LocalTarget(backend.name, backend, lambda: Status(None, 0, 0, 0, 0))
    return Service(Catalog([target], {}), Options(**options), Lifespan(), Access(open_to_all=True))
