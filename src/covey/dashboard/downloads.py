"""The files that pages offer."""

import csv
import io
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from covey.client import value_store
from covey.client.value_store import ValueStore
from covey.core.operations import RunRequest
from covey.dashboard.visit import Visit
from covey.federations.ops import read as federation_ops
from covey.studies import tabular
from covey.studies.study import Study
from covey.wording.cells import spreadsheet_cell


def trials(visit: Visit) -> Response:
    study = Study(visit.session, visit.given(RunRequest).run)
    header, rows = tabular.table(study._spec(), study.trials())
    text = io.StringIO()
    csv.writer(text).writerows(map(spreadsheet_cell, row) for row in [header, *rows])
    # Without the byte-order mark, Excel reads the file in a legacy encoding.
    return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers=_saved_as(f"{study.name}.csv"))


def model(visit: Visit) -> Response:
    from covey.federations.workers.models import file_of

    request = visit.given(federation_ops.Model)
    whole, store = visit.call(federation_ops.whole, request), ValueStore(visit.session, request.run)
    stored = file_of(store, whole)
    parts = map(bytes, value_store.checked_parts(store, stored))
    headers = {**_saved_as(f"{request.run}-{whole.number}.safetensors"), "content-length": str(stored.size)}
    return StreamingResponse(parts, media_type="application/octet-stream", headers=headers)


def _saved_as(name: str) -> dict[str, str]:
    return {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
