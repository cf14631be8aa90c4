"""Fits a model of novelty to the summaries of stored runs. The command `train` calls this."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace

from delta.analysis.screening import Screen
from delta.analysis.summary import LEVEL, POWER, TRACE
from delta.errors import InputError, StoreError
from delta.model.version import __version__
from delta.results.run import open_run, require_runs, snapshot_of
from delta.results.snapshot import RunSnapshot
from delta.runtime.stop import Stop
from delta.spectral.signal import Floats
from delta.storage import store_at
from delta.triage.features import MIN_NFFT
from delta.triage.novelty import MODEL_VERSION, NoveltyModel, Signals, Training
from delta.triage.scorer import usable_channels

log = logging.getLogger(__name__)

MIN_CHUNKS = 10
MAX_RUNS = 100
MAX_COMPONENTS = 4
CHUNKS_PER_COMPONENT = 50
# This share of the chunks is left out as unusual, or the model would learn the rare events too.
UNUSUAL_SHARE = 0.08
# This is added to each feature's variance, so that a change of 3 % is never a surprise.
MIN_VARIANCE = 1e-3


def train(where: str, run_ids: Sequence[str], stop: Stop) -> NoveltyModel:
    """Fit a model to these runs of a store, or else to the latest that are like its last one."""
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise InputError(
            'train needs scikit-learn: install it, as with the extra "train"'
        ) from None
    with closing(store_at(where)) as store:
        store_name = str(store)
        started = {}
        for run_id in run_ids or require_runs(store, None):
            try:
                started[run_id] = store.record(run_id).started
            except StoreError as error:
                _leave_out(run_id, error, is_named=bool(run_ids))
    signals = None
    shots: dict[str, int | None] = {}
    rows: list[Floats] = []
    for run_id in sorted(started, key=started.__getitem__, reverse=True):
        if len(shots) == MAX_RUNS and not run_ids:
            break
        try:
            with open_run(where, run_id) as run:
                snapshot = snapshot_of(run).with_arrays()
                own = _signals_of(snapshot, signals)
                rows += list(_features_of(snapshot, own, stop))
        except (InputError, StoreError) as error:
            _leave_out(run_id, error, is_named=bool(run_ids))
        else:
            signals, shots[run_id] = own, run.shot
    if signals is None or len(rows) < MIN_CHUNKS:
        raise InputError(
            f"{store_name} has {len(rows)} chunks with a signal to learn from, and {MIN_CHUNKS} "
            "are needed: store more runs without preprocess"
        )
    software = {"delta": __version__, "scikit-learn": version("scikit-learn")}
    training = Training(
        MODEL_VERSION, signals, store_name, list(shots), list(shots.values()), len(rows), software
    )
    return NoveltyModel(training, *_fit(np.array(rows)))


def _leave_out(run_id: str, error: Exception, *, is_named: bool) -> None:
    if is_named:
        raise InputError(f"run {run_id} cannot be learnt from, as {error}: name others") from None
    log.warning("run %s is left out, as %s", run_id, error)


def _signals_of(snapshot: RunSnapshot, earlier: Signals | None) -> Signals:
    """Return the kind of a run's recording, or raise InputError if a model cannot use it."""
    record, settings = snapshot.record, snapshot.settings
    header = record.header
    screen = Screen.of(header, settings.source)
    if settings.preprocess:
        raise InputError("its summary is of filtered samples")
    if record.summary_segmenting.nfft < MIN_NFFT:
        raise InputError(f"its summary has an nfft below {MIN_NFFT}")
    signals = Signals(
        header.channels.names,
        header.timebase.fs,
        header.timebase.chunk_size,
        screen.level_unit,
        replace(settings.stft, nfft=record.summary_segmenting.nfft),
        round(snapshot.summary[TRACE].axis.step * header.timebase.fs),
    )
    if earlier is None:
        return signals
    if mismatch := earlier.mismatch(header, screen):
        raise InputError(f"the later runs have {mismatch}")
    if (signals.stft, signals.block_size) != (earlier.stft, earlier.block_size):
        raise InputError("the later runs have another stft")
    return earlier


def _features_of(snapshot: RunSnapshot, signals: Signals, stop: Stop) -> Iterator[Floats]:
    """Yield the features of each of a run's chunks that has a signal and follows another."""
    timebase, summary = snapshot.timebase, snapshot.summary
    screen = Screen.of(snapshot.record.header, snapshot.settings.source)
    features = signals.features()
    previous = None
    for chunk in snapshot.chunks_with(range(timebase.n_chunks), summary[POWER], summary[TRACE]):
        stop.check()
        n_samples = timebase.chunk(chunk).n_samples
        if 2 * n_samples < signals.chunk_size:
            continue
        trace = snapshot.read(summary[TRACE], chunk)[:, : n_samples // signals.block_size].astype(
            float
        )
        power = snapshot.auto_power(chunk)
        if screen.normalise == "chunk":  # A generator sees the samples before they are normalised.
            power *= np.square(snapshot.read(summary[LEVEL], chunk)[:, :1])
        bad_channels = snapshot.entries[chunk].bad_channels
        is_bad = np.array([name in bad_channels for name in screen.names])
        follows_on = previous == chunk - 1 and timebase.offset(chunk) > 0
        values = features(
            power, trace, usable_channels(trace, is_bad, screen), follows_on=follows_on
        )
        # After a gap, as in a run that triage has thinned out, any change would seem sudden.
        if values is not None and follows_on:
            yield values
        previous = chunk


def _fit(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weights, means and deviations of the mixture that suits the usual rows."""
    from sklearn.mixture import GaussianMixture

    def fitted(rows: Floats, count: int) -> GaussianMixture:
        # Without correlations, a feature that is larger always makes a chunk more novel.
        mixture = GaussianMixture(
            count, covariance_type="diag", reg_covar=MIN_VARIANCE, random_state=0
        )
        return mixture.fit(rows)

    median = np.median(rows, axis=0)
    spread = np.sqrt(np.median(np.square(rows - median), axis=0) + MIN_VARIANCE)
    distances = np.max((rows - median) / spread, axis=1)
    usual = rows[distances <= np.quantile(distances, 1 - UNUSUAL_SHARE)]
    counts = range(1, min(max(len(usual) // CHUNKS_PER_COMPONENT, 1), MAX_COMPONENTS) + 1)
    best = min((fitted(usual, count) for count in counts), key=lambda each: each.bic(usual))
    return best.weights_, best.means_, np.sqrt(best.covariances_)
