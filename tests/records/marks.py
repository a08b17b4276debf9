"""Decorators that give a test its `record`."""

import pytest

from tests.support import BACKENDS

from . import RECORDS


def for_records(names=RECORDS):
    return pytest.mark.parametrize("record", [RECORDS[name] for name in names], ids=list(names))


def for_records_with(field, among=RECORDS):
    return for_records([name for name in among if getattr(RECORDS[name], field)])


def for_all_records(chosen):
    """Those not `chosen` are slow."""
    records = [
        pytest.param(record, id=name, marks=[] if name in chosen else [pytest.mark.slow])
        for name, record in RECORDS.items()
    ]
    return pytest.mark.parametrize("record", records)


def everywhere(quick=(), **chosen):
    """Gives a test each `record` on each `backend`. Those not `chosen` for a back end are slow.

    `quick` names operators on the first back end that is given.
    """

    def marks(name, backend):
        if name in quick and backend == next(iter(chosen)):
            return [pytest.mark.quick]
        return [] if name in chosen.get(backend, ()) else [pytest.mark.slow]

    pairs = [
        pytest.param(record, backend, id=f"{name}-{backend}", marks=marks(name, backend))
        for name, record in RECORDS.items()
        for backend in BACKENDS
    ]
    return pytest.mark.parametrize(("record", "backend"), pairs, indirect=["backend"])
