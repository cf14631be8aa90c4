"""The methods of `delta.Run` that tell on which surface a mode lies, and which mode it is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from delta.errors import InputError
from delta.results.arguments import Range, Steps, StftChanges, Windows, validate_windows
from delta.results.snapshot import RunSnapshot

if TYPE_CHECKING:
    import xarray as xr

    from delta.physics.equilibrium.series import Equilibrium


class SurfaceMethods(ABC):
    """The part of `Run` that uses an equilibrium, and measures mode numbers."""

    @abstractmethod
    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""

    @property
    def equilibrium(self) -> "Equilibrium | None":
        """The equilibrium that is attached to the run, or None.

        With one, the maps, images and signals have the coordinates `psi_n`, `q`, `theta_star` and
        `outside`, and the modes and events say on which surface they lie.

        Examples
        --------
        >>> delta.open_run("island", "ecei").equilibrium
        <Equilibrium g022290.000050>
        """
        return self._refresh().equilibrium

    def coordinates(
        self, time_s: Windows = None, *, equilibrium: "Equilibrium | None" = None
    ) -> "xr.Dataset":
        """Return the flux coordinates of each channel, for profiles against `psi_n`.

        Parameters
        ----------
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, by default the whole run. The equilibrium that is
            nearest to its middle is taken.
        equilibrium : Equilibrium, optional
            One to use in place of the run's own.

        Returns
        -------
        xarray.Dataset
            Along `channel`: `psi_n`, `q` and `theta_star` as in `Equilibrium.coordinates`, and
            whether the channel lies `outside` the boundary, where ECE does not measure Te.

        Raises
        ------
        InputError
            If there is no equilibrium, or if the channels have no positions.

        Warns
        -----
        UserWarning
            If the equilibrium is of another shot, is far from the window, or has another field
            than the TF current gives.

        Examples
        --------
        >>> found = delta.open_run("island", "ecei").coordinates()
        >>> round(found.q.sel(channel="1205").item(), 1), bool(found.outside.any())
        (2.0, False)
        """
        import xarray as xr

        from delta.results.geometry import Geometry, require_positions
        from delta.results.mode_numbers import NO_EQUILIBRIUM

        snapshot = self._refresh()
        geometry = Geometry.of(snapshot, validate_windows(time_s), equilibrium)
        if geometry is None:
            raise InputError(NO_EQUILIBRIUM)
        channels = snapshot.channels
        require_positions(channels.positions, snapshot.run_id)
        geometry.warn()
        R, z = (("channel", values, {"units": "m"}) for values in channels.positions)
        placed = geometry.label(xr.Dataset(coords={"channel": channels.names, "R": R, "z": z}))
        return placed.reset_coords(["psi_n", "q", "theta_star", "outside"])

    def mode_numbers(
        self,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        equilibrium: "Equilibrium | None" = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.Dataset":
        """Measure the numbers m and n of the strongest coherent mode in a window and a band.

        m is the slope of the mode's phase against the straight-field-line angle, along the flux
        surfaces. It needs an equilibrium and the channels' positions. n is the integer that best
        fits the phases of channels with toroidal angles, such as coils with `source.phi`.

        Parameters
        ----------
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, by default the whole run.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        equilibrium : Equilibrium, optional
            One to use in place of the run's own.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config, in place of the run's.

        Returns
        -------
        xarray.Dataset
            These numbers, each of which is NaN where the data cannot tell it:

            - `m`, not rounded, and its standard deviation `m_error`, which allows for positions
              that are 1 cm off. It is positive if the phase lags upwards on the outboard side.
            - `psi_n` and `q` of the surface on which the phase inverts, as across an island. For a
              mode without an inversion, they are of the surface on which it is strongest.
            - `inversion_R` in m: where that inversion crosses the height of the magnetic axis.
            - `n`, and the standard deviation `n_error` of the slope. It is positive if the phase
              lags towards larger angles. `n_alias` is a higher number that fits as well.
            - `frequency` in Hz.

            `m_reason` and `n_reason` say why a number is NaN, or that n is aliased. The attribute
            `left_out` names a coil that disagrees with the others.

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, or if the run has neither samples nor cross-spectra against one channel.

        Warns
        -----
        UserWarning
            If the equilibrium is of another shot, is far from the window, or has another field
            than the TF current gives.

        Examples
        --------
        >>> found = delta.open_run("island", "ecei").mode_numbers((0.03, 0.08), (6e3, 10e3))
        >>> round(found.m.item()), round(found.q.item(), 1), round(found.inversion_R.item(), 2)
        (2, 2.0, 2.13)
        >>> delta.open_run("island", "mirnov").mode_numbers((0.03, 0.08), (6e3, 10e3)).n.item()
        1.0
        """
        from delta.results.geometry import Geometry
        from delta.results.mode_numbers import mode_numbers_dataset
        from delta.results.samples.question import Question

        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess)
        geometry = Geometry.of(question.snapshot, question.windows_s, equilibrium)
        if geometry:
            geometry.warn()
        return mode_numbers_dataset(question, geometry)
