"""Describe where a run's results came from, as text that can travel with them."""

import json
from datetime import UTC, datetime

from delta.results.snapshot import RunSnapshot
from delta.storage.ledger import format_counts


def provenance(snapshot: RunSnapshot) -> dict[str, str]:
    """Return a run's origin, state, software and settings, as the attributes of a file."""
    record = snapshot.record
    header = record.header
    health = snapshot.read_health()
    steps = dict(zip(header.channels.names, header.steps, strict=True))
    return {
        "run_id": snapshot.run_id,
        **({} if header.shot is None else {"shot": str(header.shot)}),
        "source": header.source,
        **({"origin": str(record.origin)} if record.origin else {}),
        **({"remarks": "; ".join(header.caveats)} if header.caveats else {}),
        **({"rounding_steps": json.dumps(steps)} if any(header.steps) else {}),
        "started": datetime.fromtimestamp(record.started, UTC).isoformat(timespec="seconds"),
        "status": health.describe(),
        "ledger": format_counts(health.counts),
        "format_version": str(record.version),
        "software": json.dumps(record.software),
        "config": json.dumps(record.config),
        "source_attributes": json.dumps(header.attributes),
        "bad_channels": json.dumps(snapshot.count_faults(snapshot.entries)),
    }
