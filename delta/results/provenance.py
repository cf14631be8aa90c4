"""Where a run's results came from, as text that can travel with them."""

import json
from datetime import UTC, datetime

from delta.results.run import read_state
from delta.results.snapshot import RunSnapshot
from delta.storage.ledger import count_fates, format_counts


def provenance(stored: RunSnapshot) -> dict[str, str]:
    record, state = stored.record, read_state(stored.store, stored.run_id)
    header = record.header
    return {
        "run_id": stored.run_id,
        **({} if header.shot is None else {"shot": str(header.shot)}),
        "source": header.source,
        "started": datetime.fromtimestamp(record.started, UTC).isoformat(timespec="seconds"),
        "status": f"{state.status}: {state.reason}" if state.reason else state.status,
        "ledger": format_counts(count_fates(stored.entries.values(), record.n_chunks)),
        "format_version": str(record.version),
        "software": json.dumps(record.software),
        "config": json.dumps(record.config),
        "source_attributes": json.dumps(header.attributes),
        "bad_channels": json.dumps(stored.faults(stored.entries)),
    }
