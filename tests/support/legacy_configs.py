"""Configs in the original Delta's two forms, for the file that `write_ecei_file` writes."""

_HOP = {"engine": "BP4", "params": {"IPAddress": "127.0.0.1", "Port": "1", "TransportMode": "fast"}}
_FILE = {"source_file": "a.h5", "chunk_size": 1000, "num_chunks": 500}
_ALL = {"channel_chunk_size": 64, "ref_channels": [12, 3, 13, 4], "cmp_channels": [12, 3, 13, 4]}

FORM_2022 = {
    "diagnostic": {
        "name": "kstarecei",
        "shotnr": 22289,
        "dev": "GT",
        "datasource": _FILE
        | {"channel_range": ["1203-1304"], "datatype": "float", "t_norm": [-0.099, -0.089]},
    },
    "transport_rx": _HOP,
    "transport_tx": _HOP,
    "storage": {"backend": "numpy", "basedir": "out"},
    "storage_null": {"backend": "null"},
    "preprocess": {
        "no_wavelet": {"wavelet": "db5"},
        "stft": {"nfft": 64, "fs": 50000, "window": "hann", "noverlap": 7, "full": True},
    },
    "analysis_gpu": {"spectral_GAP": _ALL},
    "analysis": {"crosscorr": _ALL | {"ref_channels": [12, 3, 12, 4]}, "coherence_cy": _ALL},
}
FORM_2020 = {
    "shotnr": 22289,
    "source": _FILE | {"channel_range": ["GT1203-1304"]},
    "transport": _HOP | {"datapath": ".", "nstep": 500},
    "storage": {"backend": "numpy", "basedir": "out"},
    "ECEI_cfg": {"t_norm": [-0.099, -0.089], "TFcurrent": 18000.0, "SampleRate": 50, "Mode": "X"},
    "fft_params": {"nfft": 64, "window": "hann", "overlap": 0.5, "detrend": 0, "full": True},
    "task_list": [
        {"analysis": "cross_phase", "ref_channels": "GT1203-1204", "cmp_channels": "GT1203-1304"},
        {"analysis": "cross_phase", "ref_channels": "GT1304", "cmp_channels": "GT1303"},
    ],
}
