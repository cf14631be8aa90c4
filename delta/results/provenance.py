"""Where a run's results came from, as text that can travel with them."""

import json
from datetime import UTC, datetime

from delta.results.run import state_of
from delta.results.snapshot import Stored
from delta.storage.ledger import count_fates, tally


def provenance(stored: Stored) -> dict[str, str]:
    record, state = stored.record, state_of(stored.store, stored.run_id)
    header = record.header
    return {
        "run_id": stored.run_id,
        **({} if header.shot is None else {"shot": str(header.shot)}),
        "source": header.source,
        "started": datetime.fromtimestamp(record.started, UTC).isoformat(timespec="seconds"),
        "status": f"{state.status}: {state.reason}" if state.reason else state.status,
        "ledger": tally(count_fates(stored.entries.values(), record.n_chunks)),
        "format_version": str(record.version),
        "software": json.dumps(record.software),
        "config": json.dumps(record.config),
        "source_attributes": json.dumps(header.attributes),
        "bad_channels": json.dumps(stored.faults(stored.entries)),
    }
