"""Physics from spectra: functions of labelled arrays, which know no store."""
